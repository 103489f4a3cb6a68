from collections import Counter


def most_common(text, limit=3):
    return [word for word, _ in Counter(text.split()).most_common(limit)]
