"""`log` returns these. `--json` prints them as they are, so their fields are promises."""

from typing import Literal

from msgspec import Struct

from haltline.protocol.faults import Fault
from haltline.protocol.messages import Usage
from haltline.protocol.results import Spend, UnitState

EntryKind = Literal[
    "attempt", "task", "note", "turn", "words", "reply", "call", "output", "verify", "fault", "decision", "state"
]  # fmt: skip


class LogEntry(Struct, frozen=True):
    """Both texts are redacted, and have no live control characters. Either may hold what a model or a tool wrote."""

    kind: EntryKind
    attempt: int  # counted from 1. It is 0 before the first
    at: str
    title: str = ""  # one line
    text: str = ""
    number: int | None = None  # of an attempt, a turn or a call, over the whole log. An output has that of its call
    failed: bool = False
    fault: Fault | None = None
    usage: Usage | None = None  # of a turn
    cost_usd: float | None = None


class Log(Struct, frozen=True):
    """The entries come in the order in which they were recorded. The other fields say how the unit stands now."""

    unit: str
    state: UnitState
    fault: Fault | None
    spend: Spend
    entries: list[LogEntry]


class Conversation(Struct, frozen=True):
    """A Conversation is a part of a log, for haltline's own screens. It is never printed as JSON."""

    unit: str
    spend: Spend
    goes_on: bool
    start: int  # the place of the first of these folds among all. Only the last of all can still grow
    folds: list[list[LogEntry]]  # each is a turn, or the start of an attempt, a verify, a decision or a new state
