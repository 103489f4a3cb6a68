"""A person's decision is checked, confirmed and recorded, and then takes the same path as any work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.result_class import class_in, require_accepted
from haltline.commands.accepting import acceptance, require_all_used
from haltline.commands.approve import make_attempts, settled, storable, why_unsendable
from haltline.commands.consent import Confirm, approval, person, require_consent, route
from haltline.commands.correcting import reply_by_hand
from haltline.commands.run import IN_A_BATCH
from haltline.commands.select import Selection, choose
from haltline.planner.engine.loop import drive
from haltline.planner.engine.parts import Engine
from haltline.planner.rules.scope import Scope
from haltline.planner.rules.step import ApprovedAttempt
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.manifest import ASKS
from haltline.protocol.reply.judge import Reply
from haltline.protocol.reply.violations import violation
from haltline.protocol.results import FieldProblem, Proposal, Settled
from haltline.runs import disputes, tickets

_ACTIONS = {
    "skip": "Skip, with what depends on them",
    "done": "Mark as done by hand",
    "accept": "Apply the kept reply",
    "second": "Take the second answer",
}


@dataclass(frozen=True)
class Resolution:
    choice: Literal["skip", "done", "accept", "second", "continue"]
    note: str | None = None
    result: Any = None
    fields: Mapping[str, Any] = field(default_factory=dict)  # the values to put into the result, by name or pointer
    verify: bool = True
    attempt: int | None = None  # the only one whose reply is to be accepted, counted from 1
    allow: Sequence[str] = ()  # files, folders and globs, as the person gave them
    drop: Sequence[str] = ()
    audit: bool = False


class Ruling(NamedTuple):
    """A ruling is a decision that has been checked, and is not yet on record."""

    unit: Unit
    decided: ev.Decided
    reply: Reply | None = None  # the person's own


async def resolve(engine: Engine, selection: Selection, resolution: Resolution, confirm: Confirm) -> Settled:
    if resolution.choice == "continue":
        return await _go_on(engine, selection, resolution.note, confirm)
    rulings: dict[str, Ruling] = {}
    problems: list[FieldProblem] = []
    ids = set(selection.ids)

    def objection(unit: Unit) -> str | None:
        # One --accept on several may take in a unit together with what it needs.
        is_alone = selection.pattern == unit.id
        is_named = is_alone or unit.id in ids
        try:
            rulings[unit.id] = ruling_on(
                engine, unit, resolution, is_named=is_named, comes_along=lambda _: not is_alone
            )
        except Refused as error:
            problems[:] = problems or error.problems
            return str(error)
        return None

    try:
        chosen = choose(engine.catalog, selection, objection)
    except Refused as error:
        raise Refused(str(error), problems) from None
    require_all_used([*resolution.allow, *resolution.drop], [each.decided for each in rulings.values()])
    if not selection.names_just(chosen.units):
        require_consent(confirm, Proposal(_ACTIONS[resolution.choice], list(rulings), 0, 0.0, chosen.left_out))
    await carry_out_rulings(engine, list(rulings.values()))
    return settled(engine, chosen, passed=all(has_passed(engine, each) for each in rulings.values()))


def ruling_on(
    engine: Engine, unit: Unit, resolution: Resolution, *, is_named: bool, comes_along: Callable[[str], bool]
) -> Ruling:
    """A refusal is worded to follow the unit's id. `comes_along` says whether an earlier unit is decided on too."""
    if resolution.choice == "second":
        resolution = replace(resolution, choice="done", result=_second_result(engine, unit))
    state, choice = engine.recorder.state, resolution.choice
    history, note = state.of(unit.id), storable(engine, resolution.note)
    if history.is_deferred:
        raise Refused(IN_A_BATCH)
    is_settled_ahead = history.state == "pending" and choice in ("skip", "done")
    is_second_look = history.state == "done" and choice in ("done", "accept") and unit.brief.schema is not None
    if not tickets.labels(history) and not (is_named and (is_settled_ahead or is_second_look)):
        raise Refused(f"is {history.state}, and waits for no decision")
    for name in engine.catalog.upstream_of(unit).waits_for if choice != "skip" else ():
        if choice != "accept" or not comes_along(name) or state.of(name).state == "pending":
            raise Refused(f"needs {name}, which is not done")

    reply, kept = None, history.proposing
    if choice == "accept":
        decided = _acceptance(engine, unit, resolution)
    elif choice == "done":
        reply = reply_by_hand(engine, unit, resolution.result, resolution.fields, note, verify=resolution.verify)
        decided = ev.Decided("done", "", corrects=kept.number if kept else None)
    else:
        decided = ev.Decided("skip", "")
    decided = structs.replace(
        decided, by=person(), route=route(), note=note, verify=resolution.verify, audit=resolution.audit
    )
    return Ruling(unit, decided, reply)


