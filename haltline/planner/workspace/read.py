"""Reading the workspace: nothing outside it, and nothing in .git or .haltline, by name or through a link."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from haltline.planner.rules.globs import gitignore_spec, matches
from haltline.protocol import limits, paths
from haltline.protocol.digest import digest
from haltline.protocol.faults import Faulted

STAGED = ".haltline-staged"
_Rules = list[tuple[str, Any]]  # each .gitignore in force, with the folder that it is in


class Files:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.version = 0  # what was read under an earlier version may be out of date

    def note_change(self) -> None:
        self.version += 1

    def real(self, path: str) -> str | None:
        """Where a path leads, or None if no unit may go there."""
        found = Path(os.path.realpath(self.root / path))
        if not found.is_relative_to(self.root):
            return None
        inside = found.relative_to(self.root).as_posix()
        return None if paths.objection(inside) else inside

    def is_direct(self, path: str) -> bool:
        """Writing never goes through a link, which could name a file that was not allowed."""
        return self.real(path) == path.rstrip("/")

    def read(self, path: str, most: int | None = limits.SHOWN_BYTES) -> bytes | None:
        """None if there is no such file. Raises Faulted if it is there and cannot be read."""
        if (real := self.real(path)) is None:
            raise Faulted("bad_input", "link", f"{path} is a link that leads outside the workspace, or into .git")
        try:
            found = (self.root / real).stat()
            if not stat.S_ISREG(found.st_mode):
                hint = f'; for a folder, write "{path}/"' if stat.S_ISDIR(found.st_mode) else ""
                raise Faulted("bad_input", "not_a_file", f"{path} is not a file{hint}")
            if most and found.st_size > most:
                raise Faulted("bad_input", "too_large", f"{path} is larger than the limit of {most // limits.MB} MB")
            return (self.root / real).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise Faulted("bad_input", "unreadable", f"{path} cannot be read: {error.strerror}") from None

    def digest(self, path: str) -> str | None:
        """None if there is no such file; "?" if something is there that is not a plain, readable file."""
        try:
            if not self.is_direct(path):
                return "?"
            data = self.read(path, None)
        except Faulted:
            return "?"
        return None if data is None else digest(data)

    def mode(self, path: str) -> int | None:
        try:
            return stat.S_IMODE((self.root / path).stat().st_mode)
        except OSError:
            return None

    def below(self, folder: str, *, every_file: bool = False, depth: int | None = None) -> Iterator[str]:
        """The files in and below a folder, in order, without links and without what git would ignore there."""
        if self.real(folder) is None:
            return
        rules: _Rules = []
        for above in paths.folders_above(folder):
            rules += self._ignore_file(above.removeprefix("./"))
        folder = folder.removeprefix("./")
        if folder and _is_ignored(rules, folder):
            rules = []  # a folder that the plan names is wanted, even if git ignores it
        yield from self._walk(folder, rules, every_file, depth)

    def allowed_by(self, entry: str) -> list[str]:
        """The files of an entry of allowed_files: itself, or all that are below it."""
        return list(self.below(entry)) if entry.endswith("/") else [entry]

    def matching(self, pattern: str) -> list[str]:
        """What a path, a folder or a glob names. A glob skips ignored folders, but not files that it names."""
        if not paths.is_glob(pattern):
            if (self.root / pattern).is_dir():
                return list(self.below(pattern.rstrip("/") + "/"))
            return [pattern] if os.path.lexists(self.root / pattern) else []
        folder, name = paths.fixed_part(pattern), pattern.rpartition("/")[2]
        depth = None
        if name and "**" not in pattern:
            depth = pattern.count("/") - folder.removeprefix("./").count("/")
        found = self.below(folder, every_file=bool(name.strip("*")), depth=depth)
        return [path for path in found if matches(pattern, path)]

    def is_ignored(self, path: str, named: Sequence[str]) -> bool:
        """Whether `below` would pass over this file, starting from the nearest of these folders."""
        rules: _Rules = []
        for above in paths.folders_above(path):
            if above != "./" and _is_ignored(rules, above):
                if not any(entry.startswith(above) and path.startswith(entry) for entry in named):
                    return True
                rules = []
            rules += self._ignore_file(above.removeprefix("./"))
        return path not in named and _is_ignored(rules, path)

    def _walk(self, folder: str, rules: _Rules, every_file: bool, depth: int | None) -> Iterator[str]:
        rules = rules + self._ignore_file(folder)
        try:
            entries = sorted(os.scandir(self.root / folder), key=lambda entry: entry.name)
        except OSError:
            return
        for entry in entries:
            path = folder + entry.name
            if paths.objection(entry.name) or not _is_unicode(path) or entry.name.endswith((STAGED, "__pycache__")):
                continue
            if entry.is_dir(follow_symlinks=False):
                if depth != 0 and not _is_ignored(rules, f"{path}/"):
                    yield from self._walk(f"{path}/", rules, every_file, depth and depth - 1)
            elif entry.is_file(follow_symlinks=False) and (every_file or not _is_ignored(rules, path)):
                yield path

    def _ignore_file(self, folder: str) -> _Rules:
        try:
            text = (self.root / folder / ".gitignore").read_text("utf-8-sig", "replace")
        except OSError:
            return []
        return [(folder, gitignore_spec(text))]


def as_text(data: bytes) -> str | None:
    """None unless the bytes can be turned into text and back without loss."""
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def _is_ignored(rules: _Rules, path: str) -> bool:
    verdicts = (spec.check_file(path.removeprefix(folder)).include for folder, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _is_unicode(path: str) -> bool:
    return path.isascii() or path.encode(errors="replace").decode() == path
