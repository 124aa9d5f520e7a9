"""Finds this machine's MPS daemons, and joins one."""
