"""Who starts: when each queued cell may begin."""
