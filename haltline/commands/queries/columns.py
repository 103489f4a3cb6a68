"""`export --columns` keeps some columns of a table, in the order that was asked for."""

import csv
from collections.abc import Sequence

from haltline.protocol.errors import Refused, nearest
from haltline.protocol.wording import some

_MOST_NAMED = 20


def names_in(given: str | Sequence[str]) -> list[str]:
    """A text is read as a line of CSV, so a name that has a comma goes in double quotes."""
    if isinstance(given, str):
        lines = csv.reader(given.splitlines(), skipinitialspace=True)
        given = [name for line in lines for name in line if name.strip()]
    if not given:
        raise Refused("--columns names no column. Give some, as in --columns id,BRIEF.FIELD")
    return list(given)


def choose(names: Sequence[str], columns: Sequence[str], lists: Sequence[str]) -> list[str]:
    """`lists` are the columns that `--each` could take apart."""
    chosen: list[str] = []
    for name in names:
        column = name if name in columns else name.strip()
        if column not in columns:
            holder = next((each for each in lists if column.startswith(f"{each}.")), None)
            advice = f"the fields of its elements are columns with --each {holder}" if holder else hint(column, columns)
            raise Refused(f'this export has no column "{column}"; {advice}')
        if column in chosen:
            raise Refused(f'--columns names "{column}" twice')
        chosen.append(column)
    return chosen


def hint(name: str, known: Sequence[str]) -> str:
    """A name that only lacks its brief is nearer than any that is spelled alike."""
    longer = [each for each in known if each.casefold().endswith(f".{name.casefold()}")]
    if longer:
        return f'did you mean "{longer[0]}"?'
    if parts := [each for each in known if each.startswith(f"{name}.")]:
        return f"choose from: {some(parts, _MOST_NAMED)}"
    return nearest(name, known) or f"choose from: {some(known, _MOST_NAMED)}"
