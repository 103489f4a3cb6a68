"""The terminal views turn every string into plain Text here, so nothing in it is markup or a control sequence."""

import sys
from collections.abc import Iterable, Sequence
from typing import Literal

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from haltline.protocol import wording
from haltline.protocol.messages import Usage
from haltline.protocol.redact import visible
from haltline.protocol.results import Spend
from haltline.protocol.suggested import with_branch
from haltline.protocol.wording import many

STYLES = {"done": "green", "halted": "red", "held": "yellow", "running": "cyan", "pending": "dim", "skipped": "dim"}
STYLES |= {"incomplete": "yellow", "high": "red", "medium": "yellow", "low": "dim"}
NOT_REPORTED = "not reported"

Piece = str | tuple[str, str] | Text


def console(stream: Literal["out", "err"] = "out") -> Console:
    file = sys.stdout if stream == "out" else sys.stderr
    return Console(
        stderr=stream == "err", markup=False, highlight=False, emoji=False, width=None if file.isatty() else 4000
    )


def text(*pieces: Piece) -> Text:
    result = Text()
    for piece in pieces:
        if isinstance(piece, Text):
            result.append_text(piece)
        elif isinstance(piece, str):
            result.append(visible(piece))
        else:
            words, style = piece
            result.append(visible(words), style)
    return result


def say(out: Console, *pieces: Piece, indent: int = 0) -> None:
    for line in text(*pieces).wrap(out, max(20, out.width - indent)):
        line.rstrip()
        margin = " " * indent if line.plain else ""
        out.print(Text(margin) + line, soft_wrap=True)


def command(out: Console, line: str, indent: int = 2) -> None:
    """A command is never broken across lines, so that it can be copied."""
    out.print(text(" " * indent, (with_branch(line), "bold cyan")), soft_wrap=True)


def field(out: Console, label: str, *pieces: Piece) -> None:
    for number, line in enumerate(text(*pieces).wrap(out, max(20, out.width - 11))):
        line.rstrip()
        out.print(text((f"  {label if number == 0 else '':<9}", "dim"), line), soft_wrap=True)


def table(out: Console, header: Sequence[str], rows: Iterable[Sequence[Piece]], right: Sequence[int] = ()) -> None:
    """Only the last column gives way in a narrow terminal, unless nothing else will do."""
    grid = Table(box=None, show_header=any(header), header_style="dim", pad_edge=False)
    for number, name in enumerate(header):
        last = number == len(header) - 1
        grid.add_column(
            name,
            justify="right" if number in right else "left",
            no_wrap=not last,
            overflow="fold",
            max_width=None if last else 48,
        )
    _draw(out, grid, rows)


def side_by_side(out: Console, header: Sequence[str], rows: Iterable[Sequence[Piece]]) -> None:
    """Every column folds in a narrow terminal, so that no value is cut."""
    grid = Table(box=None, header_style="dim", pad_edge=False)
    for name in header:
        grid.add_column(text(name), overflow="fold")
    _draw(out, grid, rows)


def _draw(out: Console, grid: Table, rows: Iterable[Sequence[Piece]]) -> None:
    for row in rows:
        grid.add_row(*map(text, row))
    with out.capture() as drawn:
        out.print(Padding(grid, (0, 0, 0, 2), expand=False))
    out.file.write("".join(f"{line.rstrip()}\n" for line in drawn.get().split("\n")[:-1]))


def state(word: str) -> tuple[str, str]:
    return word, STYLES.get(word, "")


def money(usd: float) -> str:
    if not usd:
        return "$0"
    if usd >= 1:
        return f"${usd:,.2f}"
    if usd >= 0.0001:
        return f"${usd:.4f}"
    return "under $0.0001"


def cost(usd: float | None) -> str:
    return "cost not known" if usd is None else money(usd)


def duration(seconds: float) -> str:
    whole = round(seconds)
    if whole < 60:
        return f"{whole} s"
    if whole < 3600:
        return f"{whole // 60} min {whole % 60} s"
    return f"{whole // 3600} h {whole % 3600 // 60} min"


def short(words: str, most: int) -> str:
    return cut(" ".join(words.split()), most)


def cut(words: str, most: int) -> str:
    return words if len(words) <= most else words[: most - 3] + "..."


def tokens(usage: Usage | Spend | None) -> str:
    if usage is None or (usage.input_tokens is None and usage.output_tokens is None):
        return NOT_REPORTED
    sent, read, written = usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    cached = [f"{_percent(read, sent)} from cache"] if sent and read else []
    if sent and written:
        cached.append(f"{_percent(written, sent)} to cache")
    reasoning = [f"{usage.reasoning_tokens:,} reasoning"] if usage.reasoning_tokens else []
    return f"{_token_count(sent, 'in', cached)}, {_token_count(usage.output_tokens, 'out', reasoning)}"


def _percent(part: int, whole: int) -> str:
    """A share is rounded down, so that 100% means all."""
    percent = 100 * part // whole
    return f"{percent}%" if percent else "under 1%"


def _token_count(count: int | None, direction: Literal["in", "out"], parts: list[str]) -> str:
    if count is None:
        return f"{direction}put {NOT_REPORTED}"
    return f"{count:,} {direction} ({', '.join(parts)})" if parts else f"{count:,} {direction}"


def spent(spend: Spend) -> str:
    if not spend.requests:
        return "no requests"
    words = f"{many(spend.requests, 'request')}; tokens {tokens(spend)}; {cost(spend.cost_usd)}"
    if spend.unreported:
        words += f"; {spend.unreported:,} may have been billed without reporting usage"
    return words


def some(names: Sequence[str], most: int = 3, *, of: int | None = None) -> str:
    """`of` is the number of all the names, if `names` are only the first."""
    return wording.some([short(name, 40) for name in names[:most]], most, of=len(names) if of is None else of)


def cured(cures: dict[str, int]) -> str:
    return "; ".join(f"{what} ({count:,})" for what, count in cures.items())
