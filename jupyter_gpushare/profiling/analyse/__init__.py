"""From recorded times to figures, verdicts and predictions."""
