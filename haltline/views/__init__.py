"""Renderings of results, for terminals, pages and spreadsheets."""
