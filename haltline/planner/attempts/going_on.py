"""A coding agent goes on from earlier attempts: with their conversation if it can, or else with an account of it."""

from collections.abc import Sequence

from msgspec import structs

from haltline.briefs.plan import Brief
from haltline.planner.inputs import prompt
from haltline.planner.rules.step import Send
from haltline.protocol.manifest import changed
from haltline.protocol.messages import Conversation, Prompt
from haltline.runs import agent_conversation
from haltline.runs.agent_conversation import Entry
from haltline.runs.attempt import Attempt, SentRequest
from haltline.runs.contents import Contents

_QUESTION = {"task", "instructions", "output_schema"}
_NOT_IN_THE_PROMPT = {"max_turns", "max_repeats", "timeout", "params", "shown", "bytes", "shared"}
_ACCOUNT_CHARS = 60_000
_ENTRY_CHARS = (4000, 1000, 200)  # The first of these limits at which all of the account fits is used.
_LABELS = {"said": "The agent said", "called": "It called", "result": "The result", "told": "It was told"}


def why_not_continued(brief: Brief, lineage: Sequence[Attempt], step: Send) -> str | None:
    """The lineage is not empty."""
    assert brief.agent
    if brief.agent.name is None:
        return "the agent is given as a command"
    found = agent_conversation.latest_request(lineage)
    last = found[0] if found else lineage[-1]
    if last.started.agent != brief.agent.name:
        return "it was another agent's"
    if last.started.request.model != step.request.model:
        return f"it was with {last.started.request.model}"
    if _edits(last, step) & _QUESTION:
        return "the task has changed"
    if (failure := last.latest_fault) and failure.kind == "provider_error":
        if failure.cause == "too_large":
            return "it has become too long for the model"
        if failure.cause == "bad_request" and last.started.continues is not None and not last.turns:
            return "the provider has refused to go on with it"
    return None if found else "an earlier release recorded it"


def conversation(
    lineage: Sequence[Attempt],
    step: Send,
    contents: Contents,
    words: Prompt,
    root: str,
    set_aside: Sequence[str],
    note: str | None,
) -> Conversation:
    """All that is new comes after the earlier messages, so that the provider's cache of them still holds."""
    found = agent_conversation.latest_request(lineage)
    assert found
    attempt, request = found
    if attempt is step.resumes:  # It has been told its note already.
        note = None
    brief = ""
    if _edits(attempt, step) - _NOT_IN_THE_PROMPT:
        text = "\n\n".join(filter(None, (words.system, words.shared, words.own)))
        brief = f"This is how your brief stands now.\n{prompt.quoted('brief', text)}"
    told = [
        f"Your work was stopped, and now goes on. The project is at {root}, and the shell starts there again. "
        "Your changes to its files are kept. Running processes, scratch files and files that git ignores are gone.",
        prompt.going_on([], set_aside),
        _account("Your subagents had done this.", agent_conversation.calls_since(attempt, request, contents)),
        brief,
        note,
        _notes_since(attempt, request, lineage),
    ]
    earlier = agent_conversation.up_to(attempt, request, contents)
    return structs.replace(earlier, note="\n\n".join(filter(None, told)))


def notes_of(lineage: Sequence[Attempt]) -> str:
    """A new conversation is told every note that a person left while the agent worked."""
    return prompt.notes([note for attempt in lineage for _, note in attempt.notes])


def _notes_since(attempt: Attempt, request: SentRequest, lineage: Sequence[Attempt]) -> str:
    """No request leaves without the notes that came before it, so only the later ones are new."""
    place = (attempt.number, attempt.requests.index(request))
    return prompt.notes([note for each in lineage for sent, note in each.notes if (each.number, sent) > place])


def account_of(lineage: Sequence[Attempt], contents: Contents) -> str:
    heading = "This was said and done in earlier work on the task. Do not repeat what is finished."
    return _account(heading, agent_conversation.said_and_done(lineage, contents))


def was_broken_off(attempt: Attempt, step: Send) -> bool:
    """Such an agent had not yet cleared up, and may still need a file that is not allowed."""
    has_ended = attempt.reply or (attempt.latest_fault and attempt.latest_fault.kind == "out_of_scope")
    return not has_ended and not _edits(attempt, step) & {"allowed_files", "protected_files"}


def turns_left(max_turns: int, lineage: Sequence[Attempt], step: Send) -> int:
    """A fault or a pause buys no turns. A note, another task or another model starts the count again."""
    if step.about:
        return max_turns
    left = max_turns
    for attempt in reversed(lineage):
        if attempt.reply or attempt.started.request.model != step.request.model or _edits(attempt, step) & _QUESTION:
            break
        left -= attempt.turns
        if attempt.started.note or _was_given_more(attempt, lineage):
            break
    if step.approved and lineage and _ran_out(lineage[-1]):
        return max_turns
    return max(left, 1)


def _was_given_more(attempt: Attempt, lineage: Sequence[Attempt]) -> bool:
    before = next((each for each in lineage if each.number == attempt.started.continues), None)
    return bool(attempt.started.approval and before and _ran_out(before))


def _ran_out(attempt: Attempt) -> bool:
    return attempt.latest_fault is not None and attempt.latest_fault.cause == "max_turns"


def _edits(attempt: Attempt, step: Send) -> set[str]:
    return changed(attempt.started.request.manifest, step.request.manifest)


def _account(heading: str, entries: Sequence[Entry]) -> str:
    """Calls and their results are shortened first, since the agent's own words hold what it found."""
    if not entries:
        return ""
    for limit in _ENTRY_CHARS:
        lines = [
            f"{_LABELS[kind]}: {_shortened(text, _ENTRY_CHARS[0] if kind in ('said', 'told') else limit)}"
            for kind, text in entries
        ]
        if len(text := "\n".join(lines)) <= _ACCOUNT_CHARS:
            break
    return f"{heading}\n{prompt.quoted('said_and_done', _shortened(text, _ACCOUNT_CHARS))}"


def _shortened(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    return f"{text[: size // 2]}\n... {len(text) - size:,} characters left out ...\n{text[-size // 2 :]}"
