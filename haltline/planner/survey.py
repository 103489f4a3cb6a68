"""The answers to questions about a plan. They need only the ledger, and say more when the plan can be read too."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import structs

from haltline.briefs.credentials import secrets_of
from haltline.briefs.expand import Unit
from haltline.briefs.load import load
from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Plan
from haltline.planner import assign, diagnose, recovery
from haltline.planner.board import Board
from haltline.planner.files import Files
from haltline.planner.listing import is_late
from haltline.protocol import results
from haltline.protocol.errors import PlanError, Refused, nearest
from haltline.protocol.faults import lifted_by
from haltline.runs import diffs, evidence, tickets
from haltline.runs.contents import Contents
from haltline.runs.ledger import Ledger, for_reading
from haltline.runs.state import State

DEFAULT_PLAN = "plan.yaml"


@dataclass
class Survey:
    name: str
    ledger: Ledger
    state: State
    contents: Contents
    board: Board | None  # None while the plan cannot be read
    running: bool = False
    flag: str = ""  # what a command needs to be about this plan
    notes: list[str] = field(default_factory=list)
    _cures: dict[tuple[str, str], dict[str, int]] = field(default_factory=dict)

    def units(self, only: str | None = None) -> Iterator[tuple[str, Unit | None]]:
        """Each unit in order, of one brief or of all. One that only the outline knows is just an id."""
        board, many = self.board, {brief.id for brief in self.state.outline if brief.many}
        for name in (name for name in self.briefs() if only in (None, name)):
            stored = self.state.listed[name].items if name in many and name in self.state.listed else None
            if board:
                listing = board.listing(brief := board.plan.briefs[name])
                if not (listing.problems and stored and not is_late(brief)):
                    yield from ((unit.id, unit) for unit in listing.units)
                    continue
            yield from ((each, None) for each in (self.contents.shown_items(stored) if stored else [name]))

    def briefs(self) -> dict[str, list[str]]:
        """Each brief's id, and the ids that it needs."""
        if self.board:
            return {brief.id: list(brief.needs) for brief in self.board.plan.briefs.values()}
        return {brief.id: brief.needs for brief in self.state.outline}

    def view(self, name: str, unit: Unit | None) -> results.Unit:
        stale = self.board.stale(unit) if self.board and unit else None
        return evidence.unit_view(name, self.state.of(name), self.contents, stale=stale, running=self.running)

    def status(self, *, last: bool = False) -> results.Status:
        """If this is the `last` question, a done unit's record makes way for its view, so memory does not grow."""
        since, needed = self.state.since, {name for needs in self.briefs().values() for name in needs}
        attempts = (attempt for unit in self.state.units.values() for attempt in unit.attempts if attempt.at >= since)
        spend = evidence.spend(each for attempt in attempts for each in attempt.tries)
        units = []
        for name, unit in self.units():
            units.append(view := self.view(name, unit))
            if (
                last
                and view.state == "done"
                and name.partition(":")[0] not in needed
                and self.state.of(name).is_at_rest
            ):
                del self.state.units[name]
        states = {unit.state for unit in units}
        state: Any = "done" if states <= {"done", "skipped"} else "halted" if "halted" in states else "incomplete"
        notes = list(self.notes)
        for brief in self.board.plan.briefs.values() if self.board else ():
            if self.board and not is_late(brief) and (problems := self.board.listing(brief).problems):
                notes.append(f"The items of {brief.id} have a mistake, at {problems[0].place}. See: haltline check")
        hints = [] if self.running else [f"haltline {words}{self.flag}" for words in self._hints(units)]
        return results.Status(self.name, "running" if self.running else state, spend, units, None, notes, hints)

    def find(self, name: str) -> Unit | None:
        """Raises Refused if the plan has no such unit, and never had."""
        known = []
        for each, unit in self.units(name.partition(":")[0]):
            if each == name:
                return unit
            known.append(each)
        if name not in self.state.units:
            known = known or list(self.briefs())
            hint = nearest(name, known[:5000]) or f"some that it has: {', '.join(known[:5])}"
            raise Refused(f'plan {self.name} has no unit "{name}"; {hint}')
        return None

    def detail(self, name: str, unit: Unit | None) -> results.UnitDetail:
        state, board, view = self.state.of(name), self.board, self.view(name, unit)
        brief = name.partition(":")[0]
        place = next((each.place for each in self.state.outline if each.id == brief), "")
        facts, reviewed, said = None, [], ""
        if board and unit:
            place = f"{unit.brief.place.file}:{unit.brief.place.line or 1}"
            waits_for = board.upstream(unit.brief).waits_for
            said = f"It waits for {', '.join(waits_for)}." if waits_for and state.state == "pending" else ""
            facts = assign.situation(board, unit).facts if state.fault or view.stale else None
            if state.fault and (state.fault.kind == "rejected" or unit.brief.is_check):
                needed = unit.brief.keys.reviews or unit.brief.needs
                reviewed = [n for n in needed if not board.plan.briefs[n].is_check]
        elif board:
            said = "It is no longer in the plan."
        cures: dict[str, int] = {}
        if ticket := state.ticket:
            said = " ".join(filter(None, (said, diagnose.diagnosis(ticket.fault, state.attempts[ticket.attempt]))))
            if (key := (ticket.fault.kind, ticket.fault.cause)) not in self._cures:
                self._cures[key] = tickets.cures(self.ledger, *key)
            cures = self._cures[key]
        is_open = view.state != "running" and (unit or not board)
        advice = diagnose.advice(name, state, facts, place, reviewed, self.flag) if is_open else []
        return results.UnitDetail(
            **structs.asdict(view),
            place=place,
            diagnosis=said,
            next=list(dict.fromkeys(each.command for each in advice)),
            advice=advice,
            cures=cures,
            attempts=[evidence.attempt_view(state, attempt, self.contents) for attempt in state.attempts],
            decisions=[results.Decision(d.choice, d.by, evidence.moment(at), d.note) for at, d in state.decisions],
        )

    def diff(self, name: str) -> results.Diff | None:
        """What a unit has changed, or else what its kept reply would change."""
        state = self.state.of(name)
        kept, done = state.kept, state.done
        if kept and state.state != "done" and not (done and done.attempt == kept.number):
            changes, applied, number = kept.judged.changes if kept.judged else (), False, kept.number
        elif done:
            changes, applied, number = done.changes, not state.withdrawn, done.attempt
        else:
            return None
        return results.Diff(name, applied, number + 1, diffs.unified(changes, self.contents.shown))

    def queue(self) -> results.Queue:
        return tickets.queue(((name, self.state.of(name)) for name, _ in self.units()), self.ledger)

    def _hints(self, units: list[results.Unit]) -> Iterator[str]:
        halted = [unit for unit in units if unit.fault]
        if halted:
            yield f"inspect {shlex.quote(halted[0].id)}" if len(halted) == 1 else "inspect"
        if halted[1:] or any(tickets.labels(self.state.of(unit.id)) and not unit.fault for unit in units):
            yield "review"
        lifts = {lifted_by(unit.fault) for unit in halted if unit.fault}
        if "resend" in lifts:
            yield "resume --resend"
        elif "resume" in lifts or (not halted and any(unit.state == "pending" for unit in units)):
            yield "resume"
        if any(unit.stale for unit in units) and not halted:
            yield "run"


