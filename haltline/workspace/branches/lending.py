"""The checkout lends a branch what git does not bring: whatever it ignores, and the untracked files that a plan reads.

A file is lent as a hard link in the worktree, which costs no room. A folder such as `node_modules` is too large for
that. The worktree gets an empty one, on which the real one is mounted for each command.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from haltline.protocol import globs, paths
from haltline.runs.storage.names import HOME
from haltline.system import git
from haltline.system.branches import Branch
from haltline.system.stamps import stamp_at
from haltline.workspace import leftovers
from haltline.workspace.dotenvs import has_env_name
from haltline.workspace.trees.layers import Version

_SUBMODULE = "160000"


class Wanted(NamedTuple):
    """These are paths and globs from the workspace."""

    read: Collection[str]
    shown: Collection[str]  # folders and globs, of which only what lies in an ignored folder is wanted
    written: Collection[str]  # a person's unfinished work among these must stay out of the branch
    given: Collection[str]  # to a sandbox
    env_file: str | None

    def is_input(self, path: str) -> bool:
        """A glob takes in an ignored file if it says something of that file's name."""
        by_name = (each for each in self.shown if paths.is_glob(each) and each.rpartition("/")[2].strip("*"))
        return path in self.written or globs.covers([*self.read, *by_name], path)


class _Lent(msgspec.Struct):
    """Paths start at the top of the repository."""

    files: dict[bytes, int] = {}  # each with its inode, by which it is told from work that has taken its place
    passing: list[bytes] = []  # These may hold secrets, so they are lent only while a command runs.
    folders: list[bytes] = []


def lend(branch: Branch, wanted: Wanted) -> None:
    lent, files = _Lent(), list[str]()
    for path in _ignored(branch):
        _sort(branch, path.rstrip("/"), files, lent.folders)
    prefix = "".join(f"{step}/" for step in branch.checkout.relative_to(branch.top).parts)
    inputs = {path for path in files if path.startswith(prefix) and wanted.is_input(path.removeprefix(prefix))}
    inputs.update(prefix + path for path in _named(branch, wanted, lent.folders))
    given = (each for each in wanted.given if paths.objection(each) is None and (branch.checkout / each).is_file())
    files += [*inputs, *(prefix + path for path in given if not _is_tracked(branch, path))]
    lent.folders += map(os.fsencode, _submodules(branch))
    files = [path for path in dict.fromkeys(files) if _has_room(branch.worktree, path)]
    for path in files:
        if found := stamp_at(branch.top / path):
            lent.files[os.fsencode(path)] = found.inode
            if path not in inputs or has_env_name(path) or path == f"{prefix}{wanted.env_file}":
                lent.passing.append(os.fsencode(path))
    _write(branch, lent)  # first, so that a kill leaves nothing that cannot be taken back
    for folder in lent.folders:
        (branch.worktree / os.fsdecode(folder)).mkdir(parents=True, exist_ok=True)
    for path in files:
        source, place = branch.top / path, branch.worktree / path
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, place, follow_symlinks=False)
        except OSError:  # it is another user's, or on another disk
            with suppress(FileNotFoundError, PermissionError):
                shutil.copy2(source, place, follow_symlinks=False)
                lent.files[os.fsencode(path)] = place.lstat().st_ino
    _write(branch, lent)


def take_back(branch: Branch, *, keeps_inputs: bool = False) -> None:
    """A plan's inputs stay between commands, since `status` and `export` read them too."""
    lent = _read(branch)
    taken = lent.passing if keeps_inputs else list(lent.files)
    for path in taken:
        place = branch.worktree / os.fsdecode(path)
        if (found := stamp_at(place)) and found.inode == lent.files.pop(path, None):
            place.unlink()
    if not keeps_inputs:
        for folder in {*map(os.path.dirname, taken), *lent.folders} - {b""}:
            with suppress(OSError):
                os.removedirs(branch.worktree / os.fsdecode(folder))
        lent = _Lent()
    _write(branch, lent)


def folders(branch: Branch) -> list[str]:
    return [path for path in map(os.fsdecode, _read(branch).folders) if (branch.top / path).is_dir()]


