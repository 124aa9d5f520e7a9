"""Small values as users write and read them."""
