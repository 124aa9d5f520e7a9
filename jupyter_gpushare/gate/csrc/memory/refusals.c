#include "memory/refusals.h"

#include "base/system.h"

#define PREFIX "gpushare: "
#define LINE(cause) PREFIX cause " Restart, and attach with --no-park.\n"

static const char *const lines[] = {
    [REFUSAL_SHARING] = LINE("The driver cannot share memory that can be parked in this way."),
    [REFUSAL_CROSSING] = LINE("A copy, fill or graph was refused, as it is if it reaches memory that can be parked "
                              "from a GPU with no peer access."),
    [REFUSAL_DECOMPRESSION] = LINE("The card cannot decompress in memory that can be parked."),
    [REFUSAL_SENDER_GONE] = PREFIX "The process that sent this GPU memory has freed it, has ended, or is another "
                                   "user's. Keep the sender and its tensor alive until it has been received.\n",
};
static _Atomic unsigned count, said;
static _Atomic enum refusal last;

void refusals_note(enum refusal refusal) {
  last = refusal;
  count++;
  if (!(atomic_fetch_or(&said, bit(refusal)) & bit(refusal))) complain(lines[refusal]);
}

unsigned refusals_count(void) { return count; }

const char *refusals_last(void) { return lines[last] + strlen(PREFIX); }
