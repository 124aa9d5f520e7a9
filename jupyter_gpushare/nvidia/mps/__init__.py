"""MPS: its pipes, its control program, and trying a client."""
