"""What each service accepts and how it answers, as data."""
