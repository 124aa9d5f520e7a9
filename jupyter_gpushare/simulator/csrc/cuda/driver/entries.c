#include "cuda/driver/entries.h"

#include <string.h>

#include "identity.h"

enum { WANT_LEGACY = 1, WANT_PER_THREAD = 2 };
enum lookup_status { FOUND, NO_SUCH_NAME, VERSION_TOO_OLD };

static struct entry *entries;

void entry_offer(struct entry *entry) {
    entry->next = entries;
    entries = entry;
}

static bool is_named(const struct entry *entry, const char *name) {
    size_t plain_length = strcspn(entry->symbol, "_");
    return strlen(name) == plain_length && strncmp(entry->symbol, name, plain_length) == 0;
}

static bool is_per_thread(const struct entry *entry) {
    return strstr(entry->symbol, "_ptsz") || strstr(entry->symbol, "_ptds");
}

static enum lookup_status look_up(const char *name, int version, bool per_thread, void **function) {
    const struct entry *best = NULL;
    bool is_known = false;
    for (const struct entry *entry = entries; entry; entry = entry->next) {
        if (!is_named(entry, name) || (is_per_thread(entry) && !per_thread)) continue;
        is_known = true;
        if (entry->since > version) continue;
        if (!best || entry->since > best->since || (entry->since == best->since && is_per_thread(entry)))
            best = entry;
    }
    *function = best ? best->function : NULL;
    return best ? FOUND : is_known ? VERSION_TOO_OLD : NO_SUCH_NAME;
}

ENTRY(cuGetProcAddress_v2, 12000,
      (const char *name, void **function, int version, uint64_t flags, enum lookup_status *status)) {
    TRY(staged_failure(__func__));
    CHECK_ARGUMENT(name && function && version <= driver_cuda_version() && flags <= WANT_PER_THREAD);
    enum lookup_status found = look_up(name, version, flags == WANT_PER_THREAD, function);
    if (status) *status = found;
    return CUDA_SUCCESS;
}

ENTRY(cuGetProcAddress, 11030, (const char *name, void **function, int version, uint64_t flags)) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
