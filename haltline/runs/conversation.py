"""A conversation, rebuilt from the attempts that made it."""

from collections.abc import Sequence

from haltline.protocol import events as ev
from haltline.protocol.messages import Round, ToolResult, Turn
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents


def rounds_of(lineage: Sequence[Attempt], contents: Contents, note: str | None, waives: bool) -> list[Round]:
    """The rounds of these attempts, as the next one finds them when it starts with `note` and `waives`."""
    rounds: list[Round] = []
    for attempt in lineage:
        told = attempt.started.note
        _begin(rounds, contents.exact_text(told) if told else None, attempt.started.waives)
        _replay(rounds, attempt, contents)
    _begin(rounds, note, waives)
    return rounds


def rounds_so_far(lineage: Sequence[Attempt], contents: Contents) -> list[Round]:
    """The rounds with which the last of these attempts goes on after a pause."""
    *earlier, paused = lineage
    told = paused.started.note
    rounds = rounds_of(earlier, contents, contents.exact_text(told) if told else None, paused.started.waives)
    _replay(rounds, paused, contents)
    _reopen(rounds)
    return rounds


def calls_of(lineage: Sequence[Attempt]) -> list[tuple[ev.Calling | ev.Called, int]]:
    """Each call's last record, with the number of its tries."""
    calls: dict[tuple[int, int], tuple[ev.Calling | ev.Called, int]] = {}
    for event in (event for attempt in lineage for event in attempt.calls):
        tries = calls[event.place][1] if event.place in calls else 0
        calls[event.place] = (event, tries + isinstance(event, ev.Calling))
    return list(calls.values())


def _begin(rounds: list[Round], note: str | None, waives: bool) -> None:
    while rounds and rounds[-1].turn is None:  # words that led to no turn are not part of the conversation
        rounds.pop()
    if waives and rounds:
        last = rounds[-1].results
        last.update({index: ToolResult(each.ok, each.output, each.category) for index, each in last.items()})
    _reopen(rounds)
    if note:
        rounds.append(Round(note=note))


def _reopen(rounds: list[Round]) -> None:
    """A call that escalated has no outcome that the model may see, so it is made again."""
    for each in rounds:
        each.results = {index: outcome for index, outcome in each.results.items() if not outcome.escalated}


def _replay(rounds: list[Round], attempt: Attempt, contents: Contents) -> None:
    turns = (each.received.turn for each in attempt.tries if each.received)
    rounds += [Round(contents.exact_value(turn, Turn)) for turn in turns if turn]
    for (at, index), call in attempt.outcomes().items():
        rounds[at].results[index] = ToolResult(call.ok, contents.exact_text(call.output), call.category, call.escalated)
