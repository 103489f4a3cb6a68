"""This package reads the user's files, changes them whole or not at all, and runs programs on them."""
