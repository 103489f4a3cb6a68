"""A draft's plan is haltline's own, so the advice about it never asks for an edit."""

import shlex
from collections.abc import Iterator

from msgspec import structs

from haltline.briefs.drafts.asking import DraftRequest
from haltline.protocol import drafts
from haltline.protocol.faults import Fault, lifted_by
from haltline.protocol.results import Advice, UnitDetail

_BAD_PLAN = "The reply is well formed, but its briefs do not make a plan that can be run."


def advised(asked: DraftRequest, unit: UnitDetail) -> UnitDetail:
    if unit.state == "running":
        return unit
    advice = list(_advice(asked, unit))
    diagnosis = _BAD_PLAN if unit.fault and unit.fault.cause == "bad_plan" else unit.diagnosis
    return structs.replace(unit, place="", diagnosis=diagnosis, advice=advice, next=[each.command for each in advice])


def draft_command(asked: DraftRequest, *flags: str) -> str:
    options = ["--model", asked.model]
    if asked.agent:
        options += ["--agent", asked.agent]
    if asked.output != "plan.yaml":
        options += ["--output", asked.output]
    if asked.lender:
        options += ["--plan", asked.lender]
    if asked.goal.startswith("-"):
        return shlex.join(["haltline", "draft", *options, *flags, "--", asked.goal])
    return shlex.join(["haltline", "draft", asked.goal, *options, *flags])


def redo_command(asked: DraftRequest) -> str:
    return _on_record(asked, "run", "--redo", drafts.UNIT)


def _on_record(asked: DraftRequest, *words: str) -> str:
    return shlex.join(["haltline", *words, "--plan", asked.record])


def _advice(asked: DraftRequest, unit: UnitDetail) -> Iterator[Advice]:
    if unit.fault:
        yield from _for_halt(asked, unit, unit.fault)
    elif unit.state == "done":
        yield Advice("Write the plan, which costs no request", draft_command(asked))
    elif unit.state == "skipped":
        yield Advice("Take it up again", redo_command(asked))
    else:
        yield Advice("Go on", draft_command(asked))


def _for_halt(asked: DraftRequest, unit: UnitDetail, failure: Fault) -> Iterator[Advice]:
    lift = lifted_by(failure)
    if lift == "resend":
        yield Advice("Send it again, perhaps paying twice", draft_command(asked, "--resend"))
    elif lift == "resume":
        yield Advice("Once that is mended", draft_command(asked))
    elif failure.cause == "bad_plan":
        yield Advice("Show the model what was wrong, with one approved attempt", _on_record(asked, "revise", unit.id))
    elif failure.cause == "truncated":
        limit = 2 * max(attempt.max_tokens or 0 for attempt in unit.attempts)
        words = ["experiment", unit.id, "--max-tokens", str(limit), "--reason", "limit too low?"]
        yield Advice("Give it more room, with one approved attempt", _on_record(asked, *words))
    if lift == "change":
        yield Advice("Put a narrower or clearer goal in place of GOAL", draft_command(asked._replace(goal="GOAL")))
    if asked.other_model:
        yield Advice("Ask another model", draft_command(asked._replace(model=asked.other_model)))
    else:
        yield Advice("Name another model in place of MODEL", draft_command(asked._replace(model="MODEL")))
    yield Advice("See this evidence again", _on_record(asked, "inspect", unit.id))
