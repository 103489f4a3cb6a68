"""What a person can do next with a draft. Its plan is haltline's own, so nothing here asks for an edit to it."""

import shlex
from collections.abc import Iterator

from msgspec import structs

from haltline.briefs.drafts.asking import Wish
from haltline.protocol import drafts
from haltline.protocol.faults import Fault, lifted_by
from haltline.protocol.results import Advice, UnitDetail

_BAD_PLAN = "The reply is well formed, but its briefs do not make a plan that can be run."


def advised(wish: Wish, unit: UnitDetail) -> UnitDetail:
    if unit.state == "running":
        return unit
    advice = list(_advice(wish, unit))
    diagnosis = _BAD_PLAN if unit.fault and unit.fault.cause == "bad_plan" else unit.diagnosis
    return structs.replace(unit, place="", diagnosis=diagnosis, advice=advice, next=[each.command for each in advice])


def draft_command(wish: Wish, *flags: str) -> str:
    options = ["--model", wish.model]
    if wish.output != "plan.yaml":
        options += ["--output", wish.output]
    if wish.lender:
        options += ["--plan", wish.lender]
    if wish.goal.startswith("-"):
        return shlex.join(["haltline", "draft", *options, *flags, "--", wish.goal])
    return shlex.join(["haltline", "draft", wish.goal, *options, *flags])


def redo_command(wish: Wish) -> str:
    return _on_record(wish, "run", "--redo", drafts.UNIT)


def _on_record(wish: Wish, *words: str) -> str:
    return shlex.join(["haltline", *words, "--plan", wish.record])


def _advice(wish: Wish, unit: UnitDetail) -> Iterator[Advice]:
    if unit.fault:
        yield from _for_halt(wish, unit, unit.fault)
    elif unit.state == "done":
        yield Advice("Write the plan, which costs no request", draft_command(wish))
    elif unit.state == "skipped":
        yield Advice("Take it up again", redo_command(wish))
    else:
        yield Advice("Go on", draft_command(wish))


def _for_halt(wish: Wish, unit: UnitDetail, failure: Fault) -> Iterator[Advice]:
    lift = lifted_by(failure)
    if lift == "resend":
        yield Advice("Send it again, perhaps paying twice", draft_command(wish, "--resend"))
    elif lift == "resume":
        yield Advice("Once that is mended", draft_command(wish))
    elif failure.cause == "bad_plan":
        yield Advice("Show the model what was wrong, with one approved attempt", _on_record(wish, "revise", unit.id))
    elif failure.cause == "truncated":
        limit = 2 * max(attempt.max_tokens or 0 for attempt in unit.attempts)
        words = ["experiment", unit.id, "--max-tokens", str(limit), "--reason", "limit too low?"]
        yield Advice("Give it more room, with one approved attempt", _on_record(wish, *words))
    if lift == "change":
        yield Advice("Put a narrower or clearer goal in place of GOAL", draft_command(wish._replace(goal="GOAL")))
    if wish.other_model:
        yield Advice("Ask another model", draft_command(wish._replace(model=wish.other_model)))
    else:
        yield Advice("Name another model in place of MODEL", draft_command(wish._replace(model="MODEL")))
    yield Advice("See this evidence again", _on_record(wish, "inspect", unit.id))
