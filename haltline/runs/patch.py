"""All that a plan has changed makes one patch, which `git apply` takes in both directions."""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from string import ascii_lowercase, ascii_uppercase

from haltline.protocol import events as ev
from haltline.protocol.events import Change
from haltline.protocol.texts import as_text
from haltline.runs.diffs import hunks, is_seen_by_git, mode_lines

_LENGTHS = ascii_uppercase + ascii_lowercase  # how a line of a binary patch says how many bytes it holds


class NetChange:
    """The net change takes each file from before the first unit that changed it until after the last.

    It goes through every step in the order in which they were made, since several units may take turns at one file.
    """

    def __init__(self, records: Iterable[ev.Record]) -> None:
        self._files: dict[str, Change] = {}
        self._standing: dict[str, dict[str, Change]] = {}  # by unit, and then by path
        self.edited_between: set[str] = set()  # by someone other than the plan's units
        journal: tuple[Change, ...] = ()
        for unit_id, _, event in records:
            if isinstance(event, ev.Journalled):
                journal = event.changes
            elif isinstance(event, ev.Done | ev.Mended):
                self._done(unit_id, event.changes, event.written)
            elif isinstance(event, ev.Held) and event.why != "approval":
                self._done(unit_id, (), journal if event.why == "undone" else None)

    @property
    def changes(self) -> list[Change]:
        return [change for _, change in sorted(self._files.items()) if is_seen_by_git(change)]

    def withdraw(self, unit_id: str) -> None:
        self._done(unit_id, ())

    def _done(self, unit_id: str, changes: Iterable[Change], steps: Iterable[Change] | None = None) -> None:
        """Without `steps`, they are worked out from the unit's whole change, then and now."""
        earlier, now = self._standing.pop(unit_id, {}), {change.path: change for change in changes}
        if now:
            self._standing[unit_id] = now
        if steps is not None:
            for step in steps:
                self._step(step)
            return
        for path, old in earlier.items():
            if path not in now and self._files[path].after == old.after:
                self._step(old.inverse())
        for path, change in now.items():
            last = earlier.get(path)
            if last is None or last.before != change.before:
                self._step(change)
            elif last != change:  # it went on from its own earlier work
                self._step(last.inverse().followed_by(change))

    def _step(self, change: Change) -> None:
        so_far = self._files.get(change.path)
        if so_far is None or so_far.is_empty:
            self._files[change.path] = change
            self.edited_between.discard(change.path)
            return
        if so_far.after != change.before:
            self.edited_between.add(change.path)
        self._files[change.path] = so_far.followed_by(change)


def patch(changes: Iterable[Change], read: Callable[[str], bytes]) -> str:
    return "".join(line for change in changes for line in _file(change, read))


def _file(change: Change, read: Callable[[str], bytes]) -> Iterator[str]:
    before, after = (read(name) if name else None for name in (change.before, change.after))
    old, new = (_quoted(f"{side}/{change.path}") for side in "ab")
    yield f"diff --git {old} {new}\n"
    yield from mode_lines(change)
    if before == after:
        return
    old_text, new_text = as_text(before or b""), as_text(after or b"")
    if old_text is None or new_text is None:
        yield f"index {_blob_id(before)}..{_blob_id(after)}\nGIT binary patch\n"
        yield from _literal(after or b"")
        yield from _literal(before or b"")
    elif old_text != new_text:
        end = "\t\n" if " " in change.path else "\n"  # the tab marks where the name ends
        yield "--- /dev/null\n" if before is None else f"--- {old}{end}"
        yield "+++ /dev/null\n" if after is None else f"+++ {new}{end}"
        yield from hunks(old_text, new_text)


def _quoted(name: str) -> str:
    if name.isprintable() and not re.search(r'["\\]| $', name):
        return name
    data = name.encode(errors="surrogateescape")
    escaped = re.sub(rb'["\\]|[^ -~]', lambda found: b"\\%03o" % found[0][0], data)
    return f'"{escaped.decode()}"'


def _blob_id(data: bytes | None) -> str:
    if data is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> Iterator[str]:
    yield f"literal {len(data)}\n"
    packed = zlib.compress(data)
    for start in range(0, len(packed), len(_LENGTHS)):
        piece = packed[start : start + len(_LENGTHS)]
        yield f"{_LENGTHS[len(piece) - 1]}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"
