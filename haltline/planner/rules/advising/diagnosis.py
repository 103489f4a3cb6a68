from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from msgspec import structs

from haltline.planner.rules.advising.remedies import finer_cause
from haltline.planner.rules.rework import Loop
from haltline.protocol import events as ev
from haltline.protocol.events import Blamed, Finding
from haltline.protocol.faults import Fault, named
from haltline.protocol.wording import many, some
from haltline.runs.attempt import Attempt

T = TypeVar("T")

EXPLANATIONS = {
    "empty": "The model ended its turn with no text.",
    "prose": "The model wrote prose in place of the JSON, or around it. A worked example often cures that.",
    "fenced": "The model put a code fence around its reply. With unwrap: [fence] in the brief, one is taken off.",
    "thinking": "The reply starts with the model's reasoning. With unwrap: [think] in the brief, that is taken off.",
    "unfinished": "The JSON stops early, though the provider reported no cut. The server may have a limit of its own.",
    "arguments": "The arguments of a tool call are not JSON, so nothing was called.",
    "provider_reported": "The provider says that the model's output was malformed.",
    "old_missing": "The model misquoted the text that it wanted to replace.",
    "old_ambiguous": "The text that the model wanted to replace is in the file more than once.",
    "masked": "A secret in this file was masked for the model, which copied the mask. Move the secret out of the file.",
    "changed_meanwhile": "Someone changed the file while the model worked, and their edit was kept.",
    "changed_after_crash": "Someone changed the file after haltline died. It may still hold the unverified change.",
    "input_dropped": "The server seems to have dropped part of the prompt, as Ollama does if its context is small.",
    "placeholder": "The model left a placeholder where code was, which would have deleted that code.",
    "refusal": "The model declined the task.",
    "content_filter": "The provider's content filter stopped the request or its reply.",
    "key": "The provider did not accept the key.",
    "key_command": "The provider's key_command gave no key, so the request could not be sent. Try the command by hand.",
    "aws_profile": "The AWS profile gave no credentials, so the request could not be sent.",
    "proxy": "The proxy did not let the request through, so the provider never saw it.",
    "provider_error/permission": "The provider knows the key, but does not let it use this model or this address.",
    "bad_request": "The provider refused the request as it stands, and would refuse it again. Its reason is above.",
    "quota": "The account's quota or credit is spent, so waiting a moment will not help.",
    "not_found": "The provider does not know the model's name, or base_url is wrong.",
    "redirect": "The address redirects, and following it would repeat the request. Put the final address in base_url.",
    "unreachable": "Nothing answered at the provider's address. Is its server running?",
    "deadline": "The reply was still arriving at the brief's timeout, and another try would take as long.",
    "not_a_reply": "Something other than the model's API answered, such as a proxy or a sign-in page.",
    "asked_again": "The agent could not use a reply that looked whole. A gateway may have left parts of it out.",
    "finish_reason": "The provider did not say that the reply was whole, so it cannot be trusted.",
    "server_start": "The MCP server did not start. Try its command by hand.",
    "provider_error/too_large": "The request is too long for the model, and would be as long if it were sent again.",
    "tool_call": "The model called a tool, though the brief gives it none.",
    "verify_failed/timeout": "verify ran out of time. The work may hang, or the machine may have been busy.",
    "verify_failed/rule": "The result fails a rule in require. Either may be wrong, or the source itself may be.",
    "stray": "That is still as verify left it. If verify should write there, have git ignore the file, or allow it.",
    "ignored": "No commit would hold such a file. If it is source, mend .gitignore. If not, have it removed.",
    "rate_limit": "The provider's rate limit held for as long as haltline would wait.",
    "invalid_json": "The reply is not one whole JSON value.",
    "invalid_schema": "The reply is JSON, but it does not fit the schema at the place named above.",
    "validator": "The Pydantic class refused the result. If the class is wrong, mend it and accept the kept reply.",
    "no_class": "No validator has seen the reply. Accept it from the program that has the class, and they will run.",
    "refused": "The model declined the task.",
    "blocked": "The model says that it cannot do the task as briefed.",
    "out_of_scope": "The reply touches a path that the brief does not allow.",
    "bad_edit": "The reply's changes do not fit the files.",
    "bad_input": "The request could not be put together, so nothing was sent.",
    "no_work": "The reply changes nothing. If that can be right, set allow_no_change: true in the brief.",
    "verify_failed": "The work did not pass verify.",
    "rejected": "The reviewer rejected the work.",
    "low_confidence": "The reply is valid, but shows signs of not being real work.",
    "ungrounded": "The model reworded this text or made it up, or it read it in a picture, which is not searched.",
    "value_not_in_source": "The model misread this value or worked it out, or it read it in a picture.",
    "no_quote": "A quote is a number, or a text that is not empty. If there may be none, let the schema allow null.",
    "disputed": (
        "Each model answered by itself, and at least one is wrong, unless the field can be put in two ways. "
        "Leave such a field out of the fields of cross_check."
    ),
    "turn_limit": "The model did not finish within max_turns. Raising it goes on with the same conversation.",
    "turn_limit/looping": "The model went round in a loop, and each further turn would have been billed.",
    "gateway_error": "A gateway failed between here and the model, which may have run and been billed.",
    "tool_error": "A tool failed in a way that the model cannot mend. The calls that succeeded are kept.",
    "agent_failed": "The coding agent itself failed. The end of its output is above, and its change so far is kept.",
    "interrupted": "The outcome of what was in flight is not known, so it is not sent again unasked.",
    "internal_error": "Something happened that haltline does not know. Please report it, with the message above.",
    "transport_error": "The provider could not be reached, or was overloaded, on every try.",
    "provider_error": "The provider turned the request down.",
}
_OF_AGENTS = {
    "not_allowed": "The agent changed files that the brief does not allow, so none of its change has landed.",
    "no_change": (
        "The agent ended with nothing changed. If its last words ask something, answer with a note. "
        "If no change can be right, set allow_no_change: true in the brief."
    ),
    "turn_limit/looping": "The agent went round in a loop, and each further turn would have been billed.",
    "turn_limit": "The agent did not finish within max_turns. Raising it goes on from the change so far.",
}


