"""GPU work of our own, for child processes: the stressors and the checked matrix products."""
