r"""A path with `{a,b}` stands for one path for each alternative.

They are spelled out once, as the plan is read, and before any value is filled in. So a brace means nothing to the code
that matches globs, and a brace or a comma in an item or an input is plain text. So are `\{`, and braces with no comma.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from haltline.briefs import slots
from haltline.briefs.source import Place
from haltline.protocol import limits
from haltline.protocol.results import Problem

_TOKEN = re.compile(rf"\\(?=[^,}}]*\}}){slots.SHAPE}|{slots.ANY.pattern}|\\[{{}},]|[{{}},]|[^\\{{}},]+|\\")


class _TooMany(Exception):
    pass


class Spelled(list[str]):
    """These are the alternatives of a list of patterns, each with the number of the pattern that it came from."""

    def __init__(self, paths: Iterable[str], origins: Iterable[int]) -> None:
        super().__init__(paths)
        self.origins = list(origins)


def origins(paths: Sequence[str]) -> Sequence[int]:
    return paths.origins if isinstance(paths, Spelled) else range(len(paths))


def changed(paths: Sequence[str], change: Callable[[str], str]) -> Spelled:
    return Spelled(map(change, paths), origins(paths))


def spare(paths: Sequence[str], templates: Sequence[str], is_there: Callable[[str], object]) -> set[str]:
    """A pattern is matched if any of its alternatives is, and the others are then spare.

    The `paths` are the `templates` that were spelled out, one for one, perhaps with an item filled in.
    """
    patterns: dict[int, list[str]] = {}
    for origin, path in zip(origins(templates), paths, strict=True):
        patterns.setdefault(origin, []).append(path)
    unneeded, needed = set[str](), set[str]()
    for group in patterns.values():
        absent = {path for path in group if len(group) > 1 and not is_there(path)}
        if absent and absent != set(group):
            unneeded |= absent
        else:
            needed.update(group)
    return unneeded - needed


def spelled_out(patterns: Sequence[str], place: Callable[[int], Place], problems: list[Problem]) -> Spelled:
    found = Spelled([], [])
    for number, pattern in enumerate(patterns):
        try:
            paths = _alternatives(pattern)
        except _TooMany:
            message = f'the braces in "{pattern[:60]}" pass the limit of {limits.ALTERNATIVES} alternatives'
            problems.append(place(number).problem(message, "use * for some of them"))
            paths = ["./"]  # it stands in for them, so that no second mistake is reported
        found += paths
        found.origins += [number] * len(paths)
    return found


@dataclass
class _Group:
    earlier: list[str] = field(default_factory=list)  # what the parts before its last comma come to
    current: list[str] = field(default_factory=lambda: [""])

    def append(self, endings: Sequence[str]) -> None:
        if len(self.earlier) + len(self.current) * len(endings) > limits.ALTERNATIVES:
            raise _TooMany
        self.current = [start + ending for start in self.current for ending in endings]


def _alternatives(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    if pattern.count("{") + pattern.count(",") > 4 * limits.ALTERNATIVES:
        raise _TooMany
    tokens = [token[0] for token in _TOKEN.finditer(pattern)]
    paired = _paired(tokens)
    groups = [_Group()]
    for place, token in enumerate(tokens):
        group = groups[-1]
        if place in paired and token == "{":
            groups.append(_Group())
        elif place in paired:
            groups.pop()
            if group.earlier:
                groups[-1].append([*group.earlier, *group.current])
            else:
                groups[-1].append([f"{{{text}}}" for text in group.current])
        elif token == "," and len(groups) > 1:
            group.earlier, group.current = [*group.earlier, *group.current], [""]
        else:
            group.append([token[1] if token in ("\\{", "\\}", "\\,") else token])
    return list(dict.fromkeys(groups[0].current))


def _paired(tokens: Sequence[str]) -> set[int]:
    paired: set[int] = set()
    opened = []
    for place, token in enumerate(tokens):
        if token == "{":
            opened.append(place)
        elif token == "}" and opened:
            paired |= {opened.pop(), place}
    return paired
