"""Progress goes to standard error, as a live view in a terminal and as plain lines anywhere else."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from rich.console import Group, RenderableType
from rich.text import Text

from haltline.protocol.errors import Interrupted
from haltline.protocol.results import Event
from haltline.protocol.suggested import with_branch
from haltline.protocol.wording import many
from haltline.views.text import console, duration, money, short, state, text

_ROWS = 8
_FEW = 50  # up to this many units, each gets its own lines
_TOTALS_EVERY = 10.0  # seconds between plain lines of totals
_BATCH_SILENCE = 90.0  # seconds. A batch that is out is asked about more often than this
_ENDINGS = ("done", "halted", "held", "skipped", "measured")


@dataclass(slots=True)
class _Row:
    doing: str
    began: float = field(default_factory=time.monotonic)
    characters: int = 0
    tokens: int = 0
    words: str = ""  # an agent's latest
    output: str = ""  # the end of its latest


@dataclass(slots=True)
class _BatchLine:
    standing: str = ""  # empty once there is nothing more to wait for
    heard: float = 0.0
    printed: str = ""
    printed_at: float = -math.inf


class Progress:
    """Progress listens to events. The live view starts with the first unit, so that questions can come before."""

    def __init__(self) -> None:
        self._out = console("err")
        self._is_live = self._out.is_terminal and not self._out.is_dumb_terminal
        self._live: Any = None
        self._rows: dict[str, _Row] = {}
        self._endings: Counter[str] = Counter()
        self._failures: dict[str, str] = {}
        self._preparing: Event | None = None
        self._waiting = ""  # for a provider that turns requests away
        self._waiting_printed = -math.inf
        self._batches: dict[str, _BatchLine] = {}  # by name
        self._uses_batches = False
        self._total = self._finished = self._requests = self._tokens = 0
        self._cost: float | None = 0.0
        self._began = self._totals_printed = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._live:
            self._live.stop()
        has_status = isinstance(error, Interrupted) and error.result is not None  # which says this itself
        if error and self._uses_batches and not has_status:
            said = with_branch("Batches that are out go on at the provider. To collect them: haltline resume")
            self._print(text((said, "cyan")))

    def __call__(self, event: Event) -> None:
        kind, unit = event.type, event.unit or ""
        if kind == "receiving":
            if row := self._rows.get(unit):
                row.characters = event.count
        elif kind == "said" and unit in self._rows:
            self._rows[unit].words = event.text
        elif kind == "output" and unit in self._rows:
            self._rows[unit].output = event.text
        elif kind in ("sent", "calling", "working", "verifying", "retrying", "queued"):
            self._on_activity(unit, event)
        elif kind == "received":
            self._on_received(unit, event)
        elif kind == "left":
            self._on_left(unit)
        elif kind in _ENDINGS:
            self._on_ending(unit, event)
            self._failures.pop(unit, None)  # The ending has told of it, and a halted check may yet be run again.
        elif kind == "failed" and self._total <= _FEW:
            self._failures[unit] = event.text
        elif kind == "total":
            self._total = event.count
        elif kind == "preparing":
            self._on_preparing(event)
        elif kind == "waiting":
            self._on_waiting(event.text)
        elif kind == "batched":
            self._on_batched(unit)
        elif kind == "batch":
            self._on_batch(event.text)
        elif kind == "waited":
            self._waiting = ""
        elif kind == "asking" and self._live:  # It would draw over the question. The next unit starts it again.
            self._live.stop()
            self._live = None
        elif kind == "notice":
            self._print(text((event.text, "yellow" if event.text.startswith("warning") else "dim")))

    def _on_activity(self, unit: str, event: Event) -> None:
        if event.type == "calling":
            doing = f"calling {event.text}"
        elif event.type == "verifying":
            doing = "verifying"
        else:
            doing = event.text
        if not (self._rows or self._requests):
            self._began = time.monotonic()
        row = self._rows.setdefault(unit, _Row(doing))
        row.doing, row.characters = doing, 0
        if event.type == "sent":
            self._requests += 1
        self._start()
        if self._total > _FEW:
            return
        if failure := self._failures.pop(unit, None):
            self._print(text(("failed   ", "yellow"), f"{unit}  {failure}"))
        is_logged = event.type in ("sent", "working") and not self._is_live and not unit.startswith("/")
        if is_logged or event.type == "retrying":
            self._print(text((f"{event.type:<9}", "dim"), f"{unit}  {event.text}"))

    def _on_received(self, unit: str, event: Event) -> None:
        usage = event.usage
        if not usage:
            return
        used = (usage.input_tokens or 0) + (usage.output_tokens or 0)
        self._tokens += used
        if self._cost is None or event.cost_usd is None:
            self._cost = None
        else:
            self._cost += event.cost_usd
        if row := self._rows.get(unit):
            row.tokens += used

    def _on_left(self, unit: str) -> None:
        self._finished += 1
        self._rows.pop(unit, None)
        self._failures.pop(unit, None)
        if not self._is_live and self._total > _FEW and time.monotonic() - self._totals_printed > _TOTALS_EVERY:
            self._totals_printed = time.monotonic()
            self._print(self._totals())

    def _on_ending(self, unit: str, event: Event) -> None:
        self._endings[event.type] += 1
        is_early_halt = event.type == "halted" and self._endings["halted"] <= 10
        if self._total > _FEW and not is_early_halt:
            return
        took = ""
        if row := self._rows.get(unit):
            took = f"  {time.monotonic() - row.began:.1f} s"
            if row.tokens:
                took += f", {row.tokens:,} tokens"
        room = max(30, min(200, self._out.width - 12 - len(unit) - len(took)))
        name = "" if event.type == "measured" else unit
        about = "  ".join(part for part in (name, short(event.text, room)) if part)
        _, style = state(event.type)
        self._print(text((f"{event.type:<9}", style), about, (took, "dim")))

    def _on_waiting(self, why: str) -> None:
        self._waiting = why
        if not self._is_live and time.monotonic() - self._waiting_printed > _TOTALS_EVERY:
            self._waiting_printed = time.monotonic()
            self._print(text(("waiting  ", "yellow"), why))

    def _on_batched(self, unit: str) -> None:
        """A batched unit gets no row, since a batch can hold 100,000 units."""
        self._rows.pop(unit, None)
        self._requests += 1
        self._uses_batches = True
        self._start()

    def _on_batch(self, said: str) -> None:
        """Each batch has one line. It can take a day, so a plain line comes only with news, and not for each poll."""
        self._uses_batches = True
        self._batches.pop("", None)  # that of a batch that was being submitted, and had no name yet
        name, now = said.rpartition(": ")[0], time.monotonic()
        line = self._batches.setdefault(name, _BatchLine())
        has_ended = said.endswith((": collecting", ": turned away"))
        line.standing = "" if has_ended else said
        line.heard = now
        self._start()
        is_due = has_ended or now - line.printed_at > _TOTALS_EVERY
        if not self._is_live and said != line.printed and is_due:
            line.printed, line.printed_at = said, now
            self._print(text(said))

    def _on_preparing(self, event: Event) -> None:
        """An event with no text means that the preparing is over."""
        previous = self._preparing
        self._preparing = event if event.text else None
        self._start()
        if self._is_live or not event.text:
            return
        if previous and previous.text == event.text and previous.count // 25 == event.count // 25:
            return  # plain lines come once in each quarter of the way
        percent = f": {event.count}%" if event.count > 0 else ""
        self._print(text(event.text, percent))

    def _start(self) -> None:
        if self._is_live and not self._live:
            from rich.live import Live

            self._live = Live(
                console=self._out,
                get_renderable=self._render,
                refresh_per_second=6,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start()

    def _print(self, line: Text) -> None:
        self._out.print(line, soft_wrap=not self._is_live)

    def _totals(self) -> Text:
        elapsed = time.monotonic() - self._began
        parts = []
        if self._total:
            parts.append(f"{self._finished:,}/{self._total:,}")
        if self._endings["halted"]:
            parts.append(f"{self._endings['halted']:,} halted")
        # A batch's answers come all at once, so the pace so far says nothing of the time that is left.
        if self._total > _FEW and self._finished > 1 and elapsed > 1 and not self._uses_batches:
            rate = self._finished / elapsed
            parts.append(f"{rate:,.1f}/s" if rate >= 1 else f"{rate * 60:.1f}/min")
            parts.append(f"{duration(max(0, self._total - self._finished) / rate)} left")
        elif self._requests or not self._uses_batches:
            parts.append(many(self._requests, "request"))
        if self._tokens:
            parts.append(f"{self._tokens:,} tokens")
        if self._cost:
            parts.append(money(self._cost))
        return text("  ".join(parts))

    def _render(self) -> RenderableType:
        now, rows = time.monotonic(), list(self._rows.items())
        lines = []
        if preparing := self._preparing:
            lines.append(_preparing_line(preparing))
        if self._waiting:
            lines.append(text((self._waiting, "yellow")))
        out = [each for each in list(self._batches.values()) if each.standing and now - each.heard < _BATCH_SILENCE]
        lines += [text((each.standing, "cyan")) for each in out[:_ROWS]]
        if len(out) > _ROWS:
            lines.append(text((f"  and {len(out) - _ROWS:,} more", "dim")))
        shown = rows[:_ROWS]
        spare = self._out.height - len(lines) - len(shown) - 3  # the rest are for the totals and the cursor
        agents = sum(bool(row.words or row.output) for _, row in shown)
        for unit, row in shown:
            lines += [_unit_line(unit, row, now), *_agent_lines(row, spare // max(1, agents))]
        if len(rows) > _ROWS:
            lines.append(text((f"  and {len(rows) - _ROWS:,} more", "dim")))
        if self._requests or rows or self._uses_batches:
            lines.append(text(_bar(self._finished / max(1, self._total)), " ", self._totals()))
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines)


def _preparing_line(event: Event) -> Text:
    if event.count < 0:  # how far it has come is not known
        return text(event.text)
    return text(_bar(event.count / 100), f" {event.count:>3}% ", event.text)


def _unit_line(unit: str, row: _Row, now: float) -> Text:
    spinner = "|/-\\"[int(now * 6) % 4]
    name = "" if unit.startswith("/") else f"{short(unit, 30)}  "
    received = []
    if row.tokens:
        received.append(f"{row.tokens:,} tokens")
    if row.characters:
        received.append(f"{row.characters:,} characters")
    seconds = f"{now - row.began:.0f} s  "
    return text((f"{spinner} ", "cyan"), name, (seconds, "dim"), f"{row.doing}  ", (", ".join(received), "dim"))


def _agent_lines(row: _Row, room: int) -> list[Text]:
    """A view that is higher than the terminal cannot be drawn over, so the output gives way first."""
    lines = [text(("  says ", "dim"), row.words)] if row.words and room > 0 else []
    if row.output and room > len(lines):
        lines += [text((f"  | {line.expandtabs(4)}", "dim")) for line in row.output.split("\n")[len(lines) - room :]]
    return lines


def _bar(share: float) -> Text:
    full = round(16 * min(1.0, share))
    return text(("━" * full, "green"), ("─" * (16 - full), "dim"))
