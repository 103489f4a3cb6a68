"""Whether a path in a plan, which may be a file, a folder or a glob, names a given file."""

import re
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


@lru_cache(maxsize=1024)
def gitignore_spec(text: str) -> Any:
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            return GitIgnoreSpec.from_lines([line]) is not None
        except ValueError:
            return False  # as git does, pass over it

    return GitIgnoreSpec.from_lines(filter(is_valid, text.splitlines()))
