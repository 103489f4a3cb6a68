"""A result becomes a form for the page, beside its sources with each quote marked."""
