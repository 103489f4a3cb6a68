"""Reading reaches nothing outside the workspace, and nothing of .git, .haltline or the env_file, even by a link."""

import os
import stat
from collections.abc import Collection, Sequence
from glob import escape
from pathlib import Path
from typing import NamedTuple

from haltline.protocol import limits, paths
from haltline.protocol.digest import digest
from haltline.protocol.errors import raise_if_machine_trouble
from haltline.protocol.faults import Faulted
from haltline.protocol.globs import covers, matches
from haltline.system.stamps import Stamp
from haltline.workspace.dotenvs import DotEnvs
from haltline.workspace.walks import STAGED, Reach, Walk, Walker


class Found(NamedTuple):
    files: list[str]
    passed_over: list[str]  # a sentence for each folder that cannot be read, and each name that cannot be sent


class Files:
    """Trouble on this machine, such as a lack of descriptors, says nothing about a file, and is raised as it is."""

    def __init__(self, root: Path, env_file: str | None = None, named: Collection[str] = ()) -> None:
        """The plan's `env_file` is neither listed, read nor written, under any name. It has `named` these paths."""
        self.root = root.resolve()
        self.version = 0  # what was read under an earlier version may be out of date
        self._walker = Walker(self.root)
        self.env_file, self._named = env_file, named
        self.dotenvs = DotEnvs(self.root)

    def freeze(self) -> None:
        """Each folder is from now on listed only once, for a command that takes one look, however long that takes."""
        self._walker.is_frozen = True

    def require_git(self) -> None:
        self._walker.require_git()

    def note_change(self) -> None:
        self.version += 1

    def real(self, path: str) -> str | None:
        """A path is followed to where it leads. One that leads where no unit may go gives None."""
        found = Path(os.path.realpath(self.root / path))
        if not found.is_relative_to(self.root):
            return None
        inside = found.relative_to(self.root).as_posix()
        return None if paths.objection(inside) or self.is_env_file(inside) else inside

    def is_env_file(self, path: str) -> bool:
        if self.env_file is None:
            return False
        place, hidden = self.root / path, self.root / self.env_file
        try:
            return place.samefile(hidden)
        except OSError as error:
            raise_if_machine_trouble(error)
            return os.path.realpath(place) == os.path.realpath(hidden)  # nor may a unit create it

    def is_withheld(self, path: str) -> bool:
        """A private .env file is shown only if the plan names that very file."""
        return path not in self._named and self.dotenvs.is_private(path)

    def withheld(self) -> list[str]:
        """No model and no confined command may read these files."""
        found = [path for path in self.dotenvs.find() if path not in self._named]
        return [*found, self.env_file] if self.env_file and self.env_file not in found else found

    def is_direct(self, path: str) -> bool:
        """Writing never goes through a link, which could name a file that was not allowed."""
        return self.real(path) == path.rstrip("/")

    def read(self, path: str, most: int | None = limits.SHOWN_BYTES) -> bytes | None:
        """A missing file gives None. One that is there and cannot be read raises Faulted."""
        if (real := self.real(path)) is None:
            if self.is_env_file(path):
                raise Faulted("bad_input", "credential", f"{path} is the plan's env_file, which no model is shown")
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
            raise_if_machine_trouble(error)
            raise Faulted("bad_input", "unreadable", f"{path} cannot be read: {error.strerror}") from None

    def digest(self, path: str) -> str | None:
        """A missing file gives None, and anything that is not a plain, readable file gives "?"."""
        try:
            if not self.is_direct(path):
                return "?"
            data = self.read(path, None)
        except Faulted:
            return "?"
        return None if data is None else digest(data)

    def stamp(self, path: str) -> Stamp | None:
        try:
            return Stamp.of((self.root / path).stat())
        except (OSError, ValueError) as error:  # a name with a NUL in it raises ValueError
            raise_if_machine_trouble(error)
            return None

    def mode(self, path: str) -> int | None:
        found = self.stamp(path)
        return stat.S_IMODE(found.mode) if found else None

    def find_allowed(self, entry: str) -> Found:
        """An entry of allowed_files stands for itself, or for the files that it covers now and git does not ignore."""
        if paths.is_one_file(entry):
            return Found([entry], [])
        if not paths.is_glob(entry):
            return self._below(Reach(entry), None, fresh=True)
        found = self._below(_reach_of(entry)._replace(every_file=False), entry, fresh=True)
        return found._replace(files=[path for path in found.files if covers([entry], path)])

    def matching(self, pattern: str) -> list[str]:
        return self.find(pattern).files

    def find(self, pattern: str, *, fresh: bool = False) -> Found:
        """The pattern is a path, a folder or a glob. A glob skips ignored folders, but not files that it names.

        The files come in order. Unless they are to be `fresh`, they may miss what a person did in the last moment. A
        repository for which git cannot answer raises Faulted.
        """
        if not paths.is_glob(pattern):
            if self.is_folder(pattern):
                return self._below(Reach(pattern.rstrip("/") + "/"), None, fresh=fresh)
            return Found([pattern] if self.may_exist(pattern) else [], [])
        return self._below(_reach_of(pattern), pattern, fresh=fresh)

    def is_folder(self, path: str) -> bool:
        found = self.stamp(path)
        return found is not None and stat.S_ISDIR(found.mode)

    def may_exist(self, path: str) -> bool:
        """A file may exist behind a folder that cannot be entered, and reading it will then say what is wrong."""
        try:
            os.lstat(self.root / path)
        except OSError as error:
            raise_if_machine_trouble(error)
            return isinstance(error, PermissionError)
        return True

    def is_ignored(self, path: str, named: Sequence[str]) -> bool:
        """A file is ignored if `find` would pass over it, starting from the nearest of the `named` folders."""
        if path in named and not path.endswith("/"):
            return False
        return self._walker.is_ignored(path, list(named))

    def _below(self, reach: Reach, glob: str | None, *, fresh: bool) -> Found:
        if (real := self.real(reach.folder)) is None:
            return Found([], [])
        spelled, walked = reach.folder.removeprefix("./"), f"{real}/".removeprefix("./")
        walk = self._walker.walk(reach._replace(folder=walked), self.version, fresh=fresh)
        if spelled != walked:  # the folder is a link, and its files go by the name that the plan gave
            respelled = [spelled + path.removeprefix(walked) for path in walk.files]
            walk = Walk(respelled, walk.unreadable, walk.misnamed)
        passed_over = [f"the folder {path} cannot be read ({why})" for path, why in walk.unreadable.items()]
        for path in walk.misnamed:
            if glob is None or path.endswith("/") or matches(glob, path):
                passed_over.append(f"{path!a} has a name that cannot be sent")
        listed = self._without_env_file(list(walk.index.matching(glob) if glob else walk.files))
        return Found([path for path in listed if not self.is_withheld(path)], passed_over)

    def _without_env_file(self, listed: list[str]) -> list[str]:
        if self.env_file is None:
            return listed
        hidden = Path(os.path.realpath(self.root / self.env_file))
        # A walk leaves out symbolic links, so only a hard link could give it another name.
        has_other_names = hidden.is_file() and hidden.stat().st_nlink > 1
        name = hidden.name.casefold()
        suspects = [path for path in listed if has_other_names or path.casefold().endswith(name)]
        found = {path for path in suspects if self.is_env_file(path)}
        return [path for path in listed if path not in found]


def _reach_of(glob: str) -> Reach:
    folder, name = paths.fixed_part(glob), glob.rpartition("/")[2]
    depth = None
    if name and "**" not in glob:
        depth = glob.count("/") - folder.removeprefix("./").count("/")
    return Reach(folder, bool(name.strip("*")), depth)


def staged_path(path: str) -> Path:
    """A file's new version waits beside it, until it is renamed into place."""
    return Path(path).with_name(f".{digest(path.encode())[:12]}{STAGED}")


def bytecode_of(source: Path) -> list[Path]:
    cache = source.parent / "__pycache__"
    if source.suffix != ".py" or cache.is_symlink():
        return []
    return list(cache.glob(f"{escape(source.stem)}.*.pyc"))
