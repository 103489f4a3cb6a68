"""The rules say what a unit does next.

`next_step` is the only place that decides whether a request is sent. Run, resume, fallback, a person's decision and
recovery after a crash all ask it, and so does the advice in `inspect`, which is why advice and behaviour agree. It
looks at the unit's history and at `Facts` about the world, and answers with one move:

    move     what the engine does                      what it can lead to
    ------   ---------------------------------------   --------------------------------------
    Send     asks a model, in a new or paused attempt  a reply, a fault or a pause
    Supply   makes an attempt that asks no model       a reply or a fault
    Apply    judges a reply, writes it, runs verify    done, held, a fault or a cross-check
    Record   records one event                         halted, skipped, or the attempt dropped
    Stay     nothing                                   the unit stays as it is

The engine makes the move and asks again, so a fault is never handled where it happens. It is recorded, and the next
answer says whether a fallback or a halt follows. A crash between two moves therefore needs no code of its own.

The rules are tried in the order of `_RULES`, and the first that applies gives the answer. The order is the policy:

1. What was begun is finished first: an open attempt, then a decision on record. Nothing is paid for twice, so
   a unit whose request is deferred stays as it is, whatever has changed, until the answer is on record.
2. An attempt that a person has just approved comes next. It is the only way past the stop rule.
3. A unit that is skipped, done or held is left alone, unless it is stale and stale units are being redone. Only a
   judging that is owed is always caught up with. That costs no request, except the second answer of a `cross_check`.
   A reply that waits for one is never asked for again, and the stop rule holds for the second request by itself.
4. What needs no model is settled: a skip, a request that cannot be put together, a check. Nothing but a skip is made
   on top of a stale result, so such a unit stays as it is.
5. The request is sent, unless an earlier attempt forbids it. That test, `blocking_attempt`, is the stop rule.
   `sameness.py` says when two requests are the same.
6. A forbidden unit may still move with no repeat of that request: its kept reply is judged under new settings, or
   its fallback chain goes on. Otherwise it is halted.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct, structs

from haltline.briefs.models import StepKeys
from haltline.planner.rules.sameness import Comparison
from haltline.planner.rules.seconds import second_answer
from haltline.protocol import events as ev
from haltline.protocol.faults import Fault, Kind, Lift, lifted_by
from haltline.protocol.manifest import ASKS, JUDGES, RECHECKS, SETS, SHOWS, changed_for, parts_with
from haltline.protocol.reply import confidence
from haltline.protocol.routes import Route
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

# Faults that depend on how a valid reply is judged, and not only on the reply.
_JUDGED: tuple[Kind, ...] = ("verify_failed", "low_confidence", "no_work", "ungrounded", "disputed")
# Faults that say nothing about what the model would have replied.
_UNANSWERED: tuple[Kind, ...] = ("transport_error", "provider_error", "gateway_error", "interrupted", "internal_error")
_REVISIONS: tuple[ev.Origin, ...] = ("revision", "rework")
# A person's result that has failed a new judging is asked for again only after a change to one of these parts.
_ENDS_A_PERSONS_WORD = frozenset({"row", "context", "upstream", "output_schema"})


class Facts(Struct, frozen=True, gc=False):
    """The rules know these things beside the unit's history."""

    today: Comparison
    stale: bool = False
    owed: frozenset[str] = frozenset()  # It is done, but these means of judging it have changed.
    stale_source: str | None = None  # what it would be made from, if that is stale
    skip: ev.Skipped | None = None  # if the unit is not to run
    fault: Fault | None = None  # why the request cannot even be put together
    fallback_when: Sequence[Kind] = ()
    fallback_steps: Sequence[StepKeys] = ()
    escalate: float = 0.0  # a score under this goes to a person, and never to a fallback
    second_model: str | None = None  # of its cross_check
    second_fault: Fault | None = None  # why that model cannot be sent the request

    @property
    def request(self) -> ev.Fingerprint:
        return self.today.request


