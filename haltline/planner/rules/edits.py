"""A reply's entries are worked out as new bytes. What the model did not touch stays as it was."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from haltline.protocol import paths
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import FileEdit
from haltline.protocol.texts import BOM


def edited(
    entries: Sequence[FileEdit], may_write: Callable[[str], bool], seen: Callable[[str], str | None]
) -> dict[str, tuple[str | None, str | None]]:
    """Each file that changes has its text before and after. `seen` gives a file as the model was shown it."""
    for entry in entries:
        _require_allowed(entry.path, may_write)
    before: dict[str, str | None] = {}
    after: dict[str, str | None] = {}
    for entry in entries:
        path = paths.tidy(entry.path)
        if path not in before:
            before[path] = after[path] = seen(path)
        after[path] = _after_entry(entry, path, after[path])
    spellings: dict[str, str] = {}
    for path in after:
        if (twin := spellings.setdefault(paths.fold(path), path)) != path:
            raise Faulted("bad_edit", "same_file", f"{twin} and {path} are one file on some systems")
    return {path: (before[path], text) for path, text in after.items() if text != before[path]}


def _require_allowed(given: str, may_write: Callable[[str], bool]) -> None:
    if objection := paths.objection(given):
        raise Faulted("out_of_scope", "path", f'"{given}" {objection}')
    path = paths.tidy(given)
    if path.endswith("/") or not may_write(path):
        raise Faulted("out_of_scope", "not_allowed", f'"{given}" is not among the allowed files')


def _after_entry(entry: FileEdit, path: str, text: str | None) -> str | None:
    if entry.content is not None:
        return entry.content if text is None else _rewritten(text, entry.content)
    if text is None:
        message = f"{path} cannot be edited or deleted: the model was shown no such file"
        raise Faulted("bad_edit", "no_such_file", message)
    if entry.delete:
        return None
    return _replaced(path, text, entry.old or "", entry.new or "")


def _rewritten(text: str, content: str) -> str:
    bom = BOM if text.startswith(BOM) else ""
    return bom + _with_endings(content.removeprefix(bom), text.removeprefix(bom), None)


def _replaced(path: str, text: str, old: str, new: str) -> str:
    old = old.replace("\r\n", "\n")
    flat = text.replace("\r\n", "\n")
    at = flat.find(old)
    if at < 0 or not old:
        raise Faulted("bad_edit", "old_missing", f'the "old" text is not in {path}: {old[:80]!r}')
    if flat.find(old, at + 1) >= 0:
        raise Faulted("bad_edit", "old_ambiguous", f'the "old" text is in {path} more than once: {old[:80]!r}')
    start, end = _unflattened(text, at), _unflattened(text, at + len(old))
    nearby = re.search(r"\r?\n", text[end:]) or re.search(r"\r?\n", text)
    return text[:start] + _with_endings(new, text[start:end], nearby[0] if nearby else None) + text[end:]


def _unflattened(text: str, offset: int) -> int:
    """`offset` counts in the text with its CRLFs made LFs, and the result in the text itself."""
    at = text.find("\r\n")
    while 0 <= at < offset:
        offset += 1
        at = text.find("\r\n", at + 2)
    return offset


def _with_endings(new: str, replaced: str, otherwise: str | None) -> str:
    """A line that was there keeps its own ending, and a new one takes that of the line above."""
    endings: dict[str, deque[str]] = defaultdict(deque)
    pieces = re.split(r"(\r?\n)", replaced)
    for line, ending in zip(pieces[::2], pieces[1::2], strict=False):
        endings[line].append(ending)
    current = pieces[1] if len(pieces) > 1 else otherwise
    if current is None:
        return new
    *lines, last = re.split(r"\r?\n", new)
    written = []
    for line in lines:
        if endings.get(line):
            current = endings[line].popleft()
        written += [line, current]
    return "".join(written) + last
