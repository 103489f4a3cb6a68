"""A plan's own files are those that it is made of. A unit that could rewrite them could lift its own limits."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from haltline.protocol import globs, paths


class OwnFiles:
    """The set is filled while the plan is read. Names are compared as a file system that ignores case would."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._paths: dict[str, str] = {}  # by their folded spelling
        self._globs: list[str] = []

    def __contains__(self, path: object) -> bool:
        folded = paths.fold(str(path))
        return folded in self._paths or any(_matches(glob, folded) for glob in self._globs)

    def add(self, path: str) -> None:
        """A link counts under its own name and under its target's."""
        place = self._root / path
        for root, file in ((self._root, os.path.normpath(place)), (self._root.resolve(), os.path.realpath(place))):
            inside = Path(os.path.relpath(file, root)).as_posix()
            self._paths[paths.fold(inside)] = inside

    def add_glob(self, glob: str) -> None:
        """A new file that this glob matches would become a brief."""
        self._globs.append(paths.fold(paths.tidy(glob)).replace("[", "[[]"))

    def below(self, allowed: tuple[str, ...]) -> list[str]:
        """These entries reach the files through a folder or a glob, and do not name them."""
        return [
            path
            for path in self._paths.values()
            if globs.covers(allowed, path) and path not in allowed and not paths.objection(path)
        ]


def _matches(glob: str, path: str) -> bool:
    if "**" in glob:
        return fnmatchcase(path, glob.replace("**/", "*"))
    return glob.count("/") == path.count("/") and fnmatchcase(path, glob)