def edits_left_behind(branch: Branch, wanted: Wanted) -> list[str]:
    """The plan reads these files, and a person has edited them in the checkout. The branch has its own versions."""
    edited = git.listed(
        branch.checkout, "--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "-uno", "."
    )
    names = ((branch.top / entry[3:]).relative_to(branch.checkout).as_posix() for entry in edited)
    return [path for path in names if globs.covers(wanted.read, path)]


def renewed(branch: Branch) -> dict[str, Version]:
    """These files of the branch's must look new in a copy, since what was built in the checkout is not built of them.

    Tools such as make and cargo go by times, and would otherwise test the checkout's code.
    """
    head = os.fsdecode(git.ask(branch.worktree, "rev-parse", "HEAD")).strip()
    differing = set(git.listed(branch.top, "diff-index", "-z", "--name-only", head, "--"))
    differing.update(git.listed(branch.worktree, "ls-files", "-z", "--modified"))
    versions = {}
    for path in git.listed(branch.worktree, "ls-files", "-z"):
        own, theirs = stamp_at(branch.worktree / path), stamp_at(branch.top / path)
        if own and own.is_a_file and (path in differing or (theirs and theirs.modified > own.modified)):
            with suppress(FileNotFoundError):
                versions[path] = Version((branch.worktree / path).read_bytes(), own.mode & 0o777)
    return versions


def _named(branch: Branch, wanted: Wanted, folders: list[bytes]) -> Iterator[str]:
    ignored = [branch.top / os.fsdecode(path) for path in folders]
    shown = [
        each for each in wanted.shown if any(map((branch.checkout / paths.fixed_part(each)).is_relative_to, ignored))
    ]
    starts = [paths.fixed_part(entry) for entry in (*wanted.read, *shown)]
    starts = [start for start in starts if not (start.startswith("/") or ".." in start.split("/"))]
    for path in git.listed(branch.checkout, "ls-files", "-z", "--others", "--", *starts) if starts else ():
        is_data = path in wanted.read or (globs.covers(wanted.read, path) and not globs.covers(wanted.written, path))
        if (is_data or globs.covers(shown, path)) and not path.endswith("/") and HOME not in path.split("/"):
            yield path


def _is_tracked(branch: Branch, path: str) -> bool:
    return bool(git.ask(branch.checkout, "ls-files", "--", path))


def _ignored(branch: Branch) -> list[str]:
    asked = ("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--ignored", "-unormal")
    return [entry[3:] for entry in git.listed(branch.top, *asked, "--ignore-submodules") if entry.startswith("!! ")]


def _sort(branch: Branch, path: str, files: list[str], folders: list[bytes]) -> None:
    """A folder in which the branch has files of its own is lent piece by piece."""
    source, own = branch.top / path, branch.worktree / path
    if source.name in (HOME, ".git", *leftovers.CACHES) or own.is_symlink():
        return
    if source.is_symlink() or source.is_file():
        files.append(path)
    elif source.is_dir() and (_has_room(branch.worktree, path) or _is_empty(own)):
        folders.append(os.fsencode(path))
    elif source.is_dir() and own.is_dir():
        for inside in source.iterdir():
            _sort(branch, f"{path}/{inside.name}", files, folders)


def _submodules(branch: Branch) -> Iterator[str]:
    """A worktree has no submodule's files. The checkout's serve if they are of the commit that the branch names."""
    if not (branch.worktree / ".gitmodules").is_file():
        return
    for about, _, path in (entry.partition("\t") for entry in git.listed(branch.worktree, "ls-files", "-z", "--stage")):
        mode, commit, _ = about.split()
        is_there = mode == _SUBMODULE and git.is_repository(branch.top / path)
        if is_there and git.ask(branch.top / path, "rev-parse", "HEAD").decode().strip() == commit:
            yield path


def _has_room(worktree: Path, path: str) -> bool:
    above = (worktree / folder for folder in paths.folders_above(path)[1:])
    return not (os.path.lexists(worktree / path) or any(each.is_symlink() or each.is_file() for each in above))


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir())


def _read(branch: Branch) -> _Lent:
    try:
        return msgspec.msgpack.decode((branch.root / HOME / "lent").read_bytes(), type=_Lent)
    except (FileNotFoundError, msgspec.DecodeError):
        return _Lent()


def _write(branch: Branch, lent: _Lent) -> None:
    staged = branch.root / HOME / "lent.new"
    staged.write_bytes(msgspec.msgpack.encode(lent))
    staged.replace(staged.with_suffix(""))
