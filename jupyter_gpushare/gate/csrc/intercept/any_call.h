/* For a function whose signature is not known: every register and stack word that any driver call could use.
 * On x86-64 and Arm64, the callee ignores the rest. */
#pragma once
#include "base/driver.h"

#define FIVE(X, n) X(n##0), X(n##1), X(n##2), X(n##3), X(n##4)
#define EACH_WORD(X) FIVE(X, a), FIVE(X, b), FIVE(X, c), FIVE(X, d)
#define AS_PARAMETER(name) uint64_t name
#define AS_ARGUMENT(name) name
#define ANY_PARAMETERS EACH_WORD(AS_PARAMETER), double x, double y
#define ANY_ARGUMENTS EACH_WORD(AS_ARGUMENT), x, y

typedef CUresult (*any_function)(ANY_PARAMETERS);
