/* Recognises libraries under which memory must not move, or a call must not fail. */
#pragma once
#include <stdbool.h>

/* True if one of the nearest frames is in a library whose path has any of the names. The list ends with NULL. */
bool hazards_is_called_from(const char *const *names, int frames);

/* NCCL shares its buffers between processes, by whichever means its version prefers. */
bool hazards_note_if_nccl_calls(void);
/* When memory is exported or imported by its handle. */
void hazards_note_sharing(void);
/* At cuInit, which nvJPEG calls when it is first used. */
void hazards_note_if_jpeg_starts(void);
/* TensorFlow and XLA abort the process when a launch or a copy fails. */
bool hazards_failure_is_fatal(void);
/* Looks for code that is known to reach the GPU without passing the gate. */
void hazards_look_for_bypasses(void);
