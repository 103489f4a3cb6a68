"""A private copy is the workspace with some changes laid over it.

For an `Overlay` nothing is copied. The real workspace is its lowest layer, the changes lie above that, and the top
layer takes whatever the command writes. It is mounted at the workspace's own path, for one command alone. Where none
can be mounted, an agent gets a `PlainCopy`.
"""

import os
import shutil
import stat
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from haltline.protocol import paths
from haltline.protocol.digest import digest
from haltline.protocol.errors import raise_if_machine_trouble
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import HOME
from haltline.system.branches import Branch
from haltline.system.stamps import Stamp, stamp_at
from haltline.workspace.branches import lending
from haltline.workspace.read import Files
from haltline.workspace.trees import layers
from haltline.workspace.trees.layers import Version
from haltline.workspace.trees.tree import Tree, remove

_GONE = Version(None, None)


class Start(Struct):
    """A start says how a copy began. With that and its folder, its changes can be read again after a crash."""

    withheld: list[str]
    made_at: int = field(default_factory=time.time_ns)
    written: set[str] = set()
    gone: set[str] = set()
    copied: dict[bytes, Stamp] = {}  # all that a plain copy began with


class Copy(Tree):
    def __init__(self, root: Path, folder: Path, start: Start) -> None:
        super().__init__(root, folder, start.withheld)
        self.start, self.files = start, folder / "top"
        self._laid, self._originals = folder / "laid", folder / "originals"

    def make(self, versions: Mapping[str, Version]) -> None:
        """Versions that do not fit together raise Faulted."""
        versions = dict.fromkeys(self._left_out(), _GONE) | dict(versions)
        self.start.written = {path for path, version in versions.items() if version.data is not None}
        self.start.written |= {above[:-1] for path in self.start.written for above in paths.folders_above(path)[1:]}
        self.start.gone = versions.keys() - self.start.written
        try:
            self._lay(versions)
        except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            name = Path(error.filename).name
            raise Faulted("bad_edit", "unwritable", f"{name} would have to be both a file and a folder") from None

    def before(self, path: str) -> Stamp | None:
        if path in self.start.gone:
            return None
        return stamp_at(self._source(path))

    def content_before(self, path: str) -> bytes:
        for place in (self._original(path), self._source(path)):
            if place.is_symlink():
                return os.fsencode(place.readlink())
            if place.exists():
                return place.read_bytes()
        return b""

    def names_before(self, folder: str) -> Collection[str]:
        places = [layer / folder for layer in (self.root, self._laid)]
        return {inside.name for place in places if place.is_dir() for inside in place.iterdir()}

    def was_edited_meanwhile(self, path: str) -> bool:
        if path in self.start.written or self._original(path).exists():
            return False
        real = self.before(path)
        return real is not None and real.changed > self.start.made_at

    def keep_original(self, path: str, data: bytes) -> None:
        kept = self._original(path)
        if not (path in self.start.written or kept.exists()):
            self._originals.mkdir(exist_ok=True)
            staged = kept.with_suffix(".new")
            staged.write_bytes(data)
            staged.replace(kept)

    def _lay(self, versions: Mapping[str, Version]) -> None:
        raise NotImplementedError

    def _source(self, path: str) -> Path:
        return (self._laid if path in self.start.written else self.root) / path

    def _original(self, path: str) -> Path:
        return self._originals / digest(os.fsencode(path))

    def _left_out(self) -> set[str]:
        """A file that is withheld is left out under each of its names: as a link, its target and its hard links."""
        places = []
        for named in (self.root / path for path in (HOME, *self.withheld)):
            places += [Path(os.path.realpath(named.parent), named.name), Path(os.path.realpath(named))]
            if named.is_file() and named.stat().st_nlink > 1:
                places += _hard_links(self.root, named.stat())
        inside = (place for place in places if self.root in place.parents and os.path.lexists(place))
        # A branch's worktree may hold such a link. Naming that would lay the folders above it, and so uncover them.
        inside = (place for place in inside if self.root / HOME not in place.parents)
        return {place.relative_to(self.root).as_posix() for place in inside}


