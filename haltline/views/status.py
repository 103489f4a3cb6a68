"""A plan at a glance, on one screen however many units it has; and its queue."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from haltline.protocol.faults import named
from haltline.protocol.results import Queue, Status, Unit
from haltline.protocol.wording import many
from haltline.views.text import Piece, command, cured, say, short, some, spent, state, table, text

_ROWS, _GROUPS = 12, 4
_ORDER = ("done", "running", "halted", "held", "pending", "skipped")


def status(out: Console, found: Status) -> None:
    units = found.units
    say(out, (found.plan, "bold"), "  ", state(found.state), "  ", _counts(units))
    briefs: dict[str, list[Unit]] = {}
    for unit in units:
        briefs.setdefault(unit.id.partition(":")[0], []).append(unit)
    room = out.width - 16 - min(48, max((len(unit.id) for unit in units[:_ROWS]), default=0))
    if len(units) <= _ROWS:
        table(out, ["", "", ""], ((unit.id, state(unit.state), _about(unit, max(room, 30))) for unit in units))
    else:
        pressing = sorted(briefs, key=lambda name: all(unit.state in ("done", "skipped") for unit in briefs[name]))
        listed = set(pressing[: _ROWS - 4])
        table(out, ["", ""], ((name, _counts(each)) for name, each in briefs.items() if name in listed))
        if rest := len(briefs) - len(listed):
            say(out, (f"and {rest:,} more briefs", "dim"), indent=2)
        _causes(out, units)
    say(out, ("Spent: ", "dim"), spent(found.usage))
    for note in found.notes[:5]:
        say(out, (note, "yellow"))
    if found.next:
        say(out, ("Next:", "dim"))
    for line in found.next:
        command(out, line)


def queue(out: Console, found: Queue) -> None:
    if not found.tickets:
        return say(out, "The queue is empty.")
    say(out, (f"{many(len(found.tickets), 'open ticket')}, with {many(len(found.groups), 'cause')}", "bold"))
    rows: list[Sequence[Piece]] = []
    for group in found.groups:
        before = f"\ncured before by: {cured(group.cures)}" if group.cures else ""
        about = text(some(group.units), (before, "green"))
        rows.append((state(group.priority), f"{len(group.units):,}", group.kind, group.cause, about))
    table(out, ["priority", "count", "kind", "cause", "units"], rows, right=[1])
    say(out, ("Settle them, one key for each cause:", "dim"))
    return command(out, "haltline review")


def _counts(units: Sequence[Unit]) -> Text:
    states: Counter[str] = Counter(unit.state for unit in units)
    parts = [text((f"{count:,} {word}", state(word)[1])) for word in _ORDER if (count := states.get(word))]
    marks = {
        "stale": sum(unit.stale for unit in units),
        "by fallback": sum(unit.used_fallback for unit in units),
        "by a person's word": sum(unit.via == "human" for unit in units),
        "with gaps": sum(bool(unit.gaps) for unit in units),
    }
    marked = ", ".join(f"{count:,} {word}" for word, count in marks.items() if count)
    return text(Text(", ").join(parts) if parts else "no units", (f" ({marked})" if marked else "", "yellow"))


def _about(unit: Unit, room: int) -> Text:
    if unit.fault:
        return text(short(f"{named(unit.fault)}: {unit.fault.message}", 2 * room))
    marks = [f"stale: {unit.reason}"] if unit.stale else [unit.reason] if unit.reason else []
    marks += [f"via {unit.via}"] * (unit.via not in (None, "model", "check"))
    marks += (
        [f"without {some(unit.gaps, 1)}"]
        if unit.gaps
        else [many(unit.failed_calls, "failed call")] * bool(unit.failed_calls)
    )
    said = "; ".join(marks)
    summary = short(unit.summary or "", min(room, 100) - len(said) - 2) if min(room, 100) - len(said) > 20 else ""
    return text((said, "yellow"), "  " * bool(said and summary), (summary, "dim"))


def _causes(out: Console, units: Sequence[Unit]) -> None:
    groups: dict[str, list[str]] = {}
    for unit in units:
        if unit.fault:
            groups.setdefault(named(unit.fault), []).append(unit.id)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))
    if largest:
        say(out, ("Halted on:", "dim"))
        rows = ((f"{len(ids):,}", (cause, "red"), some(ids, 1)) for cause, ids in largest[:_GROUPS])
        table(out, ["", "", ""], rows, right=[0])
    if rest := largest[_GROUPS:]:
        say(out, (f"and {many(len(rest), 'other cause')}", "dim"), indent=2)
