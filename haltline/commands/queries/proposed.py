"""Of all that a unit's attempts have done to files, one change is the one that a person is shown."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from haltline.planner.inputs.facts import Inputs
from haltline.planner.inputs.files import editable_text
from haltline.planner.rules.edits import edited
from haltline.planner.rules.strays import path_of
from haltline.protocol.digest import digest_of
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents
from haltline.runs.history import UnitHistory


class Proposed(NamedTuple):
    attempt: Attempt
    applied: bool
    changes: Sequence[Change]
    read: Callable[[str], bytes]  # gives a version of a file, with its credentials sealed
    unusable: Sequence[tuple[str, str]] = ()  # each path of which the reply makes no change, and why
    unreadable: Sequence[str] = ()  # These seem new, but would replace a file that no model may be shown.


def proposed_change(history: UnitHistory, contents: Contents, inputs: Inputs | None) -> Proposed | None:
    """It is a unit's change, or else its kept reply's, or a coding agent's change so far."""
    kept, done, unjudged = history.last_valid, history.done, history.unjudged_work
    if unjudged and (unjudged.worked or not (kept or done)):
        return Proposed(unjudged, False, unjudged.worked, contents.sealed)
    if kept and history.state != "done" and not (done and done.attempt == kept.number):
        if not kept.judged and kept.latest_fault and kept.latest_fault.kind == "out_of_scope":
            return _with_strays(kept, contents, inputs)
        return Proposed(kept, False, kept.judged.changes if kept.judged else (), contents.sealed)
    if done:
        return Proposed(history.attempts[done.attempt], not history.withdrawn, done.changes, contents.sealed)
    return None


def _with_strays(kept: Attempt, contents: Contents, inputs: Inputs | None) -> Proposed:
    """A person who is to allow a file must see what the reply would make of it as it is now."""
    assert kept.reply
    seen, entries = kept.started.seen or {}, contents.sealed_reply(kept.reply).files or []
    changes, unusable = [], []
    texts: dict[str | None, str | None] = {}

    def before(path: str) -> str | None:
        if path in seen:
            return contents.sealed_text(seen[path])
        text = editable_text(inputs.catalog.files, path) if inputs else None
        return text and contents.secrets.seal(text)

    for path in dict.fromkeys(map(path_of, entries)):
        try:
            found = edited([each for each in entries if path_of(each) == path], lambda _: True, before)
        except Faulted as error:
            unusable.append((path, error.fault.message))
            continue
        for versions in found.values():
            names = [None if text is None else digest_of(text) for text in versions]
            texts |= dict(zip(names, versions, strict=True))
            changes.append(Change(path, names[0], names[1]))
    unreadable = [each.path for each in changes if not each.before and inputs and inputs.catalog.files.stamp(each.path)]

    def read(name: str) -> bytes:
        return (texts[name] or "").encode(errors="replace")

    return Proposed(kept, False, changes, read, unusable, unreadable)
