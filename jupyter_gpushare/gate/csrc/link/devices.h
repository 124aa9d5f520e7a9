/* The GPUs that this process has used, numbered as in its report. */
#pragma once
#include "link/pages.h"

/* Adds the device if it is new. False if the report is full. */
bool devices_index_of(const uint8_t uuid[UUID_BYTES], unsigned *index);
unsigned devices_count(void);
/* Fills a new report page. */
void devices_publish(void);
void devices_after_fork(void);
