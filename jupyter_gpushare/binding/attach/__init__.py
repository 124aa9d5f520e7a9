"""The steps of an attach."""
