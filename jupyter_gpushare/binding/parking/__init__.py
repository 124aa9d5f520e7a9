"""This process's part in parking."""
