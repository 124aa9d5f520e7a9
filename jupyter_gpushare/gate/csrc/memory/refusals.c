#include "memory/refusals.h"

#include "base/system.h"

#define PREFIX "gpushare: "
#define LINE(cause) PREFIX cause " Restart, and attach with --no-park.\n"

static const char *const lines[] = {
    [REFUSAL_SHARING] = LINE("Memory that can be parked cannot be shared with another process or device."),
    [REFUSAL_CROSSING] = LINE("A copy, fill or graph was refused, as it is if it reaches memory that can be parked "
                              "from a GPU with no peer access."),
    [REFUSAL_DECOMPRESSION] = LINE("The card cannot decompress in memory that can be parked."),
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
