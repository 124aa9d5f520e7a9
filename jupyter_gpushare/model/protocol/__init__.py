"""What kernels, gates and the broker say to each other."""
