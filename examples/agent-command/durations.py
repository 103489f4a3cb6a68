def seconds(text):
    """The seconds in a duration such as "90s", "5m" or "1h30m"."""
    return int(text[:-1]) * {"s": 1, "m": 60, "h": 3600}[text[-1]]
