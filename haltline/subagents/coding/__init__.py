"""A coding agent works as a subagent through its adapter, with a relay between it and the provider."""