class Mode(Struct, frozen=True):
    redo_stale: bool = False
    resend: bool = False
    asked_by: tuple[str, Route] | None = None  # goes on record with each resend


class ApprovedAttempt(Struct, frozen=True):
    """A person approves one attempt, by a command or by `rework` in the plan. It is not yet on record."""

    origin: ev.Origin
    approval: ev.Approval | None
    model: str | None = None
    max_tokens: int | None = None
    waives: bool = False  # the model is told of the tool calls that escalated, and finishes without them
    rework: ev.Rework | None = None


class Send(Struct, frozen=True, gc=False):
    origin: ev.Origin
    request: ev.Fingerprint
    continues: int | None = None  # the attempt whose conversation goes on
    about: Attempt | None = None  # the attempt whose reply and fault the model is told of
    approved: ApprovedAttempt | None = None
    fallback_step: int | None = None
    lifted_by: Lift | None = None
    resumes: Attempt | None = None  # a paused attempt, which goes on as itself
    checks: int | None = None  # the attempt for which this is the second answer

    @property
    def goes_on_from(self) -> int | None:
        return self.resumes.number if self.resumes else self.continues

    @property
    def waives(self) -> bool:
        return self.approved is not None and self.approved.waives


class Supply(Struct, frozen=True):
    origin: ev.Origin
    answer: Any = None  # a predefined result
    reply: str | None = None  # the digest of a person's reply
    fault: Fault | None = None
    fallback_step: int | None = None
    checks: int | None = None  # as in Send


class Apply(Struct, frozen=True, gc=False):
    attempt: Attempt
    decision: ev.Decided | None = None
    owed: frozenset[str] = frozenset()  # With any, the unit is done, and its reply is in the files already.


class Record(Struct, frozen=True):
    event: ev.Halted | ev.Skipped | ev.Dropped
    final: bool = True  # False if it only clears the way for another move


class Stay(Struct, frozen=True):
    pass


Step = Send | Supply | Apply | Record | Stay


class _Case(Struct, frozen=True, gc=False):
    history: UnitHistory
    facts: Facts
    mode: Mode
    approved: ApprovedAttempt | None


def next_step(history: UnitHistory, facts: Facts, mode: Mode, approved: ApprovedAttempt | None = None) -> Step:
    case = _Case(history, facts, mode, approved)
    for rule in _RULES:
        if (step := rule(case)) is not None:
            return step
    return _halt_again(case)


def _finish_open_attempt(case: _Case) -> Step | None:
    history, facts = case.history, case.facts
    attempt = history.open_attempt
    if attempt is None:
        return None
    if attempt.is_deferred:
        return Stay()
    if attempt.latest_fault:
        return _after_fault(case, attempt)
    if attempt.is_second:  # Whatever it has brought is on record, and `_finish_cross_check` goes on from there.
        return Record(ev.Dropped(), final=False)
    if attempt.reply:
        return Apply(attempt, history.decision)
    # It was paused. It goes on, unless the brief or a person has since asked for something else.
    request, today = attempt.started.request, facts.request
    if attempt.origin != "plan":
        today = with_overrides(today, request.model, request.max_tokens)
    is_another_approved = case.approved and not (
        case.approved.rework and case.approved.rework == attempt.started.rework
    )
    is_overtaken = is_another_approved or history.decision or facts.skip or facts.fault
    if facts.today.is_same_request(attempt, today) and not is_overtaken:
        return Stay() if facts.stale_source else Send(attempt.origin, request, resumes=attempt)
    return Record(ev.Dropped(), final=False)


def _carry_out_decision(case: _Case) -> Step | None:
    decision = case.history.decision
    if decision is None:
        return None
    if decision.attempt is None:
        return Supply("human", reply=decision.reply)
    return Apply(case.history.attempts[decision.attempt], decision)


