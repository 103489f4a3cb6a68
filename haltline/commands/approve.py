"""With `experiment` and `revise`, a person approves one attempt, which then takes the same path as any other."""

from msgspec import structs

from haltline.briefs.connections.providers import full_name, model_mistake
from haltline.briefs.expand import Unit
from haltline.commands.agent_limits import budget_left
from haltline.commands.consent import Confirm, approval, require_consent
from haltline.commands.pricing import Pricing
from haltline.commands.run import conclude
from haltline.commands.select import Chosen, Selection, choose
from haltline.planner.engine import preflight
from haltline.planner.engine.loop import drive_approved
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.workers import require_workers
from haltline.planner.inputs.facts import Inputs
from haltline.planner.inputs.lasting import has_lasting_result
from haltline.planner.inputs.owed_commits import notes_on_waiting
from haltline.planner.rules.step import ApprovedAttempt, approved_send, to_revise, was_tried
from haltline.protocol import events as ev
from haltline.protocol.errors import Refused
from haltline.protocol.results import Settled
from haltline.protocol.wording import some

CAVEAT = "One pass proves no cause: the same request might have passed by chance."


async def experiment(
    engine: Engine, selection: Selection, reason: str, model: str | None, max_tokens: int | None, confirm: Confirm
) -> Settled:
    if model and max_tokens:
        raise Refused("an experiment changes at most one thing: give --model or --max-tokens, not both")
    if not reason.strip():
        raise Refused("an experiment needs a reason")
    changed: dict[str, str | int] = {}
    action = "One attempt with nothing changed"
    if model:
        model = changed["model"] = usable_model(engine, model)
        action = f"One attempt with model {model}"
    elif max_tokens:
        changed["max_tokens"] = max_tokens
        action = f"One attempt with max_tokens {max_tokens}"
    approved = ApprovedAttempt("experiment", approval(storable(engine, reason), changed, CAVEAT), model, max_tokens)

    def objection(unit: Unit) -> str | None:
        history = engine.recorder.state.of(unit.id)
        if history.state != "halted":
            return f"is {history.state}, and only a halted unit takes an experiment"
        if history.open_attempt and history.open_attempt.reply:
            return "has a reply that was recorded and not yet applied. Finish that with: haltline resume"
        if why := why_unsendable(engine.inputs, unit):
            return why
        if model and (mistake := preflight.agent_mistake(engine.plan, unit.brief, model)):
            return f"cannot be sent: {mistake[0]}"
        facts = engine.inputs.of(unit).facts
        step = approved_send(history, facts, approved)
        other = facts.second_model if step.checks is None else history.attempts[step.checks].started.request.model
        if step.request.model == other:
            return f"is cross-checked, and {other} would give both answers. Name another model"
        if was_tried(history, facts, step.request):
            return "has had this very experiment. Change something else, or measure it with: haltline trial"
        return None

    return await make_attempts(engine, choose(engine.catalog, selection, objection), approved, action, confirm)


async def revise(engine: Engine, selection: Selection, note: str | None, confirm: Confirm) -> Settled:
    has_note = bool(note and note.strip())

    def objection(unit: Unit) -> str | None:
        history = engine.recorder.state.of(unit.id)
        if unit.id in engine.floor.listeners:
            return None if has_note else "is an agent at work, which can only be sent a note. Add: --note TEXT"
        if has_lasting_result(unit, history):
            return f"has a result that a person gave or confirmed. To replace it: haltline run --redo {unit.id}"
        begun = history.open_attempt
        is_paused_agent = bool(begun and begun.started.agent and begun.paused)
        if is_paused_agent and not has_note:
            return "is a paused agent. Give it a note with --note TEXT, or let it go on with: haltline resume"
        is_at_rest = history.state in ("halted", "held", "done") and not begun
        if not ((is_at_rest or is_paused_agent) and to_revise(history)):
            return f"has no valid reply to revise. See what can be done with: haltline inspect {unit.id}"
        return why_unsendable(engine.inputs, unit)

    approved = ApprovedAttempt("revision", approval(storable(engine, note), {}))
    return await make_attempts(engine, choose(engine.catalog, selection, objection), approved, "One revision", confirm)


async def make_attempts(
    engine: Engine, chosen: Chosen, approved: ApprovedAttempt, action: str, confirm: Confirm
) -> Settled:
    """An agent that is at work gets no new attempt. It is told the approval's reason at its next turn."""
    state, listeners = engine.recorder.state, engine.floor.listeners
    models = [approved.model] if approved.model else [model for unit in chosen.units for model in unit.brief.models]
    await require_workers(engine.plan, engine.sender, models)
    working = [unit.id for unit in chosen.units if unit.id in listeners]
    units = [unit for unit in chosen.units if unit.id not in listeners]
    proposal = Pricing(engine.inputs).attempts(action if units else "A note", units, approved)
    ids, notes = [unit.id for unit in chosen.units], [*chosen.left_out, *proposal.notes]
    limits = proposal.limits
    if working:
        gets_it = "An agent at work gets the note at its next turn, and no more turns than it has left."
        limits = f"{gets_it} {limits or budget_left(engine.plan, state, models)}"
    require_consent(confirm, structs.replace(proposal, units=ids, notes=notes, limits=limits))

    if working:
        assert approved.approval and approved.approval.reason
        for unit_id in working:
            listeners[unit_id](ev.Told(approved.approval.by, approved.approval.reason, approved.approval.route))
        await engine.recorder.durable()
        engine.control.notes.append(f"The note is on record, and reaches {some(working, 3)} at its next turn.")
    passed = not units or await drive_approved(engine, [unit.id for unit in units], approved)
    return settled(engine, chosen, passed=passed)


def settled(engine: Engine, chosen: Chosen, *, passed: bool) -> Settled:
    reader, control = conclude(engine), engine.control
    details = [reader.detail(unit.id, unit) for unit in chosen.units]
    notes = [*control.notes, *chosen.still_waiting, *notes_on_waiting(engine.inputs)]
    commands = details[0].next[:1] if engine.plan.adviser else reader.summary().status.next
    return Settled(passed, details, control.stopped, notes, control.uncommitted, commands)


def usable_model(engine: Engine, model: str) -> str:
    plan, model = engine.plan, full_name(model)
    if mistake := model_mistake(model, plan.providers):
        raise Refused("; ".join(mistake))
    preflight.require_sound(preflight.model_problems(plan, {model: plan.at()}, engine.environ, sends=True))
    return model


def why_unsendable(inputs: Inputs, unit: Unit) -> str | None:
    if unit.brief.is_check:
        return "is a check, and asks no model"
    if waits_for := inputs.catalog.upstream_of(unit).waits_for:
        return f"needs {waits_for[0]}, which is not done"
    facts = inputs.of(unit).facts
    if facts.fault:
        return f"cannot be sent: {facts.fault.message}"
    if facts.skip:
        return f"cannot be sent: {facts.skip.reason}"
    if facts.stale_source:
        return f"needs {facts.stale_source}, which is stale. Renew it with: haltline run"
    return None


def storable(engine: Engine, text: str | None) -> str | None:
    """A person's words are stored as valid Unicode, and without credentials."""
    if not text:
        return None
    return engine.recorder.contents.secrets.seal(text.encode(errors="replace").decode())