class Overlay(Copy):
    def __init__(self, root: Path, folder: Path, start: Start, installed: Path | None = None) -> None:
        """`installed` is what `installed.set_aside` has kept of an agent's copy."""
        super().__init__(root, folder, start)
        # The kernel leaves a whiteout out of a listing only if its folder is in two layers, so this one has them all.
        self._folders = folder / "folders"
        self.layers = (self._laid, self._folders, *([installed / "top"] if installed else []), root)
        self.earlier_caches = installed / "caches" if installed else None

    def _lay(self, versions: Mapping[str, Version]) -> None:
        if self.branch:
            versions = self._renew(self.branch, versions)
        layers.Layer(self.root, self._laid, self._folders).lay(versions)
        self.files.mkdir()
        layers.make_like(self.files, self.root)

    def _renew(self, branch: Branch, versions: Mapping[str, Version]) -> dict[str, Version]:
        """The workspace's files join the versions. Those of the rest of the repository get a layer of their own."""
        self.around.mkdir()
        taken = {*versions, *self.start.written}
        inside = {}
        for path, version in lending.renewed(branch).items():
            if not (real := branch.worktree / path).is_relative_to(self.root):
                layers.write(self.around / path, version, real)
            elif taken.isdisjoint(map(str, (name := real.relative_to(self.root), *name.parents))):
                inside[name.as_posix()] = version
        return {**inside, **versions}


class PlainCopy(Copy):
    def before(self, path: str) -> Stamp | None:
        copied = self.start.copied.get(os.fsencode(path))
        return copied and (copied if stat.S_ISDIR(copied.mode) else super().before(path))

    def is_untouched(self, path: str, found: Stamp) -> bool:
        return not stat.S_ISDIR(found.mode) and self.start.copied.get(os.fsencode(path)) == found

    def _lay(self, versions: Mapping[str, Version]) -> None:
        left_out = set(versions)
        if not (self.root / ".git").is_dir() or (self.root / ".git").is_symlink():
            left_out.add(".git")  # it would lead git to the real repository
        self._copy_folder("", left_out)
        self._laid.mkdir()
        for path, version in versions.items():
            if version.data is not None:
                layers.write(self._laid / path, version, self.root / path)
                remove(self.files / path)  # a folder of this name
                (self.files / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self._laid / path, self.files / path)
        self._note(*self.start.written)

    def _copy_folder(self, folder: str, left_out: set[str]) -> None:
        (self.files / folder).mkdir()
        for real in (self.root / folder).iterdir():
            path = folder + real.name
            if path in left_out or real == self.folder:
                continue
            try:
                mode = real.lstat().st_mode
                if stat.S_ISDIR(mode):
                    self._copy_folder(f"{path}/", left_out)
                    self._note(path)
                elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    shutil.copy2(real, self.files / path, follow_symlinks=False)
                    self._note(path)
            except OSError as error:  # what cannot be read, or has just gone, is left out
                raise_if_machine_trouble(error)

    def _note(self, *copied: str) -> None:
        self.start.copied |= {os.fsencode(path): Stamp.of((self.files / path).lstat()) for path in copied}


def versions_of(files: Files, contents: Contents, changes: Sequence[Change]) -> dict[str, Version]:
    """Each file is given as it would be once these changes had landed, in order."""
    versions: dict[str, Version] = {}
    for change in changes:
        if not files.is_direct(change.path):
            raise Faulted("out_of_scope", "link", f"{change.path} is, or lies behind, a link")
        mode = None
        if change.path in versions:
            mode = versions[change.path].mode
        elif not files.is_folder(change.path):
            mode = files.mode(change.path)
        if change.after is None:
            versions[change.path] = _GONE
        else:
            versions[change.path] = Version(contents.verbatim(change.after), change.mode_after(mode))
    return versions


def _hard_links(root: Path, wanted: os.stat_result) -> list[Path]:
    found = []
    for folder, _, names in os.walk(root):
        for place in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError, PermissionError):
                if os.path.samestat(place.lstat(), wanted):
                    found.append(place)
    return found
