"""Observers listen to a run and change nothing."""
