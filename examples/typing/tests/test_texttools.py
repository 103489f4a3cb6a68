from texttools.slugs import slugify
from texttools.words import most_common


def test_slugify():
    assert slugify("Hello, World 2!") == "hello-world-2"


def test_most_common():
    assert most_common("b a b c b a", limit=2) == ["b", "a"]
