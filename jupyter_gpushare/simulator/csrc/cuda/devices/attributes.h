/* The device attributes that launches are held to. */
#pragma once

enum { MAX_THREADS_PER_BLOCK = 1024 };
