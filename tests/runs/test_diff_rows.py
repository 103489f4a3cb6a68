"""The rows of a file give both of its versions, whichever way they are loaded, and hide nothing."""

import random

import pytest

from haltline.protocol import redact
from haltline.protocol.changes import Gap, Line
from haltline.protocol.secrets import Secrets
from haltline.runs.diff_rows import Comparison, Room


def shown(before, after, **keys):
    """Changed words stand in brackets, and the names of invisible characters in angles."""

    def written(piece):
        text = f"<{piece.text}>" if piece.is_name else piece.text
        return f"[{text}]" if piece.is_changed else text

    rows = Comparison(before, after, **keys).rows(Room(1000))
    return [row.sign + "".join(map(written, row.pieces)) if isinstance(row, Line) else row for row in rows]


def filled(comparison, rows, room):
    for row in rows:
        if isinstance(row, Line):
            yield row
            continue
        lines = list(filled(comparison, comparison.rows(Room(room), row.start, row.end, at_least_one=True), room))
        assert (len(lines), sum(line.sign != " " for line in lines)) == (row.end - row.start, row.changed)
        yield from lines


@pytest.mark.parametrize("seed", range(40))
def test_with_every_gap_filled_the_rows_are_both_versions(seed):
    dice = random.Random(seed)
    old = [f"line {dice.randrange(30)} {'x' * dice.choice([0, 5, 400])}" for _ in range(dice.randrange(90))]
    new = list(old)
    for _ in range(dice.randrange(1, 6)):
        at = dice.randrange(len(new) + 1)
        new[at : at + dice.choice([0, 1, 3, 40])] = [f"line {dice.random()}" for _ in range(dice.choice([0, 1, 3, 40]))]
    comparison, room = Comparison(*("".join(f"{line}\n" for line in each) for each in (old, new))), dice.randrange(40)
    lines = list(filled(comparison, comparison.rows(Room(room)), room))
    for side, version in (("old", old), ("new", new)):
        found = [(getattr(line, side), "".join(piece.text for piece in line.pieces)) for line in lines]
        assert [each for each in found if each[0]] == list(enumerate(version, 1))
    assert (comparison.added, comparison.removed) == tuple(sum(line.sign == sign for line in lines) for sign in "+-")


def test_three_lines_stand_around_a_change():
    old = "".join(f"{number}\n" for number in range(20))
    assert shown(old, old.replace("10\n", "")) == [
        Gap(0, 7, 0), " 7", " 8", " 9", "-10", " 11", " 12", " 13", Gap(14, 20, 0),
    ]  # fmt: skip


def test_words_are_marked_against_the_line_that_is_most_alike():
    assert shown("total = price * count\n", "# Tax is included.\ntotal = gross * count \n") == [
        "-total = [price] * count",
        "+# Tax is included.",
        "+total = [gross] * count[ ]",
    ]


@pytest.mark.parametrize(
    ("character", "name"),
    [("\u202e", "U+202E"), ("\u200b", "U+200B"), ("\xa0", "U+00A0"), ("\u3164", "U+3164"), ("\U000e0041", "U+E0041"),
     ("\ufe01", "U+FE01"), ("\x1b", "ESC"), ("\r", "CR"), ("\u2028", "U+2028"), ("\udce9", "0xE9")],
)  # fmt: skip
def test_what_cannot_be_seen_is_named(character, name):
    assert shown("", f"\té{character}漢\n") == [f"+\té<{name}>漢"]


def test_line_endings_show_only_where_they_differ():
    assert shown("first\r\n", "first\r\nb\r\n") == [" first", "+b"] and Comparison("", "a\r\n").is_crlf
    assert shown("first\r\n", "first\n") == ["-first[<CR>]", "+first"]
    assert [row.lacks_newline for row in Comparison("a\n", "a").rows(Room(9))] == [False, True]


def test_redaction_moves_no_line_and_hides_no_change():
    key = "-----BEGIN PRIVATE KEY-----\n" + "QUJD\n" * 9 + "{}\n-----END PRIVATE KEY-----\n"
    rows = shown(key.format("b2xk"), key.format("bmV3"), shown_as=lambda text: redact.line_for_line(text, Secrets()))
    assert rows[:2] == [Gap(0, 7, 0), " [redacted key]"] and rows[4:6] == ["-[redacted key]", "+[redacted key]"]
