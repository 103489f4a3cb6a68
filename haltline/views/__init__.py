"""Views render results for terminals, pages and spreadsheets."""
