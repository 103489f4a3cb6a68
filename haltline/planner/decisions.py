"""People's decisions: each is checked, confirmed and recorded, and then takes the same path as any other work."""

from collections.abc import Sequence
from typing import Any, Literal

from haltline.briefs.expand import Unit
from haltline.briefs.providers import full_name, model_mistake
from haltline.planner import assess, assign, choose, preflight, rules
from haltline.planner.choose import Confirm, Selection
from haltline.planner.landing import proposed
from haltline.planner.loop import drive
from haltline.planner.rules import Mode, Wish
from haltline.planner.run import Run
from haltline.planner.runner import conclude, reach_workers
from haltline.planner.schedule import Scope
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import Reply, violation
from haltline.protocol.results import Proposal, Settled
from haltline.runs import tickets

Choice = Literal["skip", "done", "accept", "continue"]

CAVEAT = "One pass proves no cause: the same request might have passed by chance."


async def experiment(
    run: Run, selection: Selection, reason: str, model: str | None, max_tokens: int | None, confirm: Confirm
) -> Settled:
    if model and max_tokens:
        raise Refused("an experiment changes at most one thing: give --model or --max-tokens, not both")
    if not reason.strip():
        raise Refused("an experiment needs a reason")
    model = model and usable_model(run, model)
    changed: dict[str, str | int] = {"model": model} if model else {"max_tokens": max_tokens} if max_tokens else {}
    wish = Wish("experiment", choose.approval(_sealed(run, reason), changed, CAVEAT), model, max_tokens)

    def objection(unit: Unit) -> str | None:
        state = run.board.state.of(unit.id)
        if state.state != "halted":
            return f"is {state.state}, and only a halted unit takes an experiment"
        if state.open and state.open.reply:
            return "has a reply that was recorded and not yet applied. Finish that with: haltline resume"
        if why := why_unsendable(run, unit):
            return why
        if rules.was_tried(state, rules.varied(assign.situation(run.board, unit).facts.request, model, max_tokens)):
            return "has had this very experiment. Change something else, or measure it with: haltline trial"
        return None

    what = next((f"with {key} {value}" for key, value in changed.items()), "with nothing changed")
    return await _attempt(run, choose.choose(run.board, selection, objection), wish, f"One attempt {what}", confirm)


async def revise(run: Run, selection: Selection, note: str | None, confirm: Confirm) -> Settled:
    def objection(unit: Unit) -> str | None:
        state = run.board.state.of(unit.id)
        if state.state not in ("halted", "held", "done") or not state.kept or state.open:
            return f"has no valid reply to revise. See what can be done with: haltline inspect {unit.id}"
        return why_unsendable(run, unit)

    wish = Wish("revision", choose.approval(_sealed(run, note), {}))
    return await _attempt(run, choose.choose(run.board, selection, objection), wish, "One revision", confirm)


async def resolve(
    run: Run,
    selection: Selection,
    choice: Choice,
    *,
    note: str | None,
    result: Any,
    verify: bool,
    shown: int | None,
    confirm: Confirm,
) -> Settled:
    """`shown` is the attempt whose diff the person saw, counted from 1."""
    board, note = run.board, _sealed(run, note)

    def objection(unit: Unit) -> str | None:
        state = board.state.of(unit.id)
        by_name = selection.pattern == unit.id and state.state == "pending" and choice in ("skip", "done")
        if not (tickets.labels(state) or by_name):
            return f"is {state.state}, and waits for no decision"
        if choice == "skip":
            return None
        if choice == "continue":
            partial = state.fault and state.fault.kind == "tool_error" and any(a.calls for a in state.conversation)
            return _why_changed(run, unit) if partial else "has no partial results of tools to continue from"
        if waits_for := board.upstream(unit.brief).waits_for:
            chosen = choice == "accept" and selection.pattern != unit.id
            if not chosen or any(board.state.of(name).state == "pending" for name in waits_for):
                return f"needs {waits_for[0]}, which is not done"
        return _why_not_done(run, unit, result) if choice == "done" else _why_not_accepted(run, unit, shown)

    units = choose.choose(board, selection, objection)
    confirm = confirm if not selection.is_one(units) else True
    if choice == "continue":
        wish = Wish(
            "revision", choose.approval(note, {}, "The result was made without the calls that failed."), waives=True
        )
        return await _attempt(run, units, wish, "Finish from the partial results", confirm)
    action = {
        "skip": "Skip, with what depends on them",
        "done": "Mark as done by hand",
        "accept": "Apply the kept reply",
    }
    choose.require_consent(confirm, Proposal(action[choice], [unit.id for unit in units], 0, 0.0))
    reply = board.contents.put_value(Reply(note or "Done by hand.", result=result)) if choice == "done" else None
    for unit in units:
        state = board.state.of(unit.id)
        kept = state.kept.number if choice == "accept" and state.kept else None
        if state.open:
            run.record(unit.id, ev.Dropped())
        run.record(unit.id, ev.Decided(choice, choose.person(), note, kept, verify, reply))
        if choice == "skip":
            run.record(unit.id, ev.Skipped(f"skipped by {choose.person()}" + f": {note}" * bool(note), by_person=True))
    await drive(run, Scope(targets={} if choice == "skip" else dict.fromkeys(unit.id for unit in units)))
    wanted = "skipped" if choice == "skip" else "done"
    return settled(run, units, all(board.state.of(unit.id).state == wanted for unit in units))


