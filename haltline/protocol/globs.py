"""A path in a plan may be a file, a folder or a glob. These functions say which files it names."""

import re
from collections.abc import Iterator, Sequence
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
