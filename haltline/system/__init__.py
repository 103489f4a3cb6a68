"""This plumbing knows nothing of plans. It deals with child processes, waiting, and the disk."""
