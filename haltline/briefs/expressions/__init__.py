"""These are the expressions of `require` and `approve`. Jinja is slow to import, so import this package late."""
