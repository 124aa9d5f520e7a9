/* The device attributes that launches are held to, and that size a stack. */
#pragma once

enum { MAX_THREADS_PER_BLOCK = 1024 };
enum { MULTIPROCESSORS = 64, THREADS_PER_MULTIPROCESSOR = 2048 };
