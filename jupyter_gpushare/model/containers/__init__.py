"""Collections that the standard library lacks."""
