from collections.abc import Sequence

from msgspec import Struct, structs

from haltline.protocol import events as ev
from haltline.protocol.messages import Media, Round, ToolResult, Turn
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents


class _Stored(Struct):
    about: Media  # without its data
    data: str


def put_media(media: Sequence[Media], contents: Contents) -> str | None:
    """A file is stored once, however many calls return it."""
    stored = [_Stored(structs.replace(each, data=b""), contents.put(each.data)) for each in media]
    return contents.put_value(stored) if stored else None


def rounds_after(lineage: Sequence[Attempt], contents: Contents, note: str | None, waives: bool) -> list[Round]:
    """The rounds are as the next attempt finds them when it starts with `note` and `waives`."""
    rounds = _replayed(lineage, contents)
    _begin(rounds, note, waives)
    return rounds


def rounds_so_far(lineage: Sequence[Attempt], contents: Contents) -> list[Round]:
    """The last attempt of the lineage goes on with these rounds after a pause."""
    rounds = _replayed(lineage, contents)
    _reopen(rounds)
    return rounds


def words_of(answer: ev.Received, contents: Contents) -> str:
    """They are to be shown, so a credential in them stays sealed."""
    if answer.turn:
        return str(contents.sealed_value(answer.turn)["text"]).strip()
    return contents.sealed_text(answer.words).strip() if answer.words else ""


def calls_of(lineage: Sequence[Attempt]) -> list[tuple[ev.Calling | ev.Called, int]]:
    """Each call gives its last record, and the number of its tries."""
    calls: dict[tuple[int | None, tuple[int, int]], tuple[ev.Calling | ev.Called, int]] = {}
    for attempt in lineage:
        own_conversation = attempt.number if attempt.started.agent else None
        for event in attempt.calls:
            key = (own_conversation, event.place)
            tries = calls[key][1] if key in calls else 0
            if isinstance(event, ev.Calling):
                tries += 1
            calls[key] = (event, tries)
    return list(calls.values())


def _replayed(lineage: Sequence[Attempt], contents: Contents) -> list[Round]:
    rounds: list[Round] = []
    for attempt in lineage:
        if attempt.started.agent:  # a coding agent goes on from its change, and never from its turns
            rounds.clear()
            continue
        note = attempt.started.note
        _begin(rounds, contents.verbatim_text(note) if note else None, attempt.started.waives)
        for request in attempt.requests:
            if request.received and request.received.turn:
                rounds.append(Round(contents.verbatim_value(request.received.turn, Turn)))
        for (round_number, index), call in attempt.call_results().items():
            output = contents.verbatim_text(call.output)
            media = _media(call.media, contents) if call.media else ()
            rounds[round_number].results[index] = ToolResult(call.ok, output, call.category, call.escalated, media)
    return rounds


def _media(name: str, contents: Contents) -> tuple[Media, ...]:
    stored = contents.verbatim_value(name, list[_Stored])
    return tuple(structs.replace(each.about, data=contents.verbatim(each.data)) for each in stored)


def _begin(rounds: list[Round], note: str | None, waives: bool) -> None:
    while rounds and rounds[-1].turn is None:  # words that led to no turn are not part of the conversation
        rounds.pop()
    if waives and rounds:  # a person lets the model hear of the calls that escalated
        results = rounds[-1].results
        for index, result in results.items():
            results[index] = structs.replace(result, escalated=False)
    _reopen(rounds)
    if note:
        rounds.append(Round(note=note))


def _reopen(rounds: list[Round]) -> None:
    """A call that escalated has no result that the model may see, so it is made again."""
    for each in rounds:
        each.results = {index: result for index, result in each.results.items() if not result.escalated}
