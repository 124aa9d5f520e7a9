"""What the magics do, as typed functions."""
