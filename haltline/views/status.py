"""A plan's status fits on one screen, however many units it has. Its queue is shown here too."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.text import Text

from haltline.protocol.faults import named
from haltline.protocol.results import Queue, Status, Unit, UnitState
from haltline.protocol.suggested import with_branch
from haltline.protocol.summary import Halts, PlanSummary, Summary
from haltline.protocol.wording import many
from haltline.views.text import STYLES, Piece, command, cured, say, short, some, spent, state, table, text

_ROWS, _GROUPS = 12, 4
_ORDER: tuple[UnitState, ...] = ("done", "running", "halted", "held", "pending", "skipped")


def status(out: Console, summary: PlanSummary) -> None:
    found = summary.status
    say(out, (found.plan, "bold"), "  ", state(found.state), "  ", _counts(summary.whole))
    if summary.few:
        _unit_rows(out, summary.few)
    elif summary.briefs:
        _brief_rows(out, summary.briefs)
        _causes(out, summary.whole.causes())
    if see_log := summary.see_log:
        out.print(text((f"{see_log.text}: ", "dim"), (see_log.command, "cyan")), soft_wrap=True)
    _ending(out, found)


def totals(out: Console, found: Status) -> None:
    say(out, (found.plan, "bold"), "  ", state(found.state), "  ", _by_state(found.counts))
    _ending(out, found)


def _ending(out: Console, found: Status) -> None:
    say(out, ("Spent: ", "dim"), spent(found.usage))
    if found.batches:
        say(out, (batches_out(found), "cyan"))
    for note in found.notes[:5]:
        say(out, (note, "yellow"))
    if found.next:
        say(out, ("Next:", "dim"))
    for line in found.next:
        command(out, line)


def batches_out(found: Status) -> str:
    is_one = found.batches == 1
    said = "1 batch has" if is_one else f"{found.batches:,} batches have"
    said += f" been out since {found.batches_since}."
    if found.state == "running":
        return said
    if is_one:
        said += " It goes on at the provider: haltline resume collects it, and haltline cancel stops it."
    else:
        said += " They go on at the provider: haltline resume collects them, and haltline cancel stops them."
    return with_branch(said)


def queue(out: Console, found: Queue) -> None:
    if not found.tickets:
        say(out, "The queue is empty.")
        return
    say(out, (f"{many(len(found.tickets), 'open ticket')}, with {many(len(found.groups), 'cause')}", "bold"))
    rows: list[Sequence[Piece]] = []
    for group in found.groups:
        before = f"\ncured before by: {cured(group.cures)}" if group.cures else ""
        about = text(some(group.units), (before, "green"))
        rows.append((state(group.priority), f"{len(group.units):,}", group.kind, group.cause, about))
    table(out, ["priority", "count", "kind", "cause", "units"], rows, right=[1])
    commands = list(dict.fromkeys(line for group in found.groups for line in group.next))
    if commands:
        say(out, ("Likeliest to end them, with no edit:", "dim"))
    for line in commands[:_ROWS]:
        command(out, line)
    opening = "Or settle" if commands else "Settle"
    say(out, (f"{opening} them, one key for each cause:", "dim"))
    command(out, "haltline review")


def _unit_rows(out: Console, units: Sequence[Unit]) -> None:
    id_width = min(48, max((len(unit.id) for unit in units), default=0))
    room = max(30, out.width - 16 - id_width)
    table(out, ["", "", ""], ((unit.id, state(unit.state), _about(unit, room)) for unit in units))


def _brief_rows(out: Console, briefs: Mapping[str, Summary]) -> None:
    """Briefs with work left are the ones shown, if not all fit."""
    unsettled_first = sorted(briefs, key=lambda name: briefs[name].is_settled)
    listed = set(unsettled_first[: _ROWS - _GROUPS])
    table(out, ["", ""], ((name, _counts(summary)) for name, summary in briefs.items() if name in listed))
    if rest := len(briefs) - len(listed):
        say(out, (f"and {rest:,} more briefs", "dim"), indent=2)


def _by_state(counts: Mapping[UnitState, int]) -> Text:
    parts = [text((f"{counts[word]:,} {word}", STYLES[word])) for word in _ORDER if counts.get(word)]
    return Text(", ").join(parts) if parts else text("no units")


def _counts(summary: Summary) -> Text:
    marks = {
        "stale": summary.stale,
        "by fallback": summary.by_fallback,
        "by a person's word": summary.by_person,
        "with gaps": summary.with_gaps,
    }
    marked = ", ".join(f"{count:,} {word}" for word, count in marks.items() if count)
    line = _by_state(summary.counts)
    if marked:
        return text(line, (f" ({marked})", "yellow"))
    return line


def _about(unit: Unit, room: int) -> Text:
    if unit.fault:
        return text(short(f"{named(unit.fault)}: {unit.fault.message}", 2 * room))
    remarks = "; ".join(_remarks(unit))
    room_left = min(room, 100) - len(remarks)
    summary = short((unit.summary or "").strip().partition("\n")[0], room_left - 2) if room_left > 20 else ""
    gap = "  " if remarks and summary else ""
    return text((remarks, "yellow"), gap, (summary, "dim"))


def _remarks(unit: Unit) -> list[str]:
    remarks = []
    if unit.stale:
        remarks.append(f"stale: {unit.reason}")
    elif unit.reason:
        remarks.append(unit.reason)
    if unit.via not in (None, "model", "check"):
        remarks.append(f"via {unit.via}")
    if unit.gaps:
        remarks.append(f"without {some(unit.gaps, 1)}")
    elif unit.failed_calls:
        remarks.append(many(unit.failed_calls, "failed call"))
    return remarks


def _causes(out: Console, causes: Sequence[Halts]) -> None:
    if not causes:
        return
    say(out, ("Halted on:", "dim"))
    rows = (
        (f"{halts.count:,}", (named(halts.fault), "red"), some(halts.first, 1, of=halts.count))
        for halts in causes[:_GROUPS]
    )
    table(out, ["", "", ""], rows, right=[0])
    if rest := causes[_GROUPS:]:
        say(out, (f"and {many(len(rest), 'other cause')}", "dim"), indent=2)
