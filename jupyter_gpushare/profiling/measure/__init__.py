"""Runs workloads alone and beside neighbours, and records their times."""
