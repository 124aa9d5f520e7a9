"""What the broker tells of the GPUs and kernels, and that as text."""
