"""Commands that run the user's program."""
