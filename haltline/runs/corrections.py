"""A correction is told as the fields that it changed."""

from collections.abc import Iterator
from typing import Any

from haltline.protocol import events as ev
from haltline.protocol import strict_json
from haltline.protocol.results import FieldChange
from haltline.runs.contents import Contents
from haltline.runs.history import UnitHistory


def changes_of(history: UnitHistory, decided: ev.Decided, contents: Contents) -> tuple[FieldChange, ...]:
    earlier = None if decided.corrects is None else history.attempts[decided.corrects].reply
    if not (earlier and decided.reply):
        return ()
    return tuple(field_changes(contents.sealed_reply(earlier).result, contents.sealed_reply(decided.reply).result))


def field_changes(old: Any, new: Any, pointer: str = "") -> Iterator[FieldChange]:
    """A list that has grown or shrunk is one change, since its elements cannot be paired."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from field_changes(old.get(name), new.get(name), pointer + strict_json.pointer([name]))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from field_changes(before, after, f"{pointer}/{number}")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield FieldChange(pointer, old, new)
