/* Exports the driver's other functions, with only the checkpoint's barrier in front of them. */
#pragma once

void forwarded_resolve(void);
