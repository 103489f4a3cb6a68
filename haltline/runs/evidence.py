"""What the ledger holds about a unit, sanitized for showing."""

from collections.abc import Iterable
from datetime import UTC, datetime

from haltline.protocol import events as ev
from haltline.protocol import redact, results
from haltline.protocol.limits import SAMPLE_CHARS
from haltline.protocol.messages import total_usage
from haltline.protocol.reply import confidence
from haltline.protocol.secrets import map_texts
from haltline.runs.attempt import Attempt, Try
from haltline.runs.contents import Contents
from haltline.runs.conversation import calls_of
from haltline.runs.state import UnitState

HOLDS: dict[ev.Hold, str] = {
    "approval": "its reply waits for approval",
    "undone": "its change was undone",
    "put_back": "its files were put back as they were",
}


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def spend(tries: Iterable[Try]) -> results.Spend:
    """The cost is known only if every request that reported its tokens had a price."""
    tries = list(tries)
    usage = total_usage(each.usage for each in tries)
    whole = [each for each in tries if (used := each.usage) and None not in (used.input_tokens, used.output_tokens)]
    costs = [each.received.usd for each in whole if each.received and each.received.usd is not None]
    cost = round(sum(costs), 10) if costs and len(costs) == len(whole) else None
    unreported = sum(each.billed for each in tries) - sum(each.billed for each in whole)
    counts = {name: getattr(usage, name) for name in usage.__struct_fields__} if usage else {}
    return results.Spend(len(tries), **counts, cost_usd=cost, unreported=unreported)


def unit_view(name: str, unit: UnitState, contents: Contents, *, stale: str | None, running: bool) -> results.Unit:
    state: results.UnitState = "running" if running and unit.open and not unit.open.paused else unit.state
    reason = HOLDS[unit.hold] if unit.hold else unit.skip.reason if unit.skip else stale
    failed = []
    if unit.focus and (unit.focus.calls or unit.focus.started.continues is not None):
        failed = [call for call, _ in calls_of(unit.conversation) if isinstance(call, ev.Called) and not call.ok]
    if unit.state != "done" or not (unit.done and unit.focus and unit.focus.reply):
        return results.Unit(name, state, bool(stale), fault=unit.fault, reason=reason, failed_calls=len(failed))
    reply = contents.shown_reply(unit.focus.reply)
    gaps = [f"{call.tool} {contents.shown(call.arguments)}" for call in failed if call.escalated]
    return results.Unit(
        name,
        state,
        bool(stale),
        unit.done.via,
        unit.focus.origin == "fallback",
        reply.result,
        summary=reply.summary,
        reason=reason,
        failed_calls=len(failed),
        gaps=tuple(redact.line(gap, contents.secrets, 200) for gap in gaps),
    )


def attempt_view(unit: UnitState, attempt: Attempt, contents: Contents) -> results.Attempt:
    started, last, secrets = attempt.started, attempt.last, contents.secrets

    def sampled(name: str, size: int = SAMPLE_CHARS) -> str:
        return redact.sample(contents.shown(name), secrets, size=size)[0]

    def called(call: ev.Calling | ev.Called, tries: int) -> results.CallEvidence:
        arguments = map_texts(contents.shown_value(call.arguments), lambda text: redact.line(text, secrets))
        if isinstance(call, ev.Calling):
            return results.CallEvidence(call.tool, arguments, False, tries, "no_answer", "no outcome was recorded")
        return results.CallEvidence(call.tool, arguments, call.ok, tries, call.category, sampled(call.output))

    verifies = [results.VerifyEvidence(v.command, v.exit_code, sampled(v.output, 8000)) for v in attempt.verifies]
    signs = attempt.judged.signs if attempt.judged else ()
    return results.Attempt(
        origin=started.origin,
        model=started.request.model,
        max_tokens=started.request.max_tokens,
        at=moment(attempt.at),
        fault=attempt.fault,
        confidence=confidence.score(signs) if attempt.judged and attempt.tries else None,
        signs=[confidence.Sign(sign.name, sign.points, redact.line(sign.detail, secrets)) for sign in signs],
        finish_reason=last.finish_reason if last else None,
        usage=attempt.usage,
        cost_usd=spend(attempt.tries).cost_usd,
        sample=sampled(attempt.reply) if attempt.reply and attempt.tries else last.sample if last else None,
        sample_mark=last.mark if last else None,
        prompt=sampled(started.prompt[-1]) if started.prompt else None,
        requests=[_request(each) for each in attempt.tries],
        tool_calls=[called(*each) for each in calls_of(unit.lineage(attempt.number))],
        verify=verifies[-1] if verifies else None,
        earlier_verifies=verifies[:-1],
        approval=started.approval,
    )


def _request(each: Try) -> results.RequestEvidence:
    got = each.received or ev.Received()
    seconds = None if each.ended is None else round(each.ended - each.at, 3)
    return results.RequestEvidence(
        got.status, got.request_id, moment(each.at), seconds, each.billed, got.usage, got.fault
    )
