"""A person's decision is checked, confirmed and recorded, and then takes the same path as any work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.result_class import class_in, require_accepted
from haltline.commands.accepting import acceptance, require_all_used
from haltline.commands.approve import make_attempts, settled, storable, why_unsendable
from haltline.commands.consent import Confirm, approval, person, require_consent
from haltline.commands.run import IN_A_BATCH
from haltline.commands.select import Selection, choose
from haltline.planner.engine.loop import drive
from haltline.planner.engine.parts import Engine
from haltline.planner.rules.scope import Scope
from haltline.planner.rules.step import ApprovedAttempt
from haltline.protocol import events as ev
from haltline.protocol import strict_json
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.manifest import ASKS
from haltline.protocol.reply.judge import Reply
from haltline.protocol.reply.violations import violation
from haltline.protocol.results import Proposal, Settled
from haltline.runs import tickets

_ACTIONS = {"skip": "Skip, with what depends on them", "done": "Mark as done by hand", "accept": "Apply the kept reply"}


@dataclass(frozen=True)
class Resolution:
    choice: Literal["skip", "done", "accept", "continue"]
    note: str | None
    result: Any
    verify: bool
    seen_attempt: int | None  # the attempt whose diff the person saw, counted from 1
    allow: Sequence[str] = ()  # files, folders and globs, as the person gave them
    drop: Sequence[str] = ()


async def resolve(engine: Engine, selection: Selection, resolution: Resolution, confirm: Confirm) -> Settled:
    recorder, choice, note = engine.recorder, resolution.choice, storable(engine, resolution.note)
    chosen = choose(engine.catalog, selection, lambda unit: _objection(engine, unit, selection, resolution))
    units = chosen.units
    if selection.names_just(units):
        confirm = True
    if choice == "continue":
        word = approval(note, {}, "The result was made without the calls that failed.")
        approved = ApprovedAttempt("revision", word, waives=True)
        return await make_attempts(engine, chosen, approved, "Finish from the partial results", confirm)
    decisions = {unit.id: ev.Decided(choice, "") for unit in units}
    if choice == "accept":
        decisions = {unit.id: _acceptance(engine, unit, resolution) for unit in units}
        require_all_used([*resolution.allow, *resolution.drop], list(decisions.values()))
    require_consent(confirm, Proposal(_ACTIONS[choice], [unit.id for unit in units], 0, 0.0, chosen.left_out))

    reply = None
    if choice == "done":
        reply = recorder.contents.put_value(Reply(note or "Done by hand.", result=resolution.result))
    for unit in units:
        history = recorder.state.of(unit.id)
        if history.open_attempt:
            recorder.record(unit.id, ev.Dropped())
        decided = structs.replace(decisions[unit.id], by=person(), note=note, verify=resolution.verify, reply=reply)
        recorder.record(unit.id, decided)
        if choice == "skip":
            reason = f"skipped by {person()}: {note}" if note else f"skipped by {person()}"
            recorder.record(unit.id, ev.Skipped(reason, by_person=True))

    # After a skip, the only work left is to skip the dependants, which a scope with no targets does.
    ids = [unit.id for unit in units]
    await drive(engine, Scope(targets={}, skipped=ids) if choice == "skip" else Scope(targets=dict.fromkeys(ids)))
    wanted = "skipped" if choice == "skip" else "done"
    return settled(engine, chosen, passed=all(recorder.state.of(unit.id).state == wanted for unit in units))


def _acceptance(engine: Engine, unit: Unit, resolution: Resolution) -> ev.Decided:
    try:
        return acceptance(engine, unit, resolution.allow, resolution.drop)
    except Faulted as error:  # a file has changed in the moment since the unit was chosen
        raise Refused(f"{unit.id} cannot be accepted: {engine.recorder.redacted(str(error))}") from None


def _objection(engine: Engine, unit: Unit, selection: Selection, resolution: Resolution) -> str | None:
    state, choice = engine.recorder.state, resolution.choice
    history = state.of(unit.id)
    if history.is_deferred:
        return IN_A_BATCH
    is_named = selection.pattern == unit.id
    is_settled_ahead = is_named and history.state == "pending" and choice in ("skip", "done")
    if not tickets.labels(history) and not is_settled_ahead:
        return f"is {history.state}, and waits for no decision"
    if choice == "skip":
        return None
    if choice == "continue":
        return _why_not_continued(engine, unit)
    if waits_for := engine.catalog.upstream_of(unit).waits_for:
        # One --accept on a glob may take in a unit together with what it needs.
        may_come_along = choice == "accept" and not is_named
        if not may_come_along or any(state.of(name).state == "pending" for name in waits_for):
            return f"needs {waits_for[0]}, which is not done"
    if choice == "done":
        return _why_not_done(engine, unit, resolution.result)
    return _why_not_accepted(engine, unit, resolution)


def _why_not_continued(engine: Engine, unit: Unit) -> str | None:
    history = engine.recorder.state.of(unit.id)
    is_tool_error = history.fault and history.fault.kind == "tool_error"
    if not (is_tool_error and history.current and any(attempt.calls for attempt in history.conversation)):
        return "has no partial results of tools to continue from"
    if engine.inputs.of(unit).facts.today.differs(history.current, ASKS):
        return "has a new brief, so its conversation cannot go on. Start it with: haltline resume"
    return why_unsendable(engine.inputs, unit)


def _why_not_done(engine: Engine, unit: Unit, result: Any) -> str | None:
    schema = unit.brief.contract.schema
    if not engine.catalog.listing(unit.brief).known:
        return "stands for items that are not known, so it can only be skipped"
    if schema is None:
        return None if result is None else "has no output_schema, so it takes no result"
    broken = violation(schema, result)
    if broken is None:
        try:
            require_accepted(unit.brief.keys.output_schema, result)
        except Faulted as error:
            return f"cannot take that result: {engine.recorder.redacted(str(error))}"
        return None
    if result is None:
        return "has an output_schema, so give its result with --result FILE"
    steps, _, message = broken
    return f"cannot take that result: at {strict_json.pointer(steps) or '/'}, {message}"


def _why_not_accepted(engine: Engine, unit: Unit, resolution: Resolution) -> str | None:
    recorder = engine.recorder
    history = recorder.state.of(unit.id)
    kept = history.last_valid
    if not (kept and kept.reply):
        return "has no valid reply to accept"
    if resolution.seen_attempt not in (None, kept.number + 1):
        return "has had another attempt since its diff was shown. Look at it again"
    reply, schema = recorder.contents.verbatim_value(kept.reply, Reply), unit.brief.contract.schema
    if schema and (broken := violation(schema, reply.result)):
        _, _, message = broken
        return f"cannot be accepted: its result does not fit the schema as it is now ({message})"
    if kept.latest_fault and kept.latest_fault.cause == "validator" and not class_in(unit.brief.keys.output_schema):
        return "cannot be accepted: a Pydantic class refused its result, and this plan lacks that class"
    try:
        require_accepted(unit.brief.keys.output_schema, reply.result)
        acceptance(engine, unit, resolution.allow, resolution.drop)
    except Faulted as error:
        return f"cannot be accepted: {recorder.redacted(str(error))}"
    return None
