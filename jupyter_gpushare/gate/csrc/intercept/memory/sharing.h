#pragma once
#include "base/driver.h"

/* The block at this address, if any, never moves again. */
void sharing_fix_in_place(CUdeviceptr address);
