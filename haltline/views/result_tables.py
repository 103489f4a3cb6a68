"""The template of a table of results asks here how a value is shortened and marked, and where a row leads."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote_plus

from haltline.protocol.reports import ResultTable, TableRow, Wanted
from haltline.protocol.texts import text_of
from haltline.views.text import cut

_LEAD = 40  # characters before a match that lies far into a value


@dataclass(frozen=True)
class Look:
    live: bool
    wanted: Wanted = Wanted()  # noqa: RUF009 (It is frozen.)
    in_the_file: Container[str] = ()  # the units that a report has in detail

    most_fields = 20  # of an item or a result
    most_quotes = 10  # of a unit
    most_characters = 300  # of a value

    def pieces(self, value: Any) -> tuple[str, str, str]:
        """The pieces are what comes before the searched text, that text, and the rest."""
        words, wanted = " ".join(text_of(value).split()), " ".join(self.wanted.text.split())
        found = re.search(re.escape(wanted), words, re.IGNORECASE) if wanted else None
        if not found:
            return cut(words, self.most_characters), "", ""
        before, after = words[: found.start()], words[found.end() :]
        if found.end() > self.most_characters - _LEAD and len(before) > _LEAD:
            before = f"...{before[-_LEAD:]}"
        return before, found[0], cut(after, max(_LEAD, self.most_characters - len(before) - len(found[0])))

    def address(self, unit: str) -> str | None:
        if self.live:
            return f"./?unit={quote_plus(unit)}"
        return f"#unit-{unit.encode(errors='replace').hex()}" if unit in self.in_the_file else None

    def main_unit(self, row: TableRow) -> str:
        """A row opens the unit that was filtered for, or else one that needs attention, or else its latest result."""
        cells = list(row.cells.values())
        chosen = [cell for cell in cells if self.wanted.picks_units and self.wanted.takes(cell)]
        chosen += [cell for cell in cells if cell.outcome.state in ("halted", "held", "stale")]
        chosen += [cell for cell in reversed(cells) if cell.outcome.state == "done"]
        return (chosen or cells)[0].unit

    def marks(self, row: TableRow) -> str:
        """The report filters its rows by these words."""
        outcomes = [cell.outcome for cell in row.cells.values()]
        return " ".join([*(each.state for each in outcomes), *("person" for each in outcomes if each.via == "human")])

    def width(self, table: ResultTable) -> int:
        of_stages = (1 + max(1, len(fields[: self.most_fields])) for fields in table.fields.values())
        return 1 + len(table.item_fields[: self.most_fields]) + sum(of_stages)

    def other_values(self, table: ResultTable, row: TableRow) -> list[tuple[str, Any]]:
        """These have no column. Any that holds the searched text comes first."""
        columns = table.item_fields[: self.most_fields]
        others = [(name, value) for name, value in row.beside_the_key if name not in columns]
        for brief, cell in row.cells.items():
            own, fields = table.fields[brief][: self.most_fields], cell.outcome.fields
            others += [(f"{brief}.{name or 'result'}", value) for name, value in fields.items() if name not in own]
        return sorted(others, key=lambda pair: not self.pieces(pair[1])[1])