def _make_approved_attempt(case: _Case) -> Step | None:
    if case.approved is None:
        return None
    current, rework = case.history.current, case.approved.rework
    kept = case.history.last_valid
    if rework and kept and kept.referred and kept.started.rework == rework:
        return _finish_cross_check(case) or Stay()
    has_answered_round = rework is not None and current is not None and current.started.rework == rework
    if has_answered_round or case.facts.stale_source or (rework and (case.facts.fault or case.facts.skip)):
        return Stay()
    return approved_send(case.history, case.facts, case.approved)


def _leave_skipped(case: _Case) -> Step | None:
    skip = case.history.skip
    if skip and (skip.by_person or case.facts.skip):
        return Stay()
    return None


def _finish_cross_check(case: _Case) -> Step | None:
    history, facts = case.history, case.facts
    first = awaiting_second(history, facts)
    if first is None:
        return None
    assert first.referred
    has_new_judging = changed_for(None, first.referred, facts.request.manifest) & parts_with(JUDGES)
    if has_new_judging or second_answer(history, first, facts.request.manifest):
        return None if history.state in ("done", "held") else _judge_again(history, first)
    if facts.second_fault:
        is_known = history.fault == facts.second_fault
        return Stay() if is_known else Supply("cross_check", fault=facts.second_fault, checks=first.number)
    request = second_request(facts, first)
    blocking = blocking_attempt(history, facts, request, of_seconds=True)
    if blocking is None or _may_resend(blocking, case.mode):
        lift = lifted_by(history.fault) if history.fault else None
        return Send("cross_check", request, lifted_by=lift, checks=first.number)
    assert blocking.latest_fault
    return Stay() if history.state == "halted" else Record(ev.Halted(blocking.number, blocking.latest_fault))


def awaiting_second(history: UnitHistory, facts: Facts) -> Attempt | None:
    """A reply waits for a second answer only while it answers today's question. Its settings may have changed."""
    first = history.last_valid
    if first is None or first.referred is None or facts.skip or facts.fault or facts.stale_source:
        return None
    if facts.stale and history.state in ("done", "held"):
        return None
    return None if changed_for(None, first.referred, facts.request.manifest) & parts_with(ASKS | SHOWS) else first


def second_request(facts: Facts, first: Attempt) -> ev.Fingerprint:
    """No model checks its own answer. If the two models have changed places since, the brief's own is asked."""
    is_its_own = first.started.request.model == facts.second_model
    return with_overrides(facts.request, None if is_its_own else facts.second_model, None)


def _judge_again(history: UnitHistory, attempt: Attempt) -> Apply:
    work = history.standing_work
    return Apply(attempt, owed=parts_with(RECHECKS) if work and work.attempt == attempt.number else frozenset())


def _judge_held_reply_again(case: _Case) -> Step | None:
    history = case.history
    if history.hold == "approval" and history.current and case.facts.today.has_new_judging(history.current):
        return Apply(history.current)
    return None


def _leave_finished(case: _Case) -> Step | None:
    history, facts = case.history, case.facts
    if history.state not in ("done", "held"):
        return None
    if facts.stale and (case.mode.redo_stale or facts.owed):
        return None
    if facts.owed and history.current:
        return Apply(history.current, owed=facts.owed)
    return Stay()


def _skip(case: _Case) -> Step | None:
    if case.facts.skip:
        return Record(case.facts.skip)
    return None


def _wait_for_renewal(case: _Case) -> Step | None:
    return Stay() if case.facts.stale_source else None


def _report_bad_input(case: _Case) -> Step | None:
    if case.facts.fault is None:
        return None
    if case.history.fault == case.facts.fault:
        return Stay()
    return Supply("plan", fault=case.facts.fault)


def _run_check(case: _Case) -> Step | None:
    """A check costs nothing, and may read any file, so a halt never keeps it from running again."""
    if case.facts.request.model is None:
        return Supply("plan")
    return None


