"""Whether a result's quotes are in its sources, and where."""
