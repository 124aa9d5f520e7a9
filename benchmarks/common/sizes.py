"""Units of memory. Kernels import this too."""

MIB, GIB = 1 << 20, 1 << 30
# The driver maps GPU memory in pieces of this size.
GRANULE = 2 * MIB
