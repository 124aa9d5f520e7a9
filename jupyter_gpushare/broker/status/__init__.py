"""Reads the GPUs, draws up the status, and sends it to viewers."""
