#include "memory/host_copies.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/system.h"
#include "link/link.h"
#include "memory/holdings.h"

/* The program's own calls of mmap wait for each step. */
#define STEP_BYTES (32 * MEBIBYTE)

static struct host_copy *first;
static uint64_t spare;

static void set_state(struct host_copy *copy, char *bytes, bool is_in_use) {
  if (copy->bytes && copy->state != COPY_IN_USE) spare -= copy->size;
  copy->bytes = bytes;
  copy->state = is_in_use ? COPY_IN_USE : COPY_SPENT;
  if (bytes && !is_in_use) spare += copy->size;
  holdings_note_host_spare(spare);
}

static char *map_pages(size_t size) {
  void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (bytes == MAP_FAILED) return NULL;
  /* Both are only savings: fewer page faults, and nothing for a forked data loader to keep alive. */
  (void)madvise(bytes, size, MADV_HUGEPAGE);
  (void)madvise(bytes, size, MADV_DONTFORK);
  return bytes;
}

bool host_copies_use(struct host_copy **place, size_t size) {
  struct host_copy *copy = *place;
  if (!copy) {
    if (!(copy = calloc(1, sizeof *copy + (size / TRANSFER_PIECE_BYTES + 1) * sizeof(bool)))) return false;
    copy->size = size;
    copy->next = first;
    *place = first = copy;
  }
  char *bytes = copy->bytes ? copy->bytes : map_pages(size);
  if (bytes) set_state(copy, bytes, true);
  return bytes != NULL;
}

void host_copies_retire(struct host_copy *copy) { set_state(copy, copy->bytes, false); }

void host_copies_abandon(struct host_copy *copy) {
  copy->is_abandoned = true;
  link_nudge();
}

/* Where the advice is not known, the pages merely stay. */
static bool advise(const struct host_copy *copy, int advice, bool (*is_hurried)(void)) {
  /* A step that ended inside a huge page would split it. */
  for (uintptr_t start = (uintptr_t)copy->bytes, end = start + copy->size, next; start < end; start = next) {
    if (is_hurried()) return false;
    next = smaller(rounded_up(start + 1, STEP_BYTES), end);
    (void)madvise((void *)start, next - start, advice);
  }
  return true;
}

void host_copies_tidy(bool (*is_hurried)(void)) {
  uint64_t spare_before = spare;
  for (struct host_copy **place = &first, *copy; (copy = *place);) {
    bool is_abandoned = copy->is_abandoned;
    if (copy->bytes && (is_abandoned || (copy->state != COPY_IN_USE && !orders->keeps_host_pages))) {
      if (!advise(copy, MADV_DONTNEED, is_hurried)) break;
      (void)munmap(copy->bytes, copy->size); /* Cannot fail for a whole mapping. */
      set_state(copy, NULL, false);
    } else if (copy->bytes && copy->state == COPY_SPENT) {
      if (!advise(copy, MADV_FREE, is_hurried)) break;
      copy->state = COPY_RECLAIMABLE;
    }
    if (is_abandoned) {
      *place = copy->next;
      free(copy);
    } else {
      place = &copy->next;
    }
  }
  if (spare != spare_before) holdings_announce();
}

void host_copies_after_fork(void) {
  first = NULL;
  spare = 0;
}
