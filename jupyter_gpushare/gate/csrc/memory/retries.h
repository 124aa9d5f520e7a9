/* Tells whether an allocation's caller would free its cache and ask again if it were refused. */
#pragma once
#include <stdbool.h>

/* Of this thread's last allocation. */
void retries_note_refusal(void);
void retries_note_success(void);
/* False for the retry itself, and wherever it is not known. */
bool retries_are_expected(void);
