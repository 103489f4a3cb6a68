"""Patterns are read as JavaScript reads them. Without its `u` flag it forgives much that other engines refuse."""

import json
import re

_ESCAPE = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\[pPux]\{[^{}]*\}|\\."
# JavaScript takes {,n} as text and Python as a count. It is left as it is, so that loading refuses it.
_COUNT = r"\{\d+(?:,\d*)?\}|\{,\d+\}"
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\\\]])*+\]|{_COUNT}|\(\?.|.", re.DOTALL)
_TOKEN_IN_CLASS = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_SET = re.compile(r"\\[dDwWsSpP]")
_SYNTAX = "^$\\.*+?()[]{}|/"
_BEYOND_PLAIN = re.compile(r"\(\?[^:]|\\[1-9kbBAzZ]|.*\\[pP]\{", re.DOTALL)


def portable(pattern: str) -> str:
    """The pattern is respelled so that strict engines read it as JavaScript does."""
    return "".join(map(_token, _TOKEN.findall(pattern)))


def is_plain(pattern: str) -> bool:
    return not any(map(_BEYOND_PLAIN.match, _TOKEN.findall(pattern)))


def most_repetitions(pattern: str) -> int:
    counts = [token for token in _TOKEN.findall(pattern) if token.startswith("{")]
    return max((int(number) for count in counts for number in re.findall(r"\d+", count)), default=0)


def _token(token: str) -> str:
    if token in ("{", "}", "]"):
        return "\\" + token
    if token == "[^]":
        return r"[\s\S]"
    if token == "[]":
        return r"[^\s\S]"
    if token.startswith("[") and token.endswith("]"):
        return _character_class(token)
    return _without_needless_escape(token, _SYNTAX)


def _character_class(text: str) -> str:
    opening = "[^" if text.startswith("[^") else "["
    tokens = [
        _without_needless_escape(token, _SYNTAX + "-") for token in _TOKEN_IN_CLASS.findall(text[len(opening) : -1])
    ]
    tokens = [r"\[" if token == "[" else token for token in tokens]
    at = 0
    while at + 2 < len(tokens):
        first, middle, last = tokens[at : at + 3]
        if middle != "-":
            at += 1
            continue
        if _SET.match(first) or _SET.match(last):  # as in [\w-.], which is no range
            tokens[at : at + 3] = [r"\-" if token == "-" else token for token in (first, middle, last)]
        at += 3
    return f"{opening}{''.join(tokens)}]"


def _without_needless_escape(token: str, special: str) -> str:
    if token.startswith("\\u") and token.count("\\u") == 2:  # a surrogate pair
        return str(json.loads(f'"{token}"'))
    if len(token) == 2 and token[0] == "\\" and not token[1].isalnum() and token[1] not in special:
        return token[1]
    return token
