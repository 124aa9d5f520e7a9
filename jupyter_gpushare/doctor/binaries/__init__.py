"""Reads libraries and programs without loading them."""
