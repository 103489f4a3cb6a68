"""A stray is a file that a kept change touches outside its unit's scope. A person may allow it, or drop it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.protocol import globs, paths
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import FileEdit, Reply
from haltline.protocol.wording import some
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

_MOST_NAMED = 20


class Strays(NamedTuple):
    unsettled: Sequence[str] = ()
    forbidden: Sequence[str] = ()  # those of them that no plan could allow
    are_all: bool = False  # The change touches no other file.


def with_grants(unit: Unit, history: UnitHistory, judged: Attempt | None = None) -> Unit:
    """An allowed stray stays the unit's to change. One that the plan guards is allowed only in that one attempt."""
    others = (each for each in history.attempts if not (judged and each.number == judged.number))
    granted = {path for each in others for path in each.allowed if not unit.guards(path)}
    granted.update(judged.allowed if judged else ())
    return structs.replace(unit, granted=tuple(sorted(granted))) if granted or unit.granted else unit


def path_of(entry: FileEdit) -> str:
    return entry.path if paths.objection(entry.path) else paths.tidy(entry.path)


def strays_of(unit: Unit, history: UnitHistory, attempt: Attempt, reply: Reply) -> Strays:
    unit = with_grants(unit, history, attempt)
    left = [path for path in _touched(history, attempt, reply) if path not in attempt.dropped]
    forbidden = [path for path in left if why_forbidden(attempt, path)]
    ignored = set(attempt.ignored) - set(attempt.allowed)
    unsettled = [path for path in left if path in forbidden or path in ignored or not unit.may_write(path)]
    return Strays(unsettled, forbidden, len(unsettled) == len(left))


def settle(
    unit: Unit, history: UnitHistory, attempt: Attempt, reply: Reply, allow: Sequence[str], drop: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The strays that are allowed come first, and those that are dropped second. Any doubt raises Faulted."""
    unsettled = strays_of(unit, history, attempt, reply).unsettled
    allowed, dropped, left = [], [], []
    for path in sorted({*unsettled, *attempt.allowed, *attempt.dropped}):  # a person may think again
        allowing, dropping = ([each for each in given if names(each, path)] for given in (allow, drop))
        is_allowed, is_dropped = _prevails(allowing, dropping), _prevails(dropping, allowing)
        if is_allowed and (why := why_forbidden(attempt, path)):
            raise _refusal(f'"{path}" {why}, so it cannot be allowed. Leave it out with --drop')
        if is_allowed:
            allowed.append(path)
        elif is_dropped:
            dropped.append(path)
        elif allowing:
            raise _refusal(f'both --allow and --drop name "{path}"')
        elif path in unsettled:
            left.append(path)
    is_told = attempt.passed or (attempt.latest_fault and attempt.latest_fault.cause == "ignored")
    if is_told and not (allow or drop):
        # The person has been told of the files that git ignores, and a plain --accept keeps them.
        allowed += [path for path in left if path in attempt.ignored and unit.may_write(path)]
        left = [path for path in left if path not in allowed]
    if left:
        why = "outside the allowed files" if set(left).isdisjoint(attempt.ignored) else "not allowed, or ignored by git"
        raise _refusal(f"it changes {some(left, _MOST_NAMED)}, {why}. Settle each with --allow or --drop")
    return tuple(allowed), tuple(dropped)


def names(given: str, path: str) -> bool:
    """A person names a stray as a file, by a folder above it or by a glob."""
    return given == path or (bool(given.strip()) and globs.matches(paths.tidy(given), path))


def _prevails(own: Sequence[str], opposed: Sequence[str]) -> bool:
    """An option prevails over one that it narrows, as `tests/tmp/` does `tests/`."""

    def narrows(inner: str, outer: str) -> bool:
        return names(outer, paths.tidy(inner)) and not names(inner, paths.tidy(outer))

    return any(all(narrows(each, other) for other in opposed) for each in own)


def _touched(history: UnitHistory, attempt: Attempt, reply: Reply) -> list[str]:
    changes = attempt.worked
    if history.withdrawn and history.done and history.done.attempt == attempt.number:
        changes += history.done.changes  # all of which is written again
    return sorted({*(change.path for change in changes), *attempt.links, *map(path_of, reply.files or ())})


def why_forbidden(attempt: Attempt, path: str) -> str | None:
    if path in attempt.links:
        return "is a link or a special file"
    return paths.objection(path) or ("is a folder" if path.endswith("/") else None)


def _refusal(message: str) -> Faulted:
    return Faulted("out_of_scope", "not_allowed", message)
