"""`haltline review --web` serves one page, which calls the same API as the commands."""
