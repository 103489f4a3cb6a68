"""What a unit does next. Every command, recovery and each hint asks this one pure function."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from haltline.briefs.models import StepKeys
from haltline.protocol import events as ev
from haltline.protocol.faults import Fault, Kind, Lift, lifted_by
from haltline.protocol.reply import confidence
from haltline.runs.attempt import Attempt
from haltline.runs.state import UnitState

_JUDGED: tuple[Kind, ...] = ("verify_failed", "low_confidence", "no_work")
_UNANSWERED: tuple[Kind, ...] = ("transport_error", "provider_error", "gateway_error", "interrupted", "internal_error")


class Facts(Struct, frozen=True, gc=False):
    """How things stand outside the ledger."""

    request: ev.Fingerprint  # what the brief would send now; a check has no model
    judging: str
    stale: bool = False
    skip: str | None = None
    fault: Fault | None = None  # the request cannot even be put together
    when: Sequence[Kind] = ()
    steps: Sequence[StepKeys] = ()
    escalate: float = 0.0


class Wish(Struct, frozen=True):
    """One attempt that a person approved."""

    origin: ev.Origin
    approval: ev.Approval
    model: str | None = None
    max_tokens: int | None = None
    waives: bool = False


class Mode(Struct, frozen=True):
    redo_stale: bool = False
    resend: bool = False


class Send(Struct, frozen=True, gc=False):
    origin: ev.Origin
    request: ev.Fingerprint
    continues: int | None = None
    about: Attempt | None = None  # the attempt whose reply and fault the model is told of
    wish: Wish | None = None
    step: int | None = None
    lifted_by: Lift | None = None
    resumes: Attempt | None = None  # a paused attempt, which goes on as itself


class Give(Struct, frozen=True):
    """An attempt that asks no model."""

    origin: ev.Origin
    answer: Any = None
    reply: str | None = None
    fault: Fault | None = None
    step: int | None = None


class Apply(Struct, frozen=True, gc=False):
    attempt: Attempt
    decision: ev.Decided | None = None


class Close(Struct, frozen=True):
    event: ev.Halted | ev.Skipped | ev.Dropped
    final: bool = True


Step = Send | Give | Apply | Close | None


def next_step(unit: UnitState, facts: Facts, mode: Mode, wish: Wish | None = None) -> Step:
    """None means that the unit stays as it is."""
    if unit.decision and not unit.open:
        if unit.decision.attempt is None:
            return Give("human", reply=unit.decision.reply)
        return Apply(unit.attempts[unit.decision.attempt], unit.decision)
    if unit.open:
        return _go_on(unit, unit.open, facts, mode, wish)
    if wish:
        return wished(unit, facts, wish)
    if unit.skip and (unit.skip.by_person or facts.skip):
        return None
    if unit.hold == "approval" and unit.focus and _is_judged_anew(unit.focus, facts):
        return Apply(unit.focus)
    if unit.state in ("done", "held") and not (mode.redo_stale and facts.stale):
        return None
    if facts.skip:
        return Close(ev.Skipped(facts.skip))
    if facts.fault:
        return None if unit.fault == facts.fault else Give("plan", fault=facts.fault)
    if facts.request.model is None:  # a check costs nothing, and may read any file, so it always runs again
        return Give("plan")
    barring = bar(unit, facts.request)
    if barring is None or may_resend(barring, mode):
        lift = lifted_by(unit.fault) if unit.fault else None
        return Send("plan", facts.request, _conversation(unit, facts.request), lifted_by=lift)
    kept = unit.kept
    if kept and kept.verdict and kept.verdict.kind in _JUDGED and _is_judged_anew(kept, facts):
        return Apply(kept)
    if unit.state == "halted":
        last = unit.attempts[-1]
        if not _same_but_model(last.started.request, facts.request):
            return None
        return _step_again(unit, last, facts, mode) or _fallback(unit, last, facts, mode)
    assert barring.verdict
    return Close(ev.Halted(barring.number, barring.verdict))


def bar(unit: UnitState, request: ev.Fingerprint) -> Attempt | None:
    """The earlier attempt that forbids this request: the stop rule."""
    same_brief = [
        attempt
        for attempt in unit.attempts[unit.floor :]
        if attempt.started.note is None and structs.replace(attempt.started.request, inputs=request.inputs) == request
    ]
    for attempt in same_brief:
        if attempt.verdict and lifted_by(attempt.verdict) == "change" and attempt.started.request == request:
            return attempt
    if same_brief and (verdict := same_brief[-1].verdict) and lifted_by(verdict) == "resend":
        return same_brief[-1]
    return None


def may_resend(barring: Attempt, mode: Mode) -> bool:
    return mode.resend and barring.verdict is not None and lifted_by(barring.verdict) == "resend"


def varied(request: ev.Fingerprint, model: str | None, max_tokens: int | None) -> ev.Fingerprint:
    return structs.replace(request, model=model or request.model, max_tokens=max_tokens or request.max_tokens)


def was_tried(unit: UnitState, request: ev.Fingerprint) -> bool:
    """Whether this very experiment has had a reply."""
    return any(
        each.origin == "experiment" and each.started.request == request
        for each in unit.attempts[unit.floor :]
        if each.reply or (each.verdict and lifted_by(each.verdict) == "change")
    )


def _go_on(unit: UnitState, attempt: Attempt, facts: Facts, mode: Mode, wish: Wish | None) -> Step:
    if failure := attempt.verdict:
        if attempt.origin == "trial" or (attempt.origin == "revision" and _stands(unit, attempt)):
            return Close(ev.Dropped(), final=wish is None)
        if attempt.started.approval and failure.kind in _UNANSWERED and unit.state == "halted":
            return Close(ev.Dropped(), final=wish is None)  # it says nothing about the halt that it was meant to test
        return _fallback(unit, attempt, facts, mode) or Close(ev.Halted(attempt.number, failure), final=wish is None)
    if attempt.reply:
        return Apply(attempt, unit.decision)
    request = attempt.started.request
    is_current = request == facts.request if attempt.origin == "plan" else _same_but_model(request, facts.request)
    if is_current and not (wish or unit.decision or facts.skip or facts.fault):
        return Send(attempt.origin, request, resumes=attempt)
    return Close(ev.Dropped(), final=False)


def _stands(unit: UnitState, failed: Attempt) -> bool:
    """A failed revision takes nothing away from a unit that is done or held by another attempt."""
    return unit.state in ("done", "held") and unit.focus is not failed


def wished(unit: UnitState, facts: Facts, wish: Wish) -> Send:
    request = varied(facts.request, wish.model, wish.max_tokens)
    if wish.origin != "revision":
        return Send(wish.origin, request, _conversation(unit, request), wish=wish)
    about = unit.focus if wish.waives else unit.kept
    assert about
    if about.started.request == varied(request, about.started.request.model, about.started.request.max_tokens):
        request = about.started.request  # what an experiment or a fallback changed got this far, so it stays
    continues = about.number if about.started.request.asked == request.asked else None
    return Send("revision", request, continues, None if wish.waives else about, wish)


def _fallback(unit: UnitState, failed: Attempt, facts: Facts, mode: Mode) -> Send | Give | None:
    failure = failed.verdict
    if failure is None or failure.kind not in facts.when or failed.origin not in ("plan", "fallback") or failed.decided:
        return None
    if failure.kind == "low_confidence" and failed.judged and confidence.score(failed.judged.signs) < facts.escalate:
        return None
    for number in range(0 if failed.started.step is None else failed.started.step + 1, len(facts.steps)):
        step = facts.steps[number]
        if step.answer is not None:
            return Give("fallback", answer=step.answer, step=number)
        request = varied(facts.request, step.model or failed.started.request.model, None)
        if step.reask and lifted_by(failure) == "change":
            return Send("fallback", request, failed.number, failed, step=number)
        if step.reask or not (barring := bar(unit, request)) or may_resend(barring, mode):
            return Send("fallback", request, failed.number, step=number)
    return None


def _step_again(unit: UnitState, last: Attempt, facts: Facts, mode: Mode) -> Send | None:
    """A step of the fallback chain that got no reply is lifted as any other such halt is."""
    step, request = last.started.step, last.started.request
    if step is None or step >= len(facts.steps) or not (last.verdict and request.model):
        return None
    if (lift := lifted_by(last.verdict)) != "resume" and not may_resend(last, mode):
        return None
    answered = (each for each in reversed(unit.attempts) if each.verdict and lifted_by(each.verdict) == "change")
    about = next(answered, None) if last.started.note else None
    return Send("fallback", request, last.number, about, step=step, lifted_by=lift)


def _conversation(unit: UnitState, request: ev.Fingerprint) -> int | None:
    """The attempt whose good turns this request goes on from, so that none is paid for or acted on twice."""
    for attempt in reversed(unit.attempts[max(unit.floor, unit.done.attempt + 1 if unit.done else 0) :]):
        earlier = attempt.started.request
        if earlier.model and (attempt.origin != "revision" or attempt.started.waives):
            broke_off = attempt.verdict is None or lifted_by(attempt.verdict) != "change"
            same = earlier.asked == request.asked and (earlier.inputs == request.inputs or broke_off)
            return attempt.number if same else None
    return None


def _same_but_model(one: ev.Fingerprint, other: ev.Fingerprint) -> bool:
    return (one.asked, one.inputs, one.limits) == (other.asked, other.inputs, other.limits)


def _is_judged_anew(attempt: Attempt, facts: Facts) -> bool:
    return attempt.judging != facts.judging and _same_but_model(attempt.started.request, facts.request)
