/* Events. */
#pragma once

#include "card.h"
#include "cuda/driver/handles.h"

/* Tells an event when its record was reached, unless it has been destroyed or recorded again. */
void event_stamp(handle name, position record, nanoseconds time);
