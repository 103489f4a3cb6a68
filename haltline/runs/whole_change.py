"""A unit's change is one record over all of its attempts, whoever edited a file between two of them.

Each file in it goes from how it would be without this unit to how the unit last left it. So the reviewer, `diff`,
`undo` and `--commit` all see the whole of what the unit did, and nothing of what anybody else did.
"""

from collections.abc import Iterable

from msgspec import structs

from haltline.protocol.events import Change
from haltline.runs import diffs
from haltline.runs.alignment import edits
from haltline.runs.contents import Contents


def whole_change(steps: Iterable[Change], contents: Contents) -> tuple[Change, ...]:
    whole: dict[str, Change] = {}
    for step in steps:
        first = whole.get(step.path)
        if first and first.after != step.before:
            first = moved_onto(first, step.before, contents)
        whole[step.path] = first.followed_by(step) if first else step
    return tuple(change for change in whole.values() if not change.is_empty)


def moved_onto(change: Change, found: str | None, contents: Contents) -> Change | None:
    """The change is made to end in the version `found`. None means that nothing of it is left there."""
    if change.after is None or found is None:
        return None
    versions = [contents.verbatim(name) if name else b"" for name in (change.before, change.after, found)]
    if any(b"\0" in data for data in versions):  # A binary file has no lines to tell apart.
        return None
    without = "".join(_taken_back(*(diffs.lines(data.decode(errors="surrogateescape")) for data in versions)))
    is_its_own_file = change.before is None and not without
    before = None if is_its_own_file else contents.put(without.encode(errors="surrogateescape"))
    return structs.replace(change, before=before, after=found)


def _taken_back(old: list[str], new: list[str], now: list[str]) -> list[str]:
    """The step from `old` to `new` is undone in `now`, but for the places that somebody else has since rewritten."""
    places = _places(new, now)
    dropped: set[int] = set()
    put_back: dict[int, list[str]] = {}  # by the line of `now` that they go before
    for edit in edits(old, new):
        left = [places[number] for number in range(edit.new_start, edit.new_end) if number in places]
        if left:
            place = left[0]
        elif edit.new_start == edit.new_end:  # It only removed lines.
            place = next((places[above] + 1 for above in reversed(range(edit.new_start)) if above in places), 0)
        else:
            continue
        dropped.update(left)
        put_back.setdefault(place, []).extend(old[edit.old_start : edit.old_end])
    lines = []
    for number in range(len(now) + 1):
        lines += put_back.get(number, [])
        if number < len(now) and number not in dropped:
            lines.append(now[number])
    return [line if line.endswith("\n") else f"{line}\n" for line in lines[:-1]] + lines[-1:]


def _places(then: list[str], now: list[str]) -> dict[int, int]:
    places: dict[int, int] = {}
    start = shift = 0
    for edit in edits(then, now):
        places.update((number, number + shift) for number in range(start, edit.old_start))
        start, shift = edit.old_end, edit.new_end - edit.old_end
    return places | {number: number + shift for number in range(start, len(then))}
