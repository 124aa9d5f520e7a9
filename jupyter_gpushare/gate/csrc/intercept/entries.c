#include "intercept/entries.h"

void entries_resolve(void) {
  for (struct entry **entry = __start_gate_entries; entry < __stop_gate_entries; entry++)
    (*entry)->real = driver_symbol((*entry)->symbol);
}
