"""Who runs: whose launches go through, and how much work each may have in flight."""