def _keep_to_judged_work(case: _Case) -> Step | None:
    """Done work that has failed a new judging is not sent again for what it changed itself, only for a later change.

    Nor is an answer that is disputed, even if a fallback or a revision gave it and the brief's own request is free.
    """
    history, today = case.history, case.facts.request
    attempt, work = history.current, history.standing_work
    if not (history.fault and attempt):
        return None
    was_done = work is not None and work.attempt == attempt.number
    if not was_done and history.fault.kind != "disputed":
        return None
    planned = [each.started.request for each in history.live_attempts if each.origin == "plan" and each.requests]
    has_new_model = any((each.model, each.max_tokens) != (today.model, today.max_tokens) for each in planned[-1:])
    parts = changed_for(history.fault, attempt.basis, today.manifest)
    if was_done and history.was_done_on_a_persons_word and "output_schema" in today.manifest:
        if parts & _ENDS_A_PERSONS_WORD:
            return None
    elif has_new_model or parts & parts_with(ASKS | SETS | SHOWS):
        return None
    return _judge_again(history, attempt) if parts & parts_with(JUDGES) else Stay()


def _send_unless_forbidden(case: _Case) -> Step | None:
    history, request = case.history, case.facts.request
    if _is_forbidden(case, request):
        return None
    lift = lifted_by(history.fault) if history.fault else None
    return Send("plan", request, _conversation_to_continue(history, case.facts), lifted_by=lift)


def _judge_failed_reply_again(case: _Case) -> Step | None:
    kept = case.history.last_valid
    if kept and kept.latest_fault and kept.latest_fault.kind in _JUDGED and case.facts.today.has_new_judging(kept):
        return Apply(kept)
    return None


def _stay_halted_or_fall_back(case: _Case) -> Step | None:
    """A fallback chain may have been added since the halt, or may have broken off at a step that got no reply."""
    if case.history.state != "halted":
        return None
    last = case.history.latest
    if not case.facts.today.is_same_question(last):
        return Stay()
    return _same_fallback_step(case, last) or _next_fallback_step(case, last) or Stay()


def _halt_again(case: _Case) -> Step:
    """The unit is back at a request that it once halted on, as when an edit is reverted."""
    blocking = blocking_attempt(case.history, case.facts, case.facts.request)
    assert blocking and blocking.latest_fault
    return Record(ev.Halted(blocking.number, blocking.latest_fault))


_RULES: tuple[Callable[[_Case], Step | None], ...] = (
    _finish_open_attempt,
    _carry_out_decision,
    _make_approved_attempt,
    _leave_skipped,
    _finish_cross_check,
    _judge_held_reply_again,
    _leave_finished,
    _skip,
    _wait_for_renewal,
    _report_bad_input,
    _run_check,
    _keep_to_judged_work,
    _send_unless_forbidden,
    _judge_failed_reply_again,
    _stay_halted_or_fall_back,
)


def blocking_attempt(
    history: UnitHistory, facts: Facts, request: ev.Fingerprint, *, of_seconds: bool = False
) -> Attempt | None:
    """The stop rule looks for an earlier attempt that forbids this request.

    A fault that is lifted by change forbids that very request for good. One that is lifted by resend forbids the
    brief whatever its files are, until a later attempt at that brief has ended otherwise.
    """
    latest = None
    for attempt in history.live_attempts:
        was_told_more = attempt.started.note is not None
        if was_told_more or attempt.is_second != of_seconds:
            continue
        if not facts.today.is_same_brief(attempt, request):
            if latest and attempt.started.request == latest.started.request:  # a resend, whose own halt is now lifted
                latest = None
            continue
        if attempt.lifted_by == "change" and not facts.today.differs(attempt, SHOWS):
            return attempt
        latest = attempt
    if latest and latest.lifted_by == "resend":
        return latest
    return None


