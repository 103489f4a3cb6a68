"""From evidence to a likely cause and the next commands. The rules say whether a command would do anything."""

import shlex

from haltline.planner import rules
from haltline.planner.rules import Apply, Facts, Give, Mode, Send
from haltline.protocol.faults import Fault, lifted_by
from haltline.protocol.results import Advice
from haltline.runs.attempt import Attempt
from haltline.runs.state import UnitState

_WHY = {
    "empty": "The model ended its turn with no text.",
    "prose": "The model wrote prose in place of the JSON, or around it. A worked example often cures that.",
    "fenced": "The model put a code fence around its reply. With unwrap: [fence] in the brief, one is taken off.",
    "thinking": "The reply starts with the model's reasoning. With unwrap: [think] in the brief, that is taken off.",
    "unfinished": "The JSON stops early, though the provider reported no cut. The server may have a limit of its own.",
    "arguments": "The arguments of a tool call are not JSON, so nothing was called.",
    "provider_reported": "The provider says that the model's output was malformed.",
    "old_missing": "The model misquoted the text that it wanted to replace.",
    "old_ambiguous": "The text that the model wanted to replace is in the file more than once.",
    "changed_meanwhile": "Someone changed the file while the model worked, and their edit was kept.",
    "changed_after_crash": "Someone changed the file after haltline died. It may still hold the unverified change.",
    "input_dropped": "The server seems to have dropped part of the prompt, as Ollama does if its context is small.",
    "placeholder": "The model left a placeholder where code was, which would have deleted that code.",
    "refusal": "The model declined the task.",
    "content_filter": "The provider's content filter stopped the request or its reply.",
    "key": "The provider did not accept the key.",
    "quota": "The account's quota or credit is spent, so waiting a moment will not help.",
    "not_found": "The provider does not know the model's name, or base_url is wrong.",
    "redirect": "The address redirects, and following it would repeat the request. Put the final address in base_url.",
    "unreachable": "Nothing answered at the provider's address. Is its server running?",
    "deadline": "The reply was still arriving at the brief's timeout, and another try would take as long.",
    "not_a_reply": "Something other than the model's API answered, such as a proxy or a sign-in page.",
    "finish_reason": "The provider did not say that the reply was whole, so it cannot be trusted.",
    "server_start": "The MCP server did not start. Try its command by hand.",
    "invalid_json": "The reply is not one whole JSON value.",
    "invalid_schema": "The reply is JSON, but it does not fit the schema at the place named above.",
    "refused": "The model declined the task.",
    "blocked": "The model says that it cannot do the task as briefed.",
    "out_of_scope": "The reply touches a path that the brief does not allow.",
    "bad_edit": "The reply's changes do not fit the files.",
    "bad_input": "The request could not be put together, so nothing was sent.",
    "no_work": "The reply changes nothing. If that can be right, set allow_no_change: true in the brief.",
    "verify_failed": "The work did not pass verify.",
    "rejected": "The reviewer rejected the work.",
    "low_confidence": "The reply is valid, but shows signs of not being real work.",
    "turn_limit": "The model did not finish within max_turns. Raising it goes on with the same conversation.",
    "gateway_error": "A gateway failed between here and the model, which may have run and been billed.",
    "tool_error": "A tool failed in a way that the model cannot mend. The calls that succeeded are kept.",
    "interrupted": "The outcome of what was in flight is not known, so it is not sent again unasked.",
    "internal_error": "Something happened that haltline does not know. Please report it, with the message above.",
    "transport_error": "The provider could not be reached, or was overloaded, on every try.",
    "provider_error": "The provider turned the request down.",
}
_CHANGE = {
    "truncated": "Narrow the task or raise max_tokens",
    "fenced": "Add unwrap: [fence]",
    "thinking": "Add unwrap: [think]",
    "verify_failed": "Reword the task, or mend verify (which costs no request),",
    "turn_limit": "Raise max_turns or narrow the task",
    "out_of_scope": "Allow the path, or reword the task,",
    "bad_input": "Mend the file, or the brief",
}


