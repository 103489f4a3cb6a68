"""Each request of a coding agent repeats the conversation so far, and only what is new in its body is stored.

Every message is stored by itself, and so is every other field of the body, such as the tools. A link names one message
and the link before it, so one digest names a whole list, and lists that begin alike share their links. Cache marks move
from turn to turn, so they are kept apart from their messages.
"""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from haltline.protocol.digest import digest
from haltline.runs.contents import Contents

_LISTS = ("messages", "input")
_MARK = "cache_control"


class _Mark(Struct, array_like=True):
    message: int
    block: int
    value: Any


class _Link(Struct, array_like=True):
    earlier: str | None
    message: str


class _Body(Struct, omit_defaults=True):
    fields: str  # names a map of each field to the digest of its value, which is None for the list of messages
    last: str | None  # the link of the last message
    marks: list[_Mark] = []


class Bodies:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._names: dict[str, str] = {}  # of what is stored already, which need not be searched for credentials again

    def put(self, body: dict[str, Any]) -> str:
        list_key = next((key for key in _LISTS if isinstance(body.get(key), list)), None)
        fields = {key: None if key == list_key else self._put(value) for key, value in body.items()}
        last = None
        marks: list[_Mark] = []
        for number, message in enumerate(body[list_key] if list_key else ()):
            last = self._put(_Link(last, self._put(_unmarked(message, number, marks))))
        return self._put(_Body(self._put(fields), last, marks))

    def _put(self, value: object) -> str:
        data = msgspec.json.encode(value)
        key = digest(data)
        if key not in self._names:
            self._names[key] = self._contents.put_json(data)
        return self._names[key]


def read_body(name: str, value_of: Callable[[str], Any]) -> dict[str, Any]:
    """`value_of` reads one stored value, sealed or verbatim."""
    stored = msgspec.convert(value_of(name), _Body)
    messages = []
    link_name = stored.last
    while link_name:
        link = msgspec.convert(value_of(link_name), _Link)
        messages.append(value_of(link.message))
        link_name = link.earlier
    messages.reverse()
    for mark in stored.marks:
        messages[mark.message]["content"][mark.block][_MARK] = mark.value
    return {key: value_of(field) if field else messages for key, field in value_of(stored.fields).items()}


def _unmarked(message: Any, number: int, marks: list[_Mark]) -> Any:
    """The marks that are taken out are added to `marks`. Only a last key can be put back in its place."""
    if not (isinstance(message, dict) and isinstance(message.get("content"), list)):
        return message
    blocks = list(message["content"])
    for index, block in enumerate(blocks):
        if isinstance(block, dict) and next(reversed(block), None) == _MARK:
            blocks[index] = dict(block)
            marks.append(_Mark(number, index, blocks[index].pop(_MARK)))
    return message | {"content": blocks}
