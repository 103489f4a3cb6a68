"""A draft is asked for as any unit is, and its plan is written if it is sound."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import structs

from haltline.briefs.drafts.asking import DraftRequest, asking_plan
from haltline.briefs.drafts.layout import plan_text
from haltline.briefs.load import load
from haltline.briefs.plan import Plan
from haltline.briefs.source import plain
from haltline.commands.consent import Confirm, person, require_consent, route
from haltline.commands.drafting import lending
from haltline.commands.drafting.advice import draft_command, redo_command
from haltline.commands.drafting.rules import sound_plan_text, with_its_rules
from haltline.commands.pricing import TOOLS_NOTE, Pricing
from haltline.commands.queries.check import check
from haltline.commands.run import conclude
from haltline.planner.engine.loop import drive
from haltline.planner.engine.open import open_engine
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.workers import require_workers
from haltline.planner.engine.signals import interrupt
from haltline.planner.inputs.prompt import why_not_native
from haltline.planner.rules.scope import Scope
from haltline.planner.rules.step import Mode, Send, next_step
from haltline.protocol.config import AgentName
from haltline.protocol.drafts import UNIT, Draft
from haltline.protocol.errors import PlanError, Refused, StorageError
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import Reply
from haltline.protocol.results import Event, Proposal


async def draft(
    root: Path,
    goal: str,
    model: str,
    agent: AgentName | None,
    output: str,
    lent_by: str,
    confirm: Confirm,
    listener: Callable[[Event], None] | None,
    *,
    resend: bool,
) -> Draft:
    asked = DraftRequest(goal, model, output, lent_by, agent=agent or "")
    _require_free(root, asked.output)
    lender = load(root, asked.lender or {}, needs_briefs=False)
    asked = _checked(asked, agent, lender)
    lending.require_no_credential("the goal", asked, lender)
    record = _record_text(asked, lender)

    asking = with_its_rules(load(root, asked.record, text=record))
    async with open_engine(asking, listener, interrupt(), sends=True) as engine:
        lending.keep(root / asked.record, record)
        await _ask(engine, asked, confirm, Mode(resend=resend, asked_by=(person(), route())))
        reader, control = conclude(engine), engine.control
        unit = reader.detail(UNIT, reader.find(UNIT))
        found = Draft(None, asked.record, unit, reader.status().usage, stopped=control.stopped, notes=control.notes)
        if unit.state != "done":
            return structs.replace(found, next=unit.next)
        text = _text_of_done(engine, asked)

    _write_new(root, asked, text)
    plan = load(root, asked.output, text=text)
    return structs.replace(
        found,
        output=asked.output,
        unit=structs.replace(unit, advice=[], next=[]),
        verify={brief.id: brief.keys.verify.run for brief in plan.briefs.values() if brief.keys.verify},
        check=check(plan),
        next=["haltline run" if plan.path == "plan.yaml" else shlex.join(["haltline", "run", asked.output])],
    )


def _require_free(root: Path, output: str) -> None:
    file = root / output
    if os.path.lexists(file):
        raise Refused(f"{output or '.'} is there already, and was not touched. Name a new file with --output")
    if file.suffix.lower() not in ("", ".yaml", ".yml"):
        raise Refused(f"a plan is written as YAML, so {output} would be misnamed. End its name in .yaml")
    if not (file.parent.is_dir() and os.access(file.parent, os.W_OK)):
        raise Refused(f"cannot write {output}: its folder is missing, or closed to you")


def _checked(asked: DraftRequest, agent: AgentName | None, lender: Plan) -> DraftRequest:
    if not asked.goal.strip():
        raise Refused('say what the plan is for, as in: haltline draft "Add a --verbose flag" --model MODEL')
    lending.require_text(asked)
    model = lending.usable_model(asked.model, agent, lender)

    def is_usable(other: str) -> bool:
        try:
            return bool(lending.usable_model(other, agent, lender))
        except (Refused, PlanError):
            return False

    others = sorted({str(each) for each in lender.models} - {model})
    return asked._replace(model=model, other_model=next(filter(is_usable, others), ""))


def _record_text(asked: DraftRequest, lender: Plan) -> str:
    """The schema in the draft's own plan requires every key only if that lets the provider enforce it."""
    lent = lending.lent_by(lender)
    provider, _ = lender.provider_of(asked.model)

    def is_enforced(plan: dict[str, Any]) -> bool:
        return why_not_native(load(lender.root, plan).briefs[UNIT], provider) is None

    asking, with_every_key = asking_plan(asked, lent), asking_plan(asked, lent, every_key=True)
    if (lender.root / asked.record).exists() and (first := load(lender.root, asked.record).briefs.get(UNIT)):
        asking["briefs"] = [plain(first.written[0])]  # otherwise a new release's wording would lift a halt
    elif not is_enforced(asking) and is_enforced(with_every_key):
        asking = with_every_key
    return plan_text("haltline draft keeps the brief below, and writes the settings anew each time.", asking)


async def _ask(engine: Engine, asked: DraftRequest, confirm: Confirm, mode: Mode) -> None:
    (unit,) = engine.catalog.units()
    history, inputs = engine.recorder.state.of(UNIT), engine.inputs.of(unit)
    step = next_step(history, inputs.facts, mode)
    if isinstance(step, Send):
        await require_workers(engine.plan, engine.sender, [asked.model])
        notes = [f"The model may read this workspace, in up to {unit.brief.keys.max_turns} turns. {TOOLS_NOTE}"]
        cost = Pricing(engine.inputs).worst_cost(inputs, step)
        require_consent(confirm, Proposal(f"Ask {asked.model} for a plan", [UNIT], 1, cost, notes))
    elif history.state == "done":
        engine.control.notes.append("This draft was on record, so nothing was sent.")
    elif history.state == "halted":
        engine.control.notes.append("This draft halted before, so nothing was sent.")
    await drive(engine, Scope(mode))


def _text_of_done(engine: Engine, asked: DraftRequest) -> str:
    """The workspace may have changed since the draft was judged, so it is judged again."""
    attempt = engine.recorder.state.of(UNIT).current
    assert attempt and attempt.reply
    try:
        return sound_plan_text(engine.plan, asked, engine.recorder.contents.verbatim_value(attempt.reply, Reply).result)
    except Faulted as error:
        raise Refused(
            f"the draft on record no longer fits, since {engine.recorder.redacted(str(error))}\n"
            f"To pay for a new one: {redo_command(asked)} && {draft_command(asked)}"
        ) from None


def _write_new(root: Path, asked: DraftRequest, text: str) -> None:
    file = root / asked.output
    kept = "The draft is on record, so the same command with another --output costs nothing."
    try:
        stream = file.open("xb")
    except OSError as error:
        raise Refused(f"cannot write {asked.output}: {error.strerror}. {kept}") from None
    try:
        with stream:
            stream.write(text.encode())
    except OSError as error:
        file.unlink()  # a plan that was cut short may still be valid
        raise StorageError(f"cannot write {asked.output}: {error.strerror}. {kept}") from None
