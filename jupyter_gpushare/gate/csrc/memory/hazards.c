#include "memory/hazards.h"

#include <execinfo.h>
#include <link.h>
#include <string.h>

#include "memory/holdings.h"

/* NCCL and PyTorch's allocator call the driver almost directly. A framework may call it through cuDNN and the like. */
enum { FRAMES_TO_CALLER = 16, MOST_FRAMES = 64 };

/* Parts of libraries' paths. */
static const char *const nccl[] = {"/libnccl", NULL};
static const char *const unforgiving[] = {"/libtensorflow", "/_pywrap_tensorflow", "/jaxlib/", "/xla_cuda_plugin",
                                          NULL};
static const char *const bypassing[] = {"/libnvoptix.so", "/libnvidia-encode.so", "/libnvidia-opticalflow.so", NULL};
static const char *const pytorch_allocator[] = {"/libc10_cuda", NULL};
static const char *const video_decoder[] = {"/libnvcuvid.so", NULL};
static const char *const video_users[] = {"/libavcodec", "/PyNvVideoCodec", "/libdali", "/libdecord",
                                          "/libopencv_cudacodec", NULL};
static const char *const jpeg_decoder[] = {"/libnvjpeg.", "/libnvjpeg-", NULL};

static _Atomic bool decodes_jpeg;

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
  if (!hazards_is_called_from(nccl, FRAMES_TO_CALLER)) return false;
  holdings_note_hazards(HAZARD_NCCL);
  return true;
}

/* PyTorch's allocator only sends tensors. Others may go on to give any buffer to a network card, unseen. */
void hazards_note_sharing(void) {
  holdings_note_hazards(hazards_is_called_from(pytorch_allocator, FRAMES_TO_CALLER) ? HAZARD_IPC : HAZARD_SHARING);
}

bool hazards_failure_is_fatal(void) { return hazards_is_called_from(unforgiving, MOST_FRAMES); }

/* nvJPEG reaches the card's JPEG hardware through the video decoder's library, and passes the gate before each use. */
void hazards_note_if_jpeg_starts(void) {
  if (hazards_is_called_from(jpeg_decoder, MOST_FRAMES)) decodes_jpeg = true;
}

static bool is_loaded(const char *const *names) { return dl_iterate_phdr(is_named, &(struct search){.names = names}); }

void hazards_look_for_bypasses(void) {
  bool decodes_video = is_loaded(video_decoder) && (!decodes_jpeg || is_loaded(video_users));
  if (decodes_video || is_loaded(bypassing)) holdings_note_hazards(HAZARD_BYPASS);
}
