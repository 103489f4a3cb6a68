"""The user's files: reading them, changing them whole or not at all, and running programs on them."""
