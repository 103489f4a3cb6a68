"""This view shows what `trial --compare` found."""

import json
from collections import Counter
from typing import Any

from rich.console import Console

from haltline.protocol import strict_json
from haltline.protocol.faults import named
from haltline.protocol.results import ComparedRow, Comparison
from haltline.protocol.wording import many, some
from haltline.views.text import Piece, say, short, table

_ROWS_SHOWN = 30
_FIELDS_SHOWN = 5
_STYLES = {"fixed": "green", "broken": "red", "halted": "red", "changed": "yellow"}


def comparison(out: Console, found: Comparison) -> None:
    for row in found.rows[:_ROWS_SHOWN]:
        _row(out, row)
    if len(found.rows) > _ROWS_SHOWN:
        say(out, (f"and {len(found.rows) - _ROWS_SHOWN:,} more, which a trial with --json lists", "dim"), indent=2)
    if found.rows:
        out.print()
    counts: list[tuple[str, str, Piece]] = [
        ("same", f"{found.same:,}", ""),
        ("changed", f"{found.changed:,}", (_where(found), "dim")),
    ]
    if found.checked:
        of_checked = (f"of {many(found.checked, 'row')} whose right answer is known", "dim")
        counts += [("fixed", f"{found.fixed:,}", of_checked), ("broken", f"{found.broken:,}", "")]
    if found.halted:
        kinds = Counter(named(row.fault) for row in found.rows if row.fault)
        counts.append(("halted", f"{found.halted:,}", (_by_count(kinds), "dim")))
    table(out, ["", "", ""], counts, right=[1])


def _row(out: Console, row: ComparedRow) -> None:
    say(out, row.unit, "  ", (row.outcome, _STYLES[row.outcome]), indent=2)
    for pointer in row.pointers[:_FIELDS_SHOWN]:
        before = "(no answer)" if row.before is None and not pointer else _value(row.before, pointer)
        say(out, (f"{pointer or 'result'}  ", "dim"), before, (" → ", "dim"), _value(row.now, pointer), indent=4)
    if len(row.pointers) > _FIELDS_SHOWN:
        say(out, (f"and {many(len(row.pointers) - _FIELDS_SHOWN, 'more field')}", "dim"), indent=4)
    if row.fault:
        say(out, (f"{named(row.fault)}  ", "red"), short(row.fault.message, 200), indent=4)


def _where(found: Comparison) -> str:
    """A field of free text differs in nearly every row, and shows up here."""
    fields = Counter(
        name for row in found.rows for name in dict.fromkeys(each.split("/")[1] for each in row.pointers if each)
    )
    return f"in {_by_count(fields)}; --field chooses what is compared" if len(fields) > 1 else ""


def _by_count(counts: Counter[str]) -> str:
    return some([f"{name}: {count:,}" for name, count in counts.most_common()], _FIELDS_SHOWN)


def _value(result: Any, pointer: str) -> str:
    value = strict_json.at(result, pointer)
    return short(value if isinstance(value, str) and value.strip() else json.dumps(value, ensure_ascii=False), 100)
