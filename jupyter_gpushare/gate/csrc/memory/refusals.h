/* Tells the user why a call on remapped memory has failed. */
#pragma once

enum refusal { REFUSAL_SHARING, REFUSAL_CROSSING, REFUSAL_DECOMPRESSION, REFUSAL_SENDER_GONE };

/* Each kind is said once on stderr. A kernel says it again under every cell that it fails. */
void refusals_note(enum refusal refusal);
unsigned refusals_count(void);
/* The cause and the cure, in one line. */
const char *refusals_last(void);
