"""A decision is plain data, so it is the same whichever process carries it out."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Plan
from haltline.briefs.result_class import class_in
from haltline.commands import approve
from haltline.commands.again import go_again
from haltline.commands.consent import Confirm
from haltline.commands.resolve import Resolution, resolve
from haltline.commands.select import Selection, why_moved_on
from haltline.commands.settling import settle
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.listing import has_dynamic_items
from haltline.planner.rules.running import Work
from haltline.protocol.digest import digest_of
from haltline.protocol.errors import Refused
from haltline.protocol.results import Proposal, Settled, Settlement, Verdict

_WHOLE_PLAN = ""


def _resolve(engine: Engine, selection: Selection, confirm: Confirm, **arguments: Any) -> Awaitable[Settled]:
    return resolve(engine, selection, Resolution(**arguments), confirm)


def _settle(engine: Engine, selection: Selection, confirm: Confirm, verdicts: list[Any]) -> Awaitable[Settlement]:
    try:
        checked = msgspec.convert(verdicts, list[Verdict])
    except msgspec.ValidationError as error:
        raise Refused(f"a verdict is not valid: {error}") from None
    return settle(engine, selection, checked, confirm)


_COMMANDS: dict[str, Callable[..., Awaitable[Settled | Settlement]]] = {
    "settle": _settle,
    "resolve": _resolve,
    "revise": approve.revise,
    "experiment": approve.experiment,
    "resume": go_again,
}


@dataclass(frozen=True)
class Decision:
    command: str
    selection: Selection
    arguments: dict[str, Any]  # the command's own, by name, as values that JSON can hold
    sends: bool = True
    commit: bool = False


async def carry_out(
    engine: Engine, decision: Decision, confirm: Confirm, edition: dict[str, str] | None = None
) -> Settled | Settlement:
    """`edition` is that of the plan as the person has it, if they are in another process."""
    seen, busy = decision.selection.seen, engine.floor.busy()
    edited = {name for name, value in edition_of(engine.plan).items() if edition.get(name) != value} if edition else ()

    def objection(unit: Unit) -> str | None:
        if why := why_moved_on(engine.inputs, unit, seen):
            return why
        if _WHOLE_PLAN in edited or unit.brief.id in edited:
            what = "a brief" if unit.brief.id in edited else "a plan"
            return f"has {what} that was edited after the run began. Stop the run with Ctrl-C, or wait for its end"
        if decision.command == "revise" and unit.id in engine.floor.listeners:
            return None
        return _why_busy(engine, unit, busy)

    def confirm_as_things_stand(proposal: Proposal) -> bool:
        nonlocal busy
        busy = engine.floor.busy()  # The command may have waited for something since it chose its units.
        for unit in engine.catalog.in_order(proposal.units) if busy or seen else ():
            if why := objection(unit):
                raise Refused(f"{unit.id} {why}")
        return confirm if isinstance(confirm, bool) else confirm(proposal)

    selection = replace(decision.selection, objection=objection)
    asking = confirm_as_things_stand if confirm else False
    return await _COMMANDS[decision.command](engine, selection, confirm=asking, **decision.arguments)


def edition_of(plan: Plan) -> dict[str, str]:
    """Each brief has a digest, and so has all that they share. Comments and layout do not count."""
    shared = plan.keys.model_dump(exclude={"briefs", "roles"})
    found = {_WHOLE_PLAN: digest_of(repr(shared), plan.inputs)}
    for name, brief in plan.briefs.items():
        keys, has_class = brief.keys.model_dump(exclude={"output_schema"}), bool(class_in(brief.keys.output_schema))
        found[name] = digest_of(repr(keys), brief.schema, has_class)
    return found


def _why_busy(engine: Engine, unit: Unit, busy: dict[str, Unit]) -> str | None:
    catalog = engine.catalog
    if unit.id in busy:
        return "is being worked on. Decide once that has ended"
    if engine.floor.running.reopened.is_needed_by(unit, catalog.own_units) and busy:
        return "needs a unit that is being revised. Decide once that has ended"
    if not (engine.is_guest and catalog.state.state_of(unit.id) == "done"):
        return None
    work = Work([unit])
    if user := next((each for each in busy.values() if work.is_needed_by(each, catalog.own_units)), None):
        return f"is what {user.id} is being made from. Decide once that has ended"
    for brief in map(engine.plan.briefs.__getitem__, engine.plan.descendants[unit.brief.id]):
        if has_dynamic_items(brief) and catalog.count_states(brief)["pending"]:
            return f"bears on the items of {brief.id}, which the run has yet to finish. Decide once it has"
    return None
