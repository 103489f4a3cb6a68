"""Where a long text is cut."""

import random

import pytest

from haltline.documents import cut


def pieces(text, chars):
    return [text[start:end] for start, end in cut(text, chars)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("Aa.\n\nBb.\n \nCc\nDd. Ee ff gg hh ii jj kk ll", "Aa.\n\nBb.\n \n"),
        ("Aa\nBb\nCc. Dd ee ff gg hh ii jj kk ll", "Aa\nBb\n"),
        ('Aa. "Bb?" Cc 3.5 dd ee ff gg hh ii jj', 'Aa. "Bb?" '),
        ("Aa bb cccccccccccccccccccccccccccc", "Aa bb "),
        ("一。二二二二二二二二二二二二二二二二二二二二二二二二二二", "一。"),
        ("\n\nAa bbbbbbbbbbbbbbbbbbbbbbbbbbbbb", "\n\nAa "),
        ("a" * 30, "a" * 25),
    ],
    ids=["paragraph", "line", "sentence", "word", "no spaces", "leading blank lines", "anywhere"],
)
def test_the_best_place_is_taken(text, first, end):
    assert pieces(text.replace("\n", end), 25)[0] == first.replace("\n", end)


def test_a_text_that_fits_is_one_piece():
    assert (pieces("", 5), pieces("a\n\nb.", 5)) == ([""], ["a\n\nb."])


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_left_out(seed):
    chance = random.Random(seed)
    for _ in range(300):
        parts = ["a", "word", "é😀", " ", "\t", ". ", "\n", "\n\n", "\r\n", "\r\n\r\n", "\r", "\f"]
        text = "".join(chance.choices(parts, k=chance.randint(1, 80)))
        chars = chance.randint(2, 40)
        found = pieces(text, chars)
        assert "".join(found) == text
        assert all(0 < len(piece) <= chars for piece in found)
        assert sum(piece.count("\r\n") for piece in found) == text.count("\r\n")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_paragraphs_that_fit_stay_whole(end):
    chance = random.Random(1)
    for _ in range(300):
        paragraphs = [end.join(["Some words."] * chance.randint(1, 4)) + end * 2 for _ in range(12)]
        chars = max(map(len, paragraphs)) + chance.randint(0, 60)
        assert all(piece.endswith(f".{end}{end}") for piece in pieces("".join(paragraphs), chars))
