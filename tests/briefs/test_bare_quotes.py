"""A bare quote never merges rows in silence, and a value of several lines is still read."""

import pytest
from text_lines import lines_of

from haltline.briefs.source import Unreadable
from haltline.briefs.tables.table import read_table


def texts(table):
    return [item["text"] for item, _ in read_table(lines_of(table), "rows", ["text"])]


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "table",
    [
        'id~text\n1~"Great screen but\n2~Late\n3~I wanted the 27"\n4~Fine\n',
        'id~text\nT-9~"Great\n\nT-10~27"\n',
        'text~label\n"Great~good\n27"~bad\nFine~good\nLate~bad\n',
        'id~text~stars\n1~"Great~5\n2~Late~1\n3~27"~2\n',
        'id~text\n1~"Great\n2~Late\n',
        'id~text\n1~"Great" screen\n2~Late\n',
    ],
)
def test_it_is_refused_by_line(table, delimiter, ending):
    with pytest.raises(Unreadable) as raised:
        texts(table.replace("~", delimiter).replace("\n", ending))
    assert "rows:2" in raised.value.problem.one_line


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ('id\ttext\n1\tthe 27" one\n2\tsaid "no"\n', ['the 27" one', 'said "no"']),
        ('id\ttext\n1\t"two\nlines"\n', ["two\nlines"]),
        ('id\ttext\n1\t"if a:\n\tb()"\n', ["if a:\n\tb()"]),
        ('id,text\n1,"Hello\nThanks, Al"\n2,x\n', ["Hello\nThanks, Al", "x"]),
        ('text,label\n"Hi, Bo\nthanks",good\nx,bad\n', ["Hi, Bo\nthanks", "x"]),
        ('id,text\n1,"""Great"\n2,"27"""\n', ['"Great', '27"']),
    ],
)
def test_what_is_clear_is_read(table, wanted):
    assert texts(table) == wanted
