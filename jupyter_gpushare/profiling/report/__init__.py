"""Results as the user gets them."""
