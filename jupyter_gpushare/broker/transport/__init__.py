"""Clients' sockets, and how much of the broker each may take."""
