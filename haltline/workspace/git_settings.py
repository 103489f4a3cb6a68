"""Git's settings and hooks could let a confined command have its code run later, unconfined.

Landlock cannot keep one folder of a workspace from a command that may write the rest, so these are put back afterwards.
"""

import stat
from contextlib import suppress
from pathlib import Path

from haltline.system.stamps import stamp_at
from haltline.workspace.trees.tree import remove

_Kept = dict[Path, tuple[bytes, int]]


class GitSettings:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._before = self._read()

    def put_back(self, aside: Path) -> list[str]:
        """The command's version of each changed file is moved into the folder `aside`, and its path is returned."""
        now, changed = self._read(), []
        for place in sorted(now.keys() | self._before.keys()):
            if now.get(place) == self._before.get(place):
                continue
            changed.append(place.relative_to(self._root).as_posix())
            if stamp_at(place):
                (aside / changed[-1]).parent.mkdir(parents=True, exist_ok=True)
                remove(aside / changed[-1])
                place.rename(aside / changed[-1])
            if place in self._before:
                self._write(place, *self._before[place])
        return changed

    def _read(self) -> _Kept:
        """In a linked work tree, .git is a file that names the real folder."""
        git, found = self._root / ".git", {}
        places = [git, git / "commondir", git / "hooks", *git.glob("hooks/*"), *git.glob("config*")]
        for place in [*places, *git.glob("modules/*/config"), *git.glob("modules/*/hooks/*")]:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                mode = place.lstat().st_mode
                if stat.S_ISLNK(mode):
                    found[place] = (bytes(place.readlink()), mode)
                elif stat.S_ISREG(mode):
                    found[place] = (place.read_bytes(), mode)
        return found

    def _write(self, place: Path, data: bytes, mode: int) -> None:
        place.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(mode):
            place.symlink_to(data)
        else:
            place.write_bytes(data)
            place.chmod(stat.S_IMODE(mode))
