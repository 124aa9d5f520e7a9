"""The processes behind each kernel, and carrying out the scheduler's decisions on them."""
