"""Plumbing that knows nothing of plans: child processes, waiting, and the disk."""
