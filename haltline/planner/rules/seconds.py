"""A cross-check compares a first answer with a second, which is an attempt of its own.

A second answer belongs to the question, and not to one first answer. So an experiment, a revision or another first
model is compared with the second answer that is already paid for, and nobody can ask until the two happen to agree.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from haltline.protocol import strict_json
from haltline.protocol.equality import same
from haltline.protocol.events import Fingerprint
from haltline.protocol.manifest import ASKS, SETS, SHOWS, Manifest, changed_for, parts_with
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

_EACH = "*"


def second_answer(history: UnitHistory, first: Attempt, today: Manifest) -> Attempt | None:
    """The answer is a valid one from today's second model, or from an experiment that stood in for that model."""
    return second_answer_to(history, first.started.request, today, first.number)


def second_answer_to(
    history: UnitHistory, asked: Fingerprint, today: Manifest, number: int | None = None
) -> Attempt | None:
    """An attempt that is yet to be made has no `number`."""
    for attempt in reversed(history.live_attempts):
        request = attempt.started.request
        if not (attempt.is_second and attempt.reply) or attempt.latest_fault or request.model == asked.model:
            continue
        if request.manifest.get("cross_check") != today.get("cross_check"):
            continue
        if attempt.started.checks == number:
            return attempt
        if changed_for(None, request.manifest, asked.manifest).isdisjoint(parts_with(ASKS | SETS | SHOWS)):
            return attempt
    return None


def differences(first: Any, second: Any, fields: Sequence[str]) -> tuple[str, ...]:
    """The pointers lead to the smallest parts that differ. With no `fields`, the whole results are compared."""
    places = (steps for field in fields or [""] for steps in _differing(first, second, strict_json.steps_of(field), ()))
    return tuple(dict.fromkeys(map(strict_json.pointer, places)))


def _differing(one: Any, other: Any, to_go: Sequence[str], place: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """A part that only one of the two has is compared with null."""
    if same(one, other):
        return
    ones, others = _parts(one), _parts(other)
    are_alike = type(one) is type(other) and (isinstance(one, dict) or len(ones) == len(others) > 0)
    if not (to_go or are_alike):
        yield place
        return
    for step in to_go[:1] if to_go and to_go[0] != _EACH else ones | others:
        yield from _differing(ones.get(step), others.get(step), to_go[1:], (*place, step))


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(number): each for number, each in enumerate(value)}
    return value if isinstance(value, dict) else {}
