"""This machine: system calls, folders, peers and our own programs."""
