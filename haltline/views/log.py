"""Only haltline's own headings start at the left edge of a log. All other text stands behind a bar, on every row."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from haltline.protocol.faults import named
from haltline.protocol.logs import Log, LogEntry
from haltline.views.text import cost, say, spent, state, text, tokens

_BAR, _DIM = "  | ", Style(dim=True)
_STYLES = {"attempt": "bold", "turn": "bold", "state": "bold", "call": "cyan", "note": "yellow", "decision": "yellow"}


def whole(out: Console, found: Log) -> None:
    entries(out, found.entries)
    ending(out, found)


def entries(out: Console, found: Sequence[LogEntry]) -> None:
    for entry in found:
        if entry.kind in ("attempt", "turn") and (entry.kind, entry.number) != ("attempt", 1):
            out.print()
        for number, row in enumerate(_heading(entry).wrap(out, max(1, out.width - len(_BAR)))):
            row.rstrip()
            out.print(text((_BAR if number else "", "dim"), row), soft_wrap=True)
        if entry.text:
            out.print(Segments(_quoted(out, entry.text)), end="", soft_wrap=True)


def ending(out: Console, found: Log) -> None:
    if found.spend.requests or found.entries:
        out.print()
    say(out, (found.unit, "bold"), "  ", state(found.state), f"  {named(found.fault)}" if found.fault else "")
    say(out, ("Spent: ", "dim"), spent(found.spend))


def _heading(entry: LogEntry) -> Text:
    name = entry.kind if entry.number is None else f"{entry.kind} {entry.number}"
    about = [entry.title]
    if entry.usage:
        about.append(f"tokens {tokens(entry.usage)}; {cost(entry.cost_usd)}")
    if entry.kind in ("attempt", "decision"):
        about.append(entry.at)
    style = "red" if entry.failed else _STYLES.get(entry.kind, "dim")
    return text((name, style), *(f"  {part}" for part in about if part))


def _quoted(out: Console, words: str) -> Iterator[Segment]:
    """Rows are broken here, since a terminal or a pager would go on at the left edge."""
    room = max(2, out.width - len(_BAR))
    for line in words.expandtabs(4).split("\n"):
        rows = [line] if cell_len(line) <= room else [row.plain for row in Text(line).wrap(out, room)]
        for row in rows:
            yield Segment(_BAR if row.strip() else _BAR.rstrip(), _DIM)
            yield Segment(f"{row.rstrip()}\n")