def approved_send(history: UnitHistory, facts: Facts, approved: ApprovedAttempt) -> Send:
    if approved.origin == "experiment" and (first := awaiting_second(history, facts)):  # It is the second that failed.
        request = with_overrides(second_request(facts, first), approved.model, approved.max_tokens)
        return Send("cross_check", request, approved=approved, checks=first.number)
    request = with_overrides(facts.request, approved.model, approved.max_tokens)
    if approved.origin not in _REVISIONS:
        return Send(approved.origin, request, _conversation_to_continue(history, facts), approved=approved)
    revised = history.current if approved.waives else to_revise(history)
    assert revised
    earlier = revised.started.request
    if facts.today.is_same_question(revised):  # what an experiment or a fallback changed got this far, so it stays
        request = with_overrides(request, earlier.model, earlier.max_tokens)
    may_go_on = not facts.today.differs(revised, ASKS) and revised.number not in facts.today.outdated
    continues = revised.number if may_go_on else None
    if _is_between_agents(revised, facts):
        continues = _furthest_from(history, revised).number
    about = None if approved.waives else revised
    return Send(approved.origin, request, continues, about, approved)


def to_revise(history: UnitHistory) -> Attempt | None:
    """A coding agent's attempt may have broken off or been paused, and still have left work to revise."""
    current = history.current
    if history.state == "halted" and current and current.started.agent and (current.worked or current.turns):
        return current
    if history.fault and history.fault.cause == "looping":  # there is no reply, but a note may end the loop
        return current
    if history.state == "pending" and history.live_attempts and history.attempts[-1].started.agent:
        return history.attempts[-1]
    return history.last_valid


def _is_between_agents(earlier: Attempt, facts: Facts) -> bool:
    """One coding agent goes on from another's work whatever has become of the brief."""
    return earlier.started.agent is not None and "agent" in facts.request.manifest


def _furthest_from(history: UnitHistory, attempt: Attempt) -> Attempt:
    """A later attempt may have gone on from this one, broken off, and left the unit as it was."""
    last = history.attempts[-1]
    goes_on = any(each is attempt for each in history.lineage(last.number))
    return last if goes_on and not (last.reply or history.withdrawn) else attempt


def with_overrides(request: ev.Fingerprint, model: str | None, max_tokens: int | None) -> ev.Fingerprint:
    return structs.replace(request, model=model or request.model, max_tokens=max_tokens or request.max_tokens)


def was_tried(history: UnitHistory, facts: Facts, request: ev.Fingerprint) -> bool:
    for attempt in history.live_attempts:
        had_reply = attempt.reply or (attempt.latest_fault and attempt.latest_fault.category == "logical")
        is_experiment = attempt.origin == "experiment" or (attempt.is_second and attempt.started.approval)
        if had_reply and is_experiment and facts.today.is_same_request(attempt, request):
            return True
    return False


def _is_forbidden(case: _Case, request: ev.Fingerprint) -> bool:
    blocking = blocking_attempt(case.history, case.facts, request)
    return blocking is not None and not _may_resend(blocking, case.mode)


def _may_resend(attempt: Attempt, mode: Mode) -> bool:
    return mode.resend and attempt.lifted_by == "resend"


def is_a_resend(history: UnitHistory, step: Send) -> bool:
    """A rework that broke off has left its unit as it was, so there is no halt to tell by."""
    if step.origin == "rework":
        return bool(history.attempts) and history.attempts[-1].lifted_by == "resend"
    return step.lifted_by == "resend"


def ending_after(history: UnitHistory, failed: Attempt) -> ev.Halted | ev.Dropped:
    """A failed attempt ends so if no fallback follows. Recovery asks this too, so every halt begins here."""
    assert failed.latest_fault
    if _leaves_unit_as_it_was(history, failed, failed.latest_fault):
        return ev.Dropped()
    return ev.Halted(failed.number, failed.latest_fault)


def _after_fault(case: _Case, attempt: Attempt) -> Step:
    final = case.approved is None  # otherwise a crash left this attempt open, and the approved one is still to come
    return _next_fallback_step(case, attempt) or Record(ending_after(case.history, attempt), final)


