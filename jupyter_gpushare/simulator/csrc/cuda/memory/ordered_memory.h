/* Allocating and freeing in a stream's order. */
#pragma once

/* A stream has got to the free of this address. */
void finish_ordered_free(const void *address);
