"""Secrets are found in text, whole or cut, and kept out of storage and out of requests.

A configured credential is *sealed* wherever it is stored, and put back when work goes on from that text. In a command's
or a tool's output it is *masked* for good, and so are the other secrets that such output may hold.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

SHORTEST = 8  # a shorter value is a stand-in such as "none", and would match ordinary words
# Longer stand-ins, which the guides to local servers tell people to set. They are words, and protect nothing.
_STAND_INS = {"anything", "lm-studio", "no-key-required", "not-needed", "not-required", "placeholder"}
_STAND_INS |= {"sk-no-key-required"}
# The passwords of services on a developer's own machine. They are words that code is full of.
_COMMON = {"postgres", "postgresql", "password", "changeme", "localhost", "development", "minioadmin", "rabbitmq"}
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CRED|AUTH|DSN|UR[LI]|COOKIE|_PAT$|_PWD$", re.IGNORECASE)
_MASKED_FRAGMENT = 16  # a shorter piece may be a prefix that every key of a service has, and that its users' docs show
_FRAGMENT = 11  # every piece this long holds one of the probes below
_AT_END = 5  # a text that was cut gives away less before it is hidden
_MARK = re.compile(r"\[credential (\S+) (\d+):(\d+)\]")

Span = tuple[int, int, str, int]  # start and end in the text, the credential's name, and the offset in its value


def is_secret(value: str) -> bool:
    return len(value) >= SHORTEST and value.lower().replace("_", "-") not in _STAND_INS


def suggests_a_secret(variable: str) -> bool:
    return _SECRET_NAME.search(variable) is not None


class Secrets:
    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self._given = dict(values or {})  # A stored mark must open even if its value is only a stand-in.
        self._only_masked: Secrets | None = None
        self._index()

    def learn(self, name: str, value: str) -> None:
        if value not in self._given.values():
            self._given = {**self._given, name: value}
            self._index()

    def mask_too(self, name: str, value: str) -> None:
        """The secret is no credential of the plan's, such as a value from a .env file, so it is never sealed."""
        self._only_masked = self._only_masked or Secrets()
        given = self._only_masked._given
        self._only_masked.learn(f"{name}/{len(given)}" if name in given else name, value)

    def held_by(self, text: str) -> str | None:
        """The answer names a credential that stands whole in the text."""
        for name, value in self._values.items():
            if value in text and value.lower() not in _COMMON:
                return _variable(name)
        return None

    def may_need_masking(self, data: bytes) -> bool:
        return self.suspects(data) or (self._only_masked is not None and self._only_masked.suspects(data))

    def mask(self, text: str) -> str:
        pieces, reached = [], 0
        for start, end, name, _ in self.spans(text):
            value = self._values[name]
            if end - start >= min(_MASKED_FRAGMENT, len(value)) and value.lower() not in _COMMON:
                pieces += [text[reached:start], _mask(name)]
                reached = end
        text = "".join(pieces) + text[reached:]
        return self._only_masked.mask(text) if self._only_masked else text

    def new_mask(self, before: str, after: str) -> str | None:
        """A model has copied any mask that a file's new text has and its old text lacked."""
        for mask in map(_mask, self._values):
            if mask in after and mask not in before:
                return mask
        return self._only_masked.new_mask(before, after) if self._only_masked else None

    def _index(self) -> None:
        """Each table is replaced whole, because other threads may be reading it."""
        values = {name: value for name, value in self._given.items() if is_secret(value)}
        for name, value in list(values.items()):
            if "://" in value:  # its scheme and host are in ordinary text too, so only its opaque parts are secrets
                del values[name]
                values |= {f"{name}/{n}": part for n, part in enumerate(_opaque_parts(value))}
        for name, value in list(values.items()):
            if (escaped := json.dumps(value)[1:-1]) != value:
                values[f"{name}/json"] = escaped
        self._values = values
        self._probes = [
            (name, value, at, value[at : at + SHORTEST])
            for name, value in values.items()
            for at in range(0, len(value) - SHORTEST + 1, 4)
        ]
        self._byte_probes = [probe.encode(errors="replace") for *_, probe in self._probes]

    def suspects(self, data: bytes) -> bool:
        """This quick test is never wrong when it says no."""
        return any(probe in data for probe in self._byte_probes)

    def spans(self, text: str, *, may_be_cut: bool = False) -> list[Span]:
        """The spans hold a credential or a piece of one. They are in order, and do not overlap."""
        found = set(self._fragments(text))
        if may_be_cut:
            found.update(self._cut_off(text))
        return _without_overlaps(found)

    def _fragments(self, text: str) -> Iterator[Span]:
        """Each hit of a probe is grown both ways, for as long as the text agrees with the credential."""
        for name, value, at, probe in self._probes:
            hit = text.find(probe)
            while hit >= 0:
                shift = hit - at  # where the whole value would start in the text
                low, high = at, at + SHORTEST  # the part of the value that is known to match
                if shift >= 0 and text.startswith(value, shift):
                    low, high = 0, len(value)
                while low > 0 and shift + low > 0 and text[shift + low - 1] == value[low - 1]:
                    low -= 1
                while high < len(value) and text[shift + high : shift + high + 1] == value[high]:
                    high += 1
                if high - low >= min(_FRAGMENT, len(value)):
                    yield shift + low, shift + high, name, low
                hit = text.find(probe, hit + 1)

    def _cut_off(self, text: str) -> Iterator[Span]:
        """A text may end with the start of a credential that is too short for the probes."""
        for name, value in self._values.items():
            for size in range(_AT_END, min(_FRAGMENT, len(value))):
                if text.endswith(value[:size]):
                    yield len(text) - size, len(text), name, 0

    def seal(self, text: str) -> str:
        """Each credential gives way to a mark from which only its holder can restore it."""
        if len(text) < SHORTEST:
            return text
        pieces, reached = [], 0
        for start, end, name, offset in self.spans(text):
            pieces += [text[reached:start], f"[credential {name} {offset}:{offset + end - start}]"]
            reached = end
        return "".join(pieces) + text[reached:]

    def unseal(self, text: str) -> str:
        def restore(mark: re.Match[str]) -> str:
            name, start, end = mark.groups()
            value = self._values.get(name) or self._given.get(name)
            return value[int(start) : int(end)] if value else mark[0]

        return _MARK.sub(restore, text)


def _variable(name: str) -> str:
    """A part or another spelling of a value has its variable's name, a slash and a suffix."""
    return name.partition("/")[0]


def _mask(name: str) -> str:
    return f"[redacted {_variable(name)}]"


def _without_overlaps(found: Iterable[Span]) -> list[Span]:
    spans, reached = [], 0
    for start, end, name, offset in sorted(found, key=lambda span: (span[0], -span[1])):
        if end > reached:
            skipped = max(0, reached - start)
            spans.append((start + skipped, end, name, offset + skipped))
            reached = end
    return spans


def _opaque_parts(url: str) -> list[str]:
    """The opaque parts are the password, and each later piece that does not read as a word or an address."""
    login, _, rest = url.partition("://")[2].rpartition("@")
    password = login.split(":")[-1]
    word_or_address = r"[a-z_-]{1,20}|[\w-]+(\.[a-z\d-]+)+"
    pieces = [piece for piece in re.split(r"[/:?&=#]", rest) if not re.fullmatch(word_or_address, piece)]
    return [part for part in (password, *pieces) if len(part) >= SHORTEST]


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(item, change) for item in value]
    return value
