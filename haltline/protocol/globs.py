"""A path in a plan may be a file, a folder or a glob. These functions say which files it names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from haltline.protocol import paths


def matches(pattern: str, path: str) -> bool:
    if not paths.is_glob(pattern):
        return paths.covers([pattern, f"{pattern}/"], path)
    has_fixed_depth = "**" not in pattern and not pattern.endswith("/")
    if has_fixed_depth and pattern.count("/") != path.count("/"):
        return False
    with_literal_brackets = re.sub(r"[\[\] ]", r"\\\g<0>", pattern)
    return bool(gitignore_spec(f"/{with_literal_brackets}").match_file(path))


def covers(allowed: Iterable[str], path: str) -> bool:
    """An entry of `allowed_files` reaches into a folder only if it ends in a slash or in `**`."""
    return any(_covers(entry, path) for entry in allowed)


def _covers(entry: str, path: str) -> bool:
    if not paths.is_glob(entry):
        return paths.covers([entry], path)
    name = entry.rpartition("/")[2]
    return matches(entry, path) and (not name or matches(name, path.rpartition("/")[2]))


def protects(protected: Iterable[str], path: str) -> bool:
    """An entry of `protected_files` takes in all that is below a folder which it names, in any case of letters."""
    entries = (paths.fold(entry) for entry in protected)
    return any(matches(each, paths.fold(path)) for entry in entries for each in (entry, paths.tidy(f"{entry}/")))


def may_hold(folder: str, entry: str) -> bool:
    """The folder could hold a file that the entry names."""
    start = paths.fixed_part(entry)
    if paths.covers([folder], start):
        return True
    is_deep_enough = entry.endswith("/") or "**" in entry or entry.count("/") >= folder.count("/")
    return paths.covers([start], folder) and is_deep_enough


class Index:
    """An Index finds what a glob matches among many paths, without trying it on each."""

    def __init__(self, files: Sequence[str]) -> None:
        self._lines = "".join(f"/{path}\n" for path in files)
        self._found: dict[str, list[str]] = {}

    def matching(self, pattern: str) -> list[str]:
        if pattern not in self._found:
            # Each stretch between wildcards must stand in the path as it is, so the rarest leaves the fewest to try.
            stretches = re.split(r"[*?]+", "/" + pattern)
            rarest = min(filter(None, stretches), key=self._lines.count)
            self._found[pattern] = [path for path in self._holding(rarest) if matches(pattern, path)]
        return self._found[pattern]

    def _holding(self, text: str) -> Iterator[str]:
        end = 0
        while (hit := self._lines.find(text, end)) >= 0:
            start = self._lines.rfind("\n", 0, hit) + 1
            end = self._lines.index("\n", hit) + 1
            yield self._lines[start + 1 : end - 1]


@lru_cache(maxsize=1024)
def gitignore_spec(text: str) -> Any:
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            return GitIgnoreSpec.from_lines([line]) is not None
        except ValueError:
            return False  # as git does, pass over it

    return GitIgnoreSpec.from_lines(filter(is_valid, text.splitlines()))