def _leaves_unit_as_it_was(history: UnitHistory, failed: Attempt, failure: Fault) -> bool:
    if failed.origin == "trial":
        return True
    if failure.kind == "disputed":  # Only a halt puts both answers before a person.
        return False
    if failed.origin in (*_REVISIONS, "human") and history.state in ("done", "held") and history.current is not failed:
        return True  # the earlier work still stands
    # An approved attempt that got no reply says nothing about the halt that it was meant to test.
    return failed.started.approval is not None and failure.kind in _UNANSWERED and history.state == "halted"


def _next_fallback_step(case: _Case, failed: Attempt) -> Send | Supply | None:
    facts = case.facts
    if not _may_fall_back(failed, facts):
        return None
    first = 0 if failed.started.step is None else failed.started.step + 1
    for number in range(first, len(facts.fallback_steps)):
        step = facts.fallback_steps[number]
        if step.answer is not None:
            return Supply("fallback", answer=step.answer, fallback_step=number)
        only_raises_limit = not (step.model or step.reask)
        if only_raises_limit and not (failed.latest_fault and failed.latest_fault.cause == "truncated"):
            continue  # after any other fault it would be a re-ask under another name
        earlier = failed.started.request
        kept_limit = None if failed.started.step is None else earlier.max_tokens
        request = with_overrides(facts.request, step.model or earlier.model, step.max_tokens or kept_limit)
        if step.reask:
            about = failed if failed.lifted_by == "change" else None
            return Send("fallback", request, failed.number, about, fallback_step=number)
        if not _is_forbidden(case, request):
            return Send("fallback", request, failed.number, fallback_step=number)
    return None


def _may_fall_back(failed: Attempt, facts: Facts) -> bool:
    failure = failed.latest_fault
    if failure is None or failure.kind not in facts.fallback_when or facts.stale_source:
        return False
    if failed.origin not in ("plan", "fallback") or failed.decided:  # a person asked for one attempt, and no more
        return False
    if failed.passed:  # Judging again costs no request.
        return False
    if failure.kind == "low_confidence" and failed.judged:
        return confidence.score(failed.judged.signs) >= facts.escalate
    return True


def _same_fallback_step(case: _Case, last: Attempt) -> Send | None:
    """A step of the fallback chain that got no reply is lifted as any other such halt is."""
    number, earlier = last.started.step, last.started.request
    if number is None or number >= len(case.facts.fallback_steps) or earlier.model is None:
        return None
    if last.lifted_by != "resume" and not _may_resend(last, case.mode):
        return None
    about = None
    if last.started.note:  # it was a re-ask, so the model is told again of the reply that failed
        about = next((each for each in reversed(case.history.attempts) if each.lifted_by == "change"), None)
    request = with_overrides(case.facts.request, earlier.model, earlier.max_tokens)
    return Send("fallback", request, last.number, about, fallback_step=number, lifted_by=last.lifted_by)


def _conversation_to_continue(history: UnitHistory, facts: Facts) -> int | None:
    """A request goes on from an earlier attempt's good turns, so that none is paid for or acted on twice."""
    first = history.first_live_attempt
    if history.done:
        first = max(first, history.done.attempt + 1)
    for attempt in reversed(history.attempts[first:]):
        earlier = attempt.started.request
        # A revision's turns answer what it was told, but a coding agent's change stands by itself.
        is_side_branch = attempt.origin in _REVISIONS and not (attempt.started.waives or attempt.started.agent)
        if earlier.model is None or is_side_branch or attempt.is_second:
            continue
        if _is_between_agents(attempt, facts):
            return attempt.number
        # New files call for a new conversation, unless the old one only broke off.
        inputs_still_do = not facts.today.differs(attempt, SHOWS) or attempt.lifted_by != "change"
        if not facts.today.differs(attempt, ASKS) and inputs_still_do:
            return attempt.number
        return None
    return None
