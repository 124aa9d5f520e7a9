"""Commands that set a machine up, or examine it."""
