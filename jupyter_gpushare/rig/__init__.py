"""A private broker and real kernels, for the demo, the benchmarks and the tests."""
