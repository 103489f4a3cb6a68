"""Dialects say, as data, what each service accepts and how it answers."""
