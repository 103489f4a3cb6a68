"""One layer of an overlay holds the changes that are to be tested.

Those changes may land in the real workspace while the overlay is mounted. The layer therefore covers every name that a
landing touches: the file, its staged version, its bytecode, and what a commit replaces in .git.
"""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from haltline.protocol import paths
from haltline.protocol.digest import digest
from haltline.workspace.read import bytecode_of, staged_path

OPAQUE = "user.overlay.opaque"  # the kernel's mark on a folder that hides the one below it

# The digest that each file has had in any copy, by its path, size and whole second.
_stamps: dict[tuple[Path, int, int], str] = {}


class Version(NamedTuple):
    data: bytes | None  # None if the file is deleted
    mode: int | None


class Layer:
    def __init__(self, root: Path, place: Path, folders: Path) -> None:
        """`folders` is a second layer, which gets the same folders and no files."""
        self._root, self._place, self._folders = root, place, folders

    def lay(self, versions: Mapping[str, Version]) -> None:
        self._place.mkdir()
        self._folders.mkdir()
        for path, version in versions.items():
            if version.data is not None:
                write(self._room_for(path), version, self._root / path)
        for path, version in versions.items():
            if version.data is None:
                self._white_out(path)
            self._white_out(staged_path(path).as_posix())
            for compiled in bytecode_of(self._root / path):
                self._white_out(compiled.relative_to(self._root).as_posix())
        self._pin_git()
        for folder, _, _ in os.walk(self._place, topdown=False):
            make_like(Path(folder), self._root / Path(folder).relative_to(self._place))

    def _room_for(self, path: str) -> Path:
        for layer in (self._place, self._folders):
            (layer / path).parent.mkdir(parents=True, exist_ok=True)
        return self._place / path

    def _white_out(self, path: str) -> None:
        """A device numbered 0 hides what is below it. Anyone may make one."""
        above = [self._place / folder for folder in paths.folders_above(path)]
        if any(place.exists() and not place.is_dir() for place in above) or (self._place / path).exists():
            return  # a file has taken its folder's place, or a folder its own
        os.mknod(self._room_for(path), stat.S_IFCHR, 0)

    def _pin_git(self) -> None:
        git = self._root / ".git"
        if git.is_symlink() or not (git / "HEAD").is_file():
            return
        names = ["HEAD", "index", "packed-refs"]
        head = os.fsdecode((git / "HEAD").read_bytes()).strip()
        if head.startswith("ref: refs/heads/") and ".." not in head:
            names.append(head.removeprefix("ref: "))
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError, FileExistsError):
                pinned = self._room_for(f".git/{name}")
                shutil.copy2(git / name, pinned)
                _own_like(pinned, (git / name).stat())
            self._white_out(f".git/{name}.lock")


def write(file: Path, version: Version, real: Path) -> None:
    """Caches know a file by its size and its whole second, so no pair stands for two versions."""
    assert version.data is not None
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(version.data)
    name, size, second = digest(version.data), len(version.data), int(file.stat().st_mtime)
    taken = None
    with suppress(FileNotFoundError, NotADirectoryError):
        found = real.stat()
        taken = (found.st_size, int(found.st_mtime))
        _own_like(file, found)
    while (size, second) == taken or _stamps.setdefault((real, size, second), name) != name:
        second += 1
        os.utime(file, (second, second))
    if version.mode is not None:
        file.chmod(version.mode)


def make_like(folder: Path, real: Path) -> None:
    """An overlay shows the owner and the mode that a folder has in its highest layer."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR((found := real.lstat()).st_mode):
            _own_like(folder, found)
            folder.chmod(stat.S_IMODE(found.st_mode))


def is_whiteout(found: os.stat_result) -> bool:
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == 0


def is_opaque(folder: int) -> bool:
    return OPAQUE in os.listxattr(folder) and os.getxattr(folder, OPAQUE) == b"y"


def _own_like(place: Path, real: os.stat_result) -> None:
    with suppress(OSError):  # only root may give a file away
        os.chown(place, real.st_uid, real.st_gid)
