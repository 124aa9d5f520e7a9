"""The GPUs that this process can see and use."""
