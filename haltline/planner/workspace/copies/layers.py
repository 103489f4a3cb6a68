"""The folders from which a copy is mounted, and how changes are laid in them.

Changes that a copy holds may land in the real workspace while it is mounted. The top layer therefore covers every name
that a landing touches: the file, its staged version, its bytecode, and what a commit replaces in .git.
"""

import glob
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from haltline.planner.workspace.read import staged_path
from haltline.protocol import paths
from haltline.protocol.digest import digest

OPAQUE = "user.overlay.opaque"  # the kernel's mark on a folder that hides the one below it

# The digest that each file has had in any copy, by its path, size and whole second.
_stamps: dict[tuple[Path, int, int], str] = {}


class Version(NamedTuple):
    data: bytes | None  # None if the file is deleted
    mode: int | None


class Layers:
    def __init__(self, root: Path, folder: Path) -> None:
        self.root, self.folder, self.top = root, folder, folder / "top"
        self._work = folder / "work"
        # The kernel leaves a whiteout out of a listing only if its folder is in two layers, so this one has them all.
        self._folders = folder / "folders"

    @property
    def mount(self) -> list[str]:
        """Arguments for bubblewrap."""
        below = ["--overlay-src", str(self.root), "--overlay-src", str(self._folders)]
        return [*below, "--overlay", str(self.top), str(self._work), str(self.root)]

    def lay(self, versions: Mapping[str, Version]) -> None:
        for layer in (self.top, self._work, self._folders):
            layer.mkdir()
        written = {path: version for path, version in versions.items() if version.data is not None}
        for path, version in written.items():
            self._write(path, version)
        for path in versions:
            if path not in written:
                self._white_out(path)
            self._white_out(staged_path(path).as_posix())
            self._hide_bytecode(Path(path))
        self._pin_git()
        for folder, _, _ in os.walk(self.top, topdown=False):
            real = self.root / Path(folder).relative_to(self.top)
            with suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISDIR((found := real.lstat()).st_mode):
                    _own_like(Path(folder), found)
                    Path(folder).chmod(stat.S_IMODE(found.st_mode))

    def _place(self, path: str) -> Path:
        for layer in (self.top, self._folders):
            (layer / path).parent.mkdir(parents=True, exist_ok=True)
        return self.top / path

    def _write(self, path: str, version: Version) -> None:
        """Caches know a file by its size and its whole second, so no pair stands for two versions."""
        assert version.data is not None
        file, real, name = self._place(path), self.root / path, digest(version.data)
        file.write_bytes(version.data)
        size, second = len(version.data), int(file.stat().st_mtime)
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

    def _white_out(self, path: str) -> None:
        """A device numbered 0 hides what is below it. Anyone may make one."""
        above = [self.top / folder for folder in paths.folders_above(path)]
        if any(place.exists() and not place.is_dir() for place in above) or (self.top / path).exists():
            return  # a file has taken its folder's place, or a folder its own
        os.mknod(self._place(path), stat.S_IFCHR, 0)

    def _hide_bytecode(self, source: Path) -> None:
        cache = source.parent / "__pycache__"
        if source.suffix == ".py" and not (self.root / cache).is_symlink():
            for compiled in (self.root / cache).glob(f"{glob.escape(source.stem)}.*.pyc"):
                self._white_out((cache / compiled.name).as_posix())

    def _pin_git(self) -> None:
        git = self.root / ".git"
        if git.is_symlink() or not (git / "HEAD").is_file():
            return
        names = ["HEAD", "index", "packed-refs"]
        head = os.fsdecode((git / "HEAD").read_bytes()).strip()
        if head.startswith("ref: refs/heads/") and ".." not in head:
            names.append(head.removeprefix("ref: "))
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError, FileExistsError):
                pinned = self._place(f".git/{name}")
                shutil.copy2(git / name, pinned)
                _own_like(pinned, (git / name).stat())
            self._white_out(f".git/{name}.lock")


def remove(folder: Path) -> None:
    """Also what the kernel or a command has made unreadable. What will not go is left for the next writer."""
    with suppress(RecursionError):
        for parent, names, _ in os.walk(folder):
            for inside in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not inside.is_symlink():
                        inside.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _own_like(place: Path, real: os.stat_result) -> None:
    with suppress(OSError):  # only root may give a file away
        os.chown(place, real.st_uid, real.st_gid)
