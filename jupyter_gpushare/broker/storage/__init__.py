"""History and usage, and the SQLite file that keeps them."""
