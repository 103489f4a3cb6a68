def pages(text):
    """The page numbers in a list such as "1,4,7"."""
    return [int(part) for part in text.split(",")]
