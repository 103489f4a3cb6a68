"""Stored changes, as a unified diff."""

import difflib
import re
from collections.abc import Callable, Iterable

from haltline.protocol.events import Change


def unified(changes: Iterable[Change], read: Callable[[str], str]) -> str:
    """In the form that `git apply` reads. `read` gives a stored file as text."""
    out = []
    for change in changes:
        before, after = (read(name) if name else "" for name in (change.before, change.after))
        old, new = (f"{side}/{change.path}" for side in "ab")
        out.append(f"diff --git {old} {new}\n")
        if change.before is None or change.after is None:
            mode = "100755" if (change.mode or 0) & 0o100 else "100644"
            out.append(f"{'deleted' if change.before else 'new'} file mode {mode}\n")
        if "\0" in before or "\0" in after:
            out.append(f"Binary files {old} and {new} differ\n")
            continue
        names = (old if change.before else "/dev/null", new if change.after else "/dev/null")
        for line in difflib.unified_diff(_lines(before), _lines(after), *names):
            out.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(out)


def combined(earlier: Iterable[Change], later: Iterable[Change]) -> tuple[Change, ...]:
    """A unit's change over two attempts. If someone else edited a file between them, only the later part counts."""
    whole = {change.path: change for change in earlier}
    for change in later:
        first = whole.get(change.path)
        if first and first.after == change.before:
            whole[change.path] = Change(change.path, first.before, change.after, first.mode)
        else:
            whole[change.path] = change
    return tuple(change for change in whole.values() if change.before != change.after)


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)