def last_plan(root: Path) -> str:
    with for_reading(root) as ledger:
        return next((path for path in reversed(ledger.plans().values()) if path), DEFAULT_PLAN)


@contextmanager
def surveying(root: Path, source: Plan | str | None, about: str | None = None) -> Iterator[Survey]:
    """With `about`, only what that one unit depends on is read."""
    with for_reading(root) as ledger:
        history = ledger.plans()
        last = next(reversed(history), None)
        name = last if source is None else None
        plan, failure = _load(root, source or (history[last] if last else DEFAULT_PLAN))
        if plan:
            name = plan.name
        elif source is not None:
            path = source.path if isinstance(source, Plan) else os.path.relpath(root / source, root)
            name = next((known for known, at in reversed(history.items()) if at == path), None)
        if name is None:
            assert failure
            raise failure
        files = Files(root)
        state = State(ledger.read_some(name, [about], _briefs_behind(plan, about)) if about else ledger.read(name))
        if about and any(recovery.looks_altered(unit, files) for unit in state.units.values()):
            state = State(ledger.read(name))  # who altered its files decides whether it is still done
        running = state.unclosed and last == name and ledger.has_live_writer()
        if not running:
            recovery.close_lost(state, state.suppose, collectable=True)
            recovery.hold_what_was_put_back(state, files, state.suppose)
        contents = Contents(ledger, secrets_of(plan, os.environ))
        survey = Survey(name, ledger, state, contents, Board(plan, state, contents) if plan else None, running)
        if about and survey.board:
            survey.board.narrow_to(about)
        if failure:
            survey.notes.append(
                f"The plan cannot be read now ({failure.problems[0].place}), so this is its last outline."
            )
        if not running and any(unit.journal for unit in state.units.values()):
            survey.notes.append("haltline ended while changing files. They are unverified until: haltline resume")
        if plan and plan.path and name != last and (last or plan.path != DEFAULT_PLAN):
            survey.flag = f" --plan {shlex.quote(plan.path)}"
        yield survey


def _load(root: Path, source: Plan | str | None) -> tuple[Plan | None, PlanError | None]:
    try:
        plan = load(root, source) if isinstance(source, str) else source
    except PlanError as error:
        return None, error
    return (None, PlanError(plan.problems)) if plan and plan.is_broken else (plan, None)


def _briefs_behind(plan: Plan | None, unit: str) -> list[str]:
    brief = plan and plan.briefs.get(unit.partition(":")[0])
    if not (plan and brief):
        return []
    found, wanted = [brief.id] * isinstance(brief.for_each, ForEachKeys), list(brief.needs)
    while wanted:
        if (name := wanted.pop()) not in found:
            found.append(name)
            wanted += plan.briefs[name].needs if is_late(plan.briefs[name]) else ()
    return found
