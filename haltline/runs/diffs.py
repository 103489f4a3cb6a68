import re
from collections.abc import Callable, Iterable, Iterator

from haltline.protocol.events import Change
from haltline.runs.alignment import Edit, edits

_CONTEXT = 3


def unified(changes: Iterable[Change], read: Callable[[str], str]) -> str:
    """The diff has the form that `git apply` reads. `read` gives a stored file as text."""
    out = []
    for change in filter(is_seen_by_git, changes):
        before, after = (read(name) if name else "" for name in (change.before, change.after))
        old, new = (f"{side}/{change.path}" for side in "ab")
        out.append(f"diff --git {old} {new}\n")
        out += mode_lines(change)
        if before != after and ("\0" in before or "\0" in after):
            out.append(f"Binary files {old} and {new} differ\n")
            continue
        names = (old if change.before else "/dev/null", new if change.after else "/dev/null")
        if before != after:
            out.append("--- {}\n+++ {}\n".format(*names))
        out += hunks(before, after)
    return "".join(out)


def is_seen_by_git(change: Change) -> bool:
    """Of a file's mode, git knows only whether it is executable."""
    return change.before != change.after or (change.before is not None and bool(mode_lines(change)))


def mode_lines(change: Change) -> list[str]:
    old, new = ("100755" if (mode or 0) & 0o100 else "100644" for mode in (change.mode, change.new_mode))
    if change.before is None or change.after is None:
        return [f"{'deleted' if change.before else 'new'} file mode {old}\n"]
    if change.new_mode is None or old == new:
        return []
    return [f"old mode {old}\n", f"new mode {new}\n"]


def hunks(before: str, after: str) -> Iterator[str]:
    for line in _hunks(lines(before), lines(after)):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def combined(earlier: Iterable[Change], later: Iterable[Change]) -> tuple[Change, ...]:
    """The changes are those of one attempt, such as a reply's and those that its `verify` went on to make."""
    whole = {change.path: change for change in earlier}
    for change in later:
        first = whole.get(change.path)
        if first and first.after == change.before:
            whole[change.path] = first.followed_by(change)
        else:
            whole[change.path] = change
    return tuple(change for change in whole.values() if not change.is_empty)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    groups: list[list[Edit]] = []
    for edit in edits(old, new):
        if groups and edit.old_start - groups[-1][-1].old_end <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        first, last = group[0], group[-1]
        above, below = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
        old_range = _range(first.old_start - above, last.old_end + below)
        new_range = _range(first.new_start - above, last.new_end + below)
        yield f"@@ -{old_range} +{new_range} @@\n"
        shown = first.old_start - above
        for edit in group:
            yield from (f" {line}" for line in old[shown : edit.old_start])
            yield from (f"-{line}" for line in old[edit.old_start : edit.old_end])
            yield from (f"+{line}" for line in new[edit.new_start : edit.new_end])
            shown = edit.old_end
        yield from (f" {line}" for line in old[shown : shown + below])


def _range(start: int, end: int) -> str:
    if end == start:
        return f"{start},0"
    return str(end) if end == start + 1 else f"{start + 1},{end - start}"


def lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)