def by_fault(table: Mapping[str, T], failure: Fault) -> T | None:
    """An entry for the kind and the cause together wins over one for the cause, and that over one for the kind."""
    keys = (f"{failure.kind}/{failure.cause}", failure.cause, failure.kind)
    return next((table[key] for key in keys if key in table), None)


def was_cut_short_of_limit(attempt: Attempt) -> bool:
    answer = attempt.last_received
    made = answer.usage.output_tokens if answer and answer.usage else None
    return made is not None and made < (attempt.started.request.max_tokens or 0) * 0.9


def diagnosis(failure: Fault, attempt: Attempt) -> str:
    said = [_explanation(failure, attempt), *_kept_from_verify(failure, attempt), *withheld_from(failure, attempt)]
    if attempt.is_second:
        said.insert(0, "It is the cross-check that failed. The first answer is kept, and is not asked for again.")
    return " ".join(said)


def _kept_from_verify(failure: Fault, attempt: Attempt) -> Iterator[str]:
    """The agent's own test runs may have passed with these files."""
    if attempt.discarded and failure.kind in ("verify_failed", "no_work"):
        when = " before verify" if attempt.verifies else ""
        yield f"Dropped from the agent's copy{when}, as ignored by git: {some(attempt.discarded, 8)}."
    if attempt.dropped and failure.kind in ("verify_failed", "no_work"):
        yield f"Left out by --drop: {some(attempt.dropped, 8)}."


def withheld_from(failure: Fault, attempt: Attempt) -> tuple[str, ...]:
    if failure.kind == "verify_failed":
        return attempt.verifies[-1].withheld if attempt.verifies and failure.cause != "rule" else ()
    return attempt.withheld if failure.kind in ("agent_failed", "blocked", "no_work") else ()


def _explanation(failure: Fault, attempt: Attempt) -> str:
    if attempt.started.agent and (of_agent := by_fault(_OF_AGENTS, failure)):
        return of_agent
    if failure.cause == "truncated" and attempt.last_received:
        return _why_cut(attempt, attempt.last_received)
    said = by_fault(EXPLANATIONS, structs.replace(failure, cause=finer_cause(failure))) or ""
    if attempt.verifies and attempt.judged and attempt.judged.changes and not attempt.passed:
        said += " The unit's own changes were not kept." if failure.cause == "stray" else " Its changes were not kept."
    return said


_NOBODY_FOUND: dict[Finding, str] = {
    "cannot_start": "The check cannot even start, so no rework begins. Mend its command, or install what it runs.",
    "flaky": "The check passed when it ran again on the same work, so it is flaky, and no rework begins.",
    "fails_without": "The check fails without the units' changes too, so rework is for all of them.",
    "no_copy": "The check has no private copy in which to leave changes out, so rework is for all of its units.",
    "too_many_runs": "Bisecting reached its limit of runs, so rework is for all of the check's units.",
}


def who_broke_it(blame: Blamed) -> str:
    if not blame.guilty:
        return _NOBODY_FOUND[blame.finding]
    alone = [each.unit for each in blame.guilty if not each.partners]
    groups = dict.fromkeys(tuple(sorted((each.unit, *each.partners))) for each in blame.guilty if each.partners)
    ways = [f"with the change of {'each of ' * (len(alone) > 1)}{some(alone, 10)}"] if alone else []
    ways += [f"with the changes of {' and '.join(group)} together" for group in groups]
    found = f"Bisecting found in {many(blame.runs, 'run')} that the check passes without the units' changes"
    return f"{found}, and fails {', and '.join(ways)}."


def why_rework_ended(loop: Loop, last_words: Callable[[Attempt], str]) -> str | None:
    """`last_words` gives the end of a failed attempt's evidence, redacted."""
    for unit_id, attempt in loop.failed.items():
        assert attempt.latest_fault
        how = "stopped" if loop.authors else "ended"
        said = f"Rework {how} in round {loop.round.round}, when the reply for {unit_id} failed with "
        said += f"{named(attempt.latest_fault)}: {attempt.latest_fault.message}. That unit keeps its earlier work."
        evidence = last_words(attempt)
        return f"{said} The evidence ends: {evidence}" if evidence else said
    if loop.changed_nothing:
        return f"Rework ended in round {loop.round.round}, which changed nothing."
    if loop.is_used_up:
        return f"Rework has used its {many(loop.round.round, 'round')}."
    return None


def _why_cut(attempt: Attempt, answer: ev.Received) -> str:
    made = answer.usage.output_tokens if answer.usage else None
    reasoning = answer.usage.reasoning_tokens if answer.usage else None
    if reasoning and made and reasoning * 2 > made:
        return f"Thinking used the limit up: {reasoning:,} of the {made:,} output tokens were reasoning."
    if answer.thought and not answer.sample:
        return "Thinking used the limit up before the model wrote any reply."
    if was_cut_short_of_limit(attempt):
        return f"The reply was cut at {made:,} tokens, short of max_tokens, so the model's context window may be full."
    return (
        "The reply was cut at max_tokens. The evidence does not say whether the task is too large or the limit too low."
    )
