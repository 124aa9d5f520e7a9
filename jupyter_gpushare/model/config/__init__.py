"""What users and sites ask for: options, a notebook's choice, settings and policy."""
