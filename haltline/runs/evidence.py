from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from haltline.protocol import events as ev
from haltline.protocol import redact, results
from haltline.protocol.limits import SAMPLE_CHARS
from haltline.protocol.reply import confidence
from haltline.protocol.secrets import map_texts
from haltline.protocol.wording import some
from haltline.runs import upgrade
from haltline.runs.attempt import Attempt, SentRequest
from haltline.runs.contents import Contents
from haltline.runs.conversation import calls_of
from haltline.runs.history import UnitHistory
from haltline.runs.spending import Spent

_HOLDS: dict[ev.Hold, str] = {
    "approval": "its reply waits for approval",
    "undone": "its change was undone",
    "put_back": "its files were put back as they were",
}
_VERIFY_CHARS = 8000


def why_held(history: UnitHistory) -> str:
    assert history.hold and history.current
    if tests := history.current.held_for:
        return f"it passes only by changing its tests: {some(tests, 3)}"
    if rule := history.current.held_by:
        return f"{_HOLDS[history.hold]}, because {rule}"
    return _HOLDS[history.hold]


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def spend(attempts: Iterable[Attempt]) -> results.Spend:
    spent = Spent()
    for attempt in attempts:
        for request in attempt.requests:
            spent.add(request)
    return spent.total


def unit_view(
    unit_id: str, history: UnitHistory, contents: Contents, *, stale: str | None, running: bool
) -> results.Unit:
    """`stale` says why it is stale. `running` is whether some process is running its plan."""
    if history.is_deferred:  # whatever it was before, nothing can be decided about it until its answer has come
        return results.Unit(unit_id, "running", reason="it waits in a batch")
    state: results.UnitState = history.state
    if running and history.open_attempt and not history.open_attempt.paused:
        state = "running"
    reason = stale
    if history.hold:
        reason = why_held(history)
    elif history.skip:
        reason = history.skip.reason
    current, failed = history.current, _failed_calls(history)
    if history.state != "done" or not (history.done and current and current.reply):
        return results.Unit(unit_id, state, bool(stale), fault=history.fault, reason=reason, failed_calls=len(failed))
    reply = contents.sealed_reply(current.reply)
    gaps = [f"{call.tool} {contents.sealed_text(call.arguments)}" for call in failed if call.escalated]
    return results.Unit(
        unit_id,
        state,
        bool(stale),
        via=upgrade.via(history.done, current),
        used_fallback=current.origin == "fallback",
        result=reply.result,
        summary=reply.summary,
        reason=reason,
        failed_calls=len(failed),
        gaps=tuple(redact.line(gap, contents.secrets, 200) for gap in gaps),
    )


def attempt_view(
    history: UnitHistory, attempt: Attempt, contents: Contents, batch_name: Callable[[str], str]
) -> results.Attempt:
    started, last = attempt.started, attempt.last_received
    verifies = [
        results.VerifyEvidence(each.command, each.exit_code, _output(contents, each.output, _VERIFY_CHARS))
        for each in attempt.verifies
    ]
    signs = attempt.judged.signs if attempt.judged else ()
    sample = last.sample if last else None
    if attempt.reply and attempt.was_worked_on:
        sample = _sample(contents, attempt.reply)
    is_at_work = started.agent and attempt is history.open_attempt and not attempt.latest_fault
    under_way = attempt.commands_under_way if is_at_work else []
    calls = [
        _call_view(call, tries, contents, is_under_way=any(call is each for each in under_way))
        for call, tries in calls_of(history.lineage(attempt.number))
    ]
    return results.Attempt(
        origin=attempt.origin,
        model=started.request.model,
        max_tokens=started.request.max_tokens,
        at=moment(attempt.at),
        fault=attempt.first_fault,
        confidence=confidence.score(signs) if attempt.judged and attempt.requests else None,
        signs=[confidence.Sign(sign.name, sign.points, redact.line(sign.detail, contents.secrets)) for sign in signs],
        finish_reason=last.finish_reason if last else None,
        usage=attempt.usage,
        cost_usd=spend([attempt]).cost_usd,
        sample=sample,
        sample_mark=last.mark if last else None,
        prompt=_sample(contents, started.prompt[-1]) if started.prompt else None,
        requests=[_request_view(request, batch_name) for request in attempt.requests],
        tool_calls=calls,
        verify=verifies[-1] if verifies else None,
        earlier_verifies=verifies[:-1],
        approval=started.approval,
        traceback=attempt.trace,
        agent=_agent_view(attempt, contents),
        nearest=_nearest_view(attempt, contents),
    )


def _nearest_view(attempt: Attempt, contents: Contents) -> ev.Quote | None:
    """The words around it are left out, since an identifier that is cut in two would escape redaction."""
    passage, failure = attempt.judged and attempt.judged.nearest, attempt.latest_fault
    if not (passage and failure and failure.kind == "ungrounded"):
        return None
    source, text = (redact.line(each, contents.secrets) for each in (passage.source, passage.text))
    return ev.Quote(passage.pointer, source, text, page=passage.page, line=passage.line)


def _agent_view(attempt: Attempt, contents: Contents) -> results.AgentEvidence | None:
    if not attempt.started.agent:
        return None
    output = contents.sealed_text(attempt.output) if attempt.output else None
    changed = [change.path for change in attempt.worked]
    summary = contents.sealed_reply(attempt.reply).summary if attempt.reply else None
    last_words = redact.output(summary, contents.secrets, SAMPLE_CHARS) if summary else None
    return results.AgentEvidence(attempt.started.agent, attempt.turns, changed, output, last_words)


def _failed_calls(history: UnitHistory) -> list[ev.Called]:
    current = history.current
    if current is None or (not current.calls and current.started.continues is None):
        return []
    return [call for call, _ in calls_of(history.conversation) if isinstance(call, ev.Called) and not call.ok]


def _sample(contents: Contents, name: str) -> str:
    return redact.sample(contents.sealed_text(name), contents.secrets)[0]


def _output(contents: Contents, name: str, size: int = SAMPLE_CHARS) -> str:
    return redact.output(contents.sealed_text(name), contents.secrets, size)


def _call_view(
    call: ev.Calling | ev.Called, tries: int, contents: Contents, *, is_under_way: bool
) -> results.CallEvidence:
    arguments = map_texts(contents.sealed_value(call.arguments), lambda text: redact.line(text, contents.secrets))
    if is_under_way:
        return results.CallEvidence(call.tool, arguments, False, tries, "under_way", "")
    if isinstance(call, ev.Calling):
        return results.CallEvidence(call.tool, arguments, False, tries, "no_answer", "no outcome was recorded")
    output = _sample(contents, call.output) if call.ok else _output(contents, call.output)
    return results.CallEvidence(call.tool, arguments, call.ok, tries, call.category, output)


def _request_view(request: SentRequest, batch_name: Callable[[str], str]) -> results.RequestEvidence:
    answer = request.received or ev.Received()
    seconds = None if request.ended is None else round(request.ended - request.at, 3)
    batch = batch_name(request.sent.batch) if request.sent.batch else None
    return results.RequestEvidence(
        answer.status, answer.request_id, moment(request.at), seconds, request.billed, answer.usage, answer.fault, batch
    )