def diagnosis(failure: Fault, attempt: Attempt) -> str:
    last, limit = attempt.last, attempt.started.request.max_tokens or 0
    if failure.cause != "truncated" or last is None:
        said = _WHY.get(failure.cause) or _WHY[failure.kind]
        return said + " Its changes were rolled back." * bool(
            attempt.verifies and attempt.judged and attempt.judged.changes
        )
    made = last.usage.output_tokens if last.usage else None
    reasoning = last.usage.reasoning_tokens if last.usage else None
    if reasoning and made and reasoning * 2 > made:
        return f"Thinking used the limit up: {reasoning:,} of the {made:,} output tokens were reasoning."
    if last.thought and not last.sample:
        return "Thinking used the limit up before the model wrote any reply."
    if made is not None and made < limit * 0.9:
        return f"The reply was cut at {made:,} tokens, short of max_tokens, so the model's context window may be full."
    return (
        "The reply was cut at max_tokens. The evidence does not say whether the task is too large or the limit too low."
    )


def advice(name: str, unit: UnitState, facts: Facts | None, place: str, reviewed: list[str], flag: str) -> list[Advice]:
    """`facts` is None while the plan cannot be read. `reviewed` are the done units that this one judges."""

    def say(text: str, *words: str) -> Advice:
        return Advice(text, f"haltline {shlex.join(words)}{flag}")

    step = facts and rules.next_step(unit, facts, Mode())
    if unit.state == "held":
        return [
            say("See the change", "diff", name),
            say("Apply it", "resolve", name, "--accept"),
            say("Have it changed, with one approved attempt", "revise", name, "--note", "what to change"),
            say("Go on without this unit and its dependants", "resolve", name, "--skip"),
        ]
    if unit.state == "done":
        if unit.ticket:
            return [
                say("Keep the predefined answer", "resolve", name, "--accept"),
                say("Ask again", "run", "--redo", name),
            ]
        return [say("Redo it, since it is stale", "run")] if facts and facts.stale else []
    if not unit.fault:
        if unit.skip:
            return [say("Take it up again", "run", "--redo", name)] if unit.skip.by_person else []
        return [say("Go on", "resume")]

    failure, kept, found = unit.fault, unit.kept, []
    is_check = facts is not None and facts.request.model is None and not facts.fault
    found += [say(f"Have {other} mended, with what was found", "revise", other) for other in reviewed[:3]]
    if kept and kept is unit.focus and failure.kind != "rejected":
        note = ["--note", "what it lacks"] if failure.kind in ("blocked", "no_work", "low_confidence") else []
        found.append(say("Show the model what was wrong, with one approved attempt", "revise", name, *note))
    if is_check:
        found.append(say("Mend what it found, and run it again", "resume"))
    elif isinstance(step, Apply):
        found.insert(0, say("How it is judged has changed, so judge the kept reply again, with no request", "resume"))
    elif isinstance(step, Send | Give) or (facts is None and lifted_by(failure) == "resume"):
        changed = lifted_by(failure) != "resume"
        found.insert(
            0, say("The request has changed since, so send it" if changed else "Once that is mended", "resume")
        )
    elif isinstance(rules.next_step(unit, facts, Mode(resend=True)), Send) if facts else lifted_by(failure) == "resend":
        again = (
            "Go on from the last good turn"
            if unit.focus and unit.focus.calls
            else "Send it again, perhaps paying twice"
        )
        found.append(say(again, "resume", "--resend"))
    else:
        change = _CHANGE.get(failure.cause) or _CHANGE.get(failure.kind) or "Reword the task, or change the model,"
        found.append(say(f"{change} in {place.rpartition(':')[0] or 'the brief'}, then", "resume"))
    if failure.kind == "tool_error" and unit.focus and unit.focus.calls:
        found.append(say("Let the model finish from the partial results", "resolve", name, "--continue"))
    if kept and kept.verdict and kept.verdict.kind in ("verify_failed", "low_confidence", "no_work", "rejected"):
        text = "Verify the kept reply again, with no request" if kept.verifies else "Take the reply as it is"
        found.append(say(text, "resolve", name, "--accept"))
    elif facts and facts.request.model and failure.category == "logical" and not isinstance(step, Send):
        found += [say(text, "experiment", name, *words) for text, words in _experiment(unit, failure, facts)]
    return [*found, say("Go on without this unit and its dependants", "resolve", name, "--skip")]


def _experiment(unit: UnitState, failure: Fault, facts: Facts) -> list[tuple[str, list[str]]]:
    if failure.cause == "truncated":
        most = max(each.started.request.max_tokens or 0 for each in unit.attempts[unit.floor :])
        words = ["--max-tokens", str(max(2 * most, 200)), "--reason", "limit too low?"]
        return [("Test the limit with one approved attempt", words)]
    if failure.cause in ("fenced", "thinking") or rules.was_tried(unit, facts.request):
        return []
    return [("Test whether it was chance, with one approved attempt", ["--reason", "chance?"])]
