"""`doctor`, and its probes of models and coding agents."""
