"""What happens around each cell of a kernel."""