def settled(run: Run, units: Sequence[Unit], passed: bool) -> Settled:
    survey = conclude(run)
    return Settled(passed, [survey.detail(unit.id, unit) for unit in units], run.stopped, run.notes)


def usable_model(run: Run, model: str) -> str:
    """A model named on the command line, spelled in full. Raises unless it can be used."""
    model = full_name(model)
    if mistake := model_mistake(model, run.plan.providers):
        raise Refused("; ".join(mistake))
    preflight.require_sound(preflight.model_problems(run.plan, {model: run.plan.at()}, run.environ, sends=True))
    return model


def why_unsendable(run: Run, unit: Unit) -> str | None:
    if unit.brief.is_check:
        return "is a check, and asks no model"
    if waits_for := run.board.upstream(unit.brief).waits_for:
        return f"needs {waits_for[0]}, which is not done"
    facts = assign.situation(run.board, unit).facts
    return f"cannot be sent: {why}" if (why := facts.fault.message if facts.fault else facts.skip) else None


async def _attempt(run: Run, units: list[Unit], wish: Wish, action: str, confirm: Confirm) -> Settled:
    board = run.board
    costs = []
    for unit in units:
        now = assign.situation(board, unit)
        step = rules.wished(board.state.of(unit.id), now.facts, wish)
        costs.append(choose.worst_case(board, run.prices, now, step))
    notes = ["With tools, each further turn is another request."] * any(unit.brief.has_tools for unit in units)
    await reach_workers(run, units, wish.model)
    choose.require_consent(
        confirm, Proposal(action, [unit.id for unit in units], len(units), choose.total(costs), notes)
    )
    before = {unit.id: len(board.state.of(unit.id).attempts) for unit in units}
    await drive(run, Scope(Mode(), targets=dict.fromkeys(before, wish)))
    made = [board.state.of(name).attempts[count:] for name, count in before.items()]
    return settled(run, units, all(attempts and attempts[-1].passed for attempts in made))


def _sealed(run: Run, text: str | None) -> str | None:
    return run.board.contents.secrets.seal(text.encode(errors="replace").decode()) if text else None


def _why_changed(run: Run, unit: Unit) -> str | None:
    focus = run.board.state.of(unit.id).focus
    if focus and focus.started.request.asked != assign.situation(run.board, unit).facts.request.asked:
        return "has a new brief, so its conversation cannot go on. Start it with: haltline resume"
    return why_unsendable(run, unit)


def _why_not_done(run: Run, unit: Unit, result: Any) -> str | None:
    schema = unit.brief.contract.schema
    if not run.board.listing(unit.brief).known:
        return "stands for items that are not known, so it can only be skipped"
    if schema is None:
        return None if result is None else "has no output_schema, so it takes no result"
    if result is None and violation(schema, None):
        return "has an output_schema, so give its result with --result FILE"
    if broken := violation(schema, result):
        return f"cannot take that result: at /{'/'.join(map(str, broken[0]))}, {broken[2]}"
    return None


def _why_not_accepted(run: Run, unit: Unit, shown: int | None) -> str | None:
    kept, contents = run.board.state.of(unit.id).kept, run.board.contents
    if not (kept and kept.reply):
        return "has no valid reply to accept"
    if shown not in (None, kept.number + 1):
        return "has had another attempt since its diff was shown. Look at it again"
    reply, schema = contents.exact_value(kept.reply, Reply), unit.brief.contract.schema
    if schema and (broken := violation(schema, reply.result)):
        return f"cannot be accepted: its result does not fit the schema as it is now ({broken[2]})"
    try:
        judged = assess.weigh(unit, kept, reply, contents)
        changes = proposed(run, unit.id, kept) if kept.judged else judged.changes
        assess.require_scope(unit, changes)
        run.workspace.check(change for change in changes if run.board.files.digest(change.path) != change.after)
    except Faulted as error:
        return f"cannot be accepted: {run.clean(str(error))}"
    return None
