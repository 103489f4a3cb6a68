"""Coding agents as subagents: their adapters, and the relay that stands between them and the provider."""
