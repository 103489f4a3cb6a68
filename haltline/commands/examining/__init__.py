"""`doctor` probes a plan's models, coding agents and `verify` commands."""
