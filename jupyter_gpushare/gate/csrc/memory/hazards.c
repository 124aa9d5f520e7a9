#include "memory/hazards.h"

#include <execinfo.h>
#include <link.h>
#include <string.h>

#include "memory/holdings.h"

/* NCCL calls the driver almost directly. A framework may call it through cuDNN and the like. */
enum { FRAMES_TO_NCCL = 16, MOST_FRAMES = 64 };

/* Parts of libraries' paths. */
static const char *const nccl[] = {"/libnccl", NULL};
static const char *const unforgiving[] = {"/libtensorflow", "/_pywrap_tensorflow", "/jaxlib/", "/xla_cuda_plugin",
                                          NULL};
static const char *const bypassing[] = {"/libnvoptix.so", "/libnvcuvid.so", "/libnvidia-encode.so",
                                        "/libnvidia-opticalflow.so", NULL};

struct search {
  const char *const *names;
  void *frames[MOST_FRAMES];
  int depth;
};

static int is_named(struct dl_phdr_info *library, size_t size, void *data) {
  const struct search *search = data;
  (void)size;
  for (const char *const *name = search->names; *name; name++)
    if (strstr(library->dlpi_name, *name)) return true;
  return false;
}

/* Not dladdr, which reads through every symbol of a huge library. */
static int is_named_and_on_stack(struct dl_phdr_info *library, size_t size, void *data) {
  const struct search *search = data;
  if (!is_named(library, size, data)) return false;
  for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++)
    for (int frame = 0; part->p_type == PT_LOAD && frame < search->depth; frame++)
      if ((uintptr_t)search->frames[frame] - (library->dlpi_addr + part->p_vaddr) < part->p_memsz) return true;
  return false;
}

bool hazards_is_called_from(const char *const *names, int frames) {
  struct search search = {.names = names};
  if (!dl_iterate_phdr(is_named, &search)) return false;
  search.depth = backtrace(search.frames, frames);
  return dl_iterate_phdr(is_named_and_on_stack, &search);
}

bool hazards_note_if_nccl_calls(void) {
  if (!hazards_is_called_from(nccl, FRAMES_TO_NCCL)) return false;
  holdings_note_hazards(HAZARD_NCCL);
  return true;
}

bool hazards_failure_is_fatal(void) { return hazards_is_called_from(unforgiving, MOST_FRAMES); }

void hazards_look_for_bypasses(void) {
  if (dl_iterate_phdr(is_named, &(struct search){.names = bypassing})) holdings_note_hazards(HAZARD_BYPASS);
}
