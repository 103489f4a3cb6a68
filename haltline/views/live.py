"""Progress on standard error: a live view in a terminal, and plain lines anywhere else."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from rich.console import Group, RenderableType
from rich.text import Text

from haltline.protocol.results import Event
from haltline.protocol.wording import many
from haltline.views.text import console, duration, money, short, state, text

_ROWS = 8
_FEW = 50  # up to this many units, each gets its own lines
_PULSE = 10.0  # seconds between plain lines of totals
_ENDINGS = ("done", "halted", "held", "skipped", "measured")


@dataclass(slots=True)
class _Row:
    doing: str
    began: float = field(default_factory=time.monotonic)
    characters: int = 0
    tokens: int = 0


class Progress:
    """A listener for events. The live view starts with the first unit, so that questions can be asked before."""

    def __init__(self) -> None:
        self._out = console("err")
        self._is_live = self._out.is_terminal and not self._out.is_dumb_terminal
        self._live: Any = None
        self._rows: dict[str, _Row] = {}
        self._endings: Counter[str] = Counter()
        self._failures: dict[str, str] = {}
        self._preparing: Event | None = None
        self._total = self._left = self._requests = self._tokens = 0
        self._cost: float | None = 0.0
        self._began = self._pulsed = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, event: Event) -> None:
        kind, unit = event.type, event.unit or ""
        if kind == "receiving":
            if row := self._rows.get(unit):
                row.characters = event.count
        elif kind in ("sent", "calling", "verifying", "retrying"):
            self._acts(unit, event)
        elif kind == "received":
            self._received(unit, event)
        elif kind == "left":
            self._left += 1
            self._rows.pop(unit, None)
            self._failures.pop(unit, None)
            if not self._is_live and self._total > _FEW and time.monotonic() - self._pulsed > _PULSE:
                self._pulsed = time.monotonic()
                self._print(self._totals())
        elif kind in _ENDINGS:
            self._ends(unit, event)
        elif kind == "failed":
            self._failures[unit] = event.text
        elif kind == "total":
            self._total = event.count
        elif kind == "preparing":
            self._prepares(event)
        elif kind == "notice":
            self._print(text((event.text, "yellow" if event.text.startswith("warning") else "dim")))

    def _acts(self, unit: str, event: Event) -> None:
        doing = {"sent": event.text, "calling": f"calling {event.text}", "verifying": "verifying"}.get(
            event.type, event.text
        )
        if not (self._rows or self._requests):
            self._began = time.monotonic()
        row = self._rows.setdefault(unit, _Row(doing))
        row.doing, row.characters = doing, 0
        self._requests += event.type == "sent"
        self._start()
        if self._total <= _FEW:
            if failure := self._failures.pop(unit, None):
                self._print(text(("failed   ", "yellow"), f"{unit}  {failure}"))
            if event.type == "retrying" or (not self._is_live and event.type == "sent" and not unit.startswith("/")):
                self._print(text((f"{event.type:<9}", "dim"), f"{unit}  {event.text}"))

    def _received(self, unit: str, event: Event) -> None:
        if usage := event.usage:
            used = (usage.input_tokens or 0) + (usage.output_tokens or 0)
            self._tokens += used
            self._cost = None if self._cost is None or event.cost_usd is None else self._cost + event.cost_usd
            if row := self._rows.get(unit):
                row.tokens += used

    def _ends(self, unit: str, event: Event) -> None:
        self._endings[event.type] += 1
        if self._total > _FEW and (event.type != "halted" or self._endings["halted"] > 10):
            return
        row = self._rows.get(unit)
        took = f"  {time.monotonic() - row.began:.1f} s" + f", {row.tokens:,} tokens" * bool(row.tokens) if row else ""
        room = max(30, min(200, self._out.width - 12 - len(unit) - len(took)))
        about = "  ".join(filter(None, ("" if event.type == "measured" else unit, short(event.text, room))))
        self._print(text((f"{event.type:<9}", state(event.type)[1]), about, (took, "dim")))

    def _prepares(self, event: Event) -> None:
        was, self._preparing = self._preparing, event if event.text else None
        self._start()
        is_news = not was or (was.text, was.count // 25) != (event.text, event.count // 25)
        if event.text and is_news and not self._is_live:
            self._print(text(event.text, f": {event.count}%" * (event.count > 0)))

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
        parts = [f"{self._left:,}/{self._total:,}"] if self._total else []
        parts += [f"{self._endings['halted']:,} halted"] * bool(self._endings["halted"])
        if self._total > _FEW and self._left > 1 and elapsed > 1:
            rate = self._left / elapsed
            parts += [f"{rate:,.1f}/s" if rate >= 1 else f"{rate * 60:.1f}/min"]
            parts += [f"{duration(max(0, self._total - self._left) / rate)} left"]
        else:
            parts += [many(self._requests, "request")]
        parts += [f"{self._tokens:,} tokens"] * bool(self._tokens) + ([money(self._cost)] if self._cost else [])
        return text("  ".join(parts))

    def _render(self) -> RenderableType:
        now, rows = time.monotonic(), list(self._rows.items())
        lines = []
        if preparing := self._preparing:
            bar = text(_bar(preparing.count / 100), f" {preparing.count:>3}% ") if preparing.count >= 0 else text()
            lines.append(text(bar, preparing.text))
        spinner = "|/-\\"[int(now * 6) % 4]
        for unit, row in rows[:_ROWS]:
            heard = [f"{row.tokens:,} tokens"] * bool(row.tokens) + [f"{row.characters:,} characters"] * bool(
                row.characters
            )
            name = "" if unit.startswith("/") else f"{short(unit, 30)}  "
            lines.append(
                text(
                    (f"{spinner} ", "cyan"),
                    name,
                    (f"{now - row.began:.0f} s  ", "dim"),
                    f"{row.doing}  ",
                    (", ".join(heard), "dim"),
                )
            )
        if len(rows) > _ROWS:
            lines.append(text((f"  and {len(rows) - _ROWS:,} more", "dim")))
        if self._requests or rows:
            lines.append(text(_bar(self._left / max(1, self._total)), " ", self._totals()))
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines)


def _bar(share: float) -> Text:
    full = round(16 * min(1.0, share))
    return text(("━" * full, "green"), ("─" * (16 - full), "dim"))