def _second_result(engine: Engine, unit: Unit) -> Any:
    _, second = disputes.pair(engine.recorder.state.of(unit.id)) or (None, None)
    if not (second and second.reply):
        raise Refused("is not disputed, so it has no second answer to take")
    return engine.recorder.contents.verbatim_value(second.reply, Reply).result


async def carry_out_rulings(engine: Engine, rulings: Sequence[Ruling]) -> None:
    """All of them are on record before the first is carried out, so whatever a kill leaves is done by `resume`."""
    recorder = engine.recorder
    for unit, decided, reply in rulings:
        if recorder.state.of(unit.id).open_attempt:
            recorder.record(unit.id, ev.Dropped())
        recorder.record(unit.id, structs.replace(decided, reply=recorder.contents.put_value(reply) if reply else None))
        if decided.choice == "skip":
            reason = f"skipped by {decided.by}" + (f": {decided.note}" if decided.note else "")
            recorder.record(unit.id, ev.Skipped(reason, by_person=True))
    recorder.commit()
    # After a skip, the only work left is to skip the dependants, which needs no target.
    skipped = [each.unit.id for each in rulings if each.decided.choice == "skip"]
    targets = dict.fromkeys(each.unit.id for each in rulings if each.decided.choice != "skip")
    await drive(engine, Scope(targets=targets, skipped=skipped))


def has_passed(engine: Engine, ruling: Ruling) -> bool:
    """A correction that fails leaves a done unit done, so the state alone does not tell."""
    history = engine.recorder.state.of(ruling.unit.id)
    if ruling.decided.choice == "skip":
        return history.state == "skipped"
    if history.state != "done" or history.decision:
        return False
    return ruling.reply is None or not history.attempts[-1].latest_fault


async def _go_on(engine: Engine, selection: Selection, note: str | None, confirm: Confirm) -> Settled:
    chosen = choose(engine.catalog, selection, lambda unit: _why_not_continued(engine, unit))
    word = approval(storable(engine, note), {}, "The result was made without the calls that failed.")
    approved = ApprovedAttempt("revision", word, waives=True)
    confirm = selection.names_just(chosen.units) or confirm
    return await make_attempts(engine, chosen, approved, "Finish from the partial results", confirm)


def _why_not_continued(engine: Engine, unit: Unit) -> str | None:
    history = engine.recorder.state.of(unit.id)
    if history.is_deferred:
        return IN_A_BATCH
    if not tickets.labels(history):
        return f"is {history.state}, and waits for no decision"
    is_tool_error = history.fault and history.fault.kind == "tool_error"
    if not (is_tool_error and history.current and any(attempt.calls for attempt in history.conversation)):
        return "has no partial results of tools to continue from"
    if engine.inputs.of(unit).facts.today.differs(history.current, ASKS):
        return "has a new brief, so its conversation cannot go on. Start it with: haltline resume"
    return why_unsendable(engine.inputs, unit)


def _acceptance(engine: Engine, unit: Unit, resolution: Resolution) -> ev.Decided:
    recorder = engine.recorder
    history = recorder.state.of(unit.id)
    kept = history.last_valid
    if history.decision and history.decision.reply:
        raise Refused(
            "has a person's result on record, which is not yet carried out. Finish that with: haltline resume"
        )
    if not (kept and kept.reply):
        raise Refused("has no valid reply to accept")
    if resolution.attempt not in (None, kept.number + 1):
        raise Refused("has had another attempt since its diff was shown. Look at it again")
    reply, schema = recorder.contents.verbatim_value(kept.reply, Reply), unit.brief.contract.schema
    if schema and (broken := violation(schema, reply.result)):
        _, _, message = broken
        raise Refused(f"cannot be accepted: its result does not fit the schema as it is now ({message})")
    if kept.latest_fault and kept.latest_fault.cause == "validator" and not class_in(unit.brief.keys.output_schema):
        raise Refused("cannot be accepted: a Pydantic class refused its result, and this plan lacks that class")
    try:
        require_accepted(unit.brief.keys.output_schema, reply.result)
        return acceptance(engine, unit, resolution.allow, resolution.drop)
    except Faulted as error:
        raise Refused(f"cannot be accepted: {recorder.redacted(str(error))}") from None
