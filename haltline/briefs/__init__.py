"""YAML in, a validated Plan out, with mistakes by file and line."""
