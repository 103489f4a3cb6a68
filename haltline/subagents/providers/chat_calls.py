"""The tool calls of a Chat Completions reply are put together from their pieces.

OpenAI gives each call its own index, and sends its id and name once. Other servers number every call 0, or give no
number, or make up a new id for each piece, or repeat the name in each.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from haltline.subagents.providers.base import Json


@dataclass
class PartialCall:
    fields: Json = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)
    is_freeform: bool = False

    def has_whole_arguments(self) -> bool:
        text = "".join(self.arguments).rstrip()
        if not text.endswith("}"):
            return False
        try:
            json.loads(text)
        except ValueError:
            return False
        return True


class StreamedCalls:
    def __init__(self) -> None:
        self.all: list[PartialCall] = []
        self._by_index: dict[Any, PartialCall] = {}

    def read(self, delta: Json, *, streamed: bool) -> int:
        """The result is how many characters of arguments came."""
        function = delta.get("function") or delta.get("custom") or {}
        index, call_id, name = delta.get("index"), delta.get("id"), function.get("name")
        call = self._continued(index, call_id, name) if streamed else None
        if call is None:
            call = self._by_index[index] = PartialCall()
            self.all.append(call)
        if call_id:
            call.fields.setdefault("id", call_id)
        given = {"name": name, "extra_content": delta.get("extra_content")}
        call.fields.update({key: value for key, value in given.items() if value})
        if delta.get("custom") and not delta.get("function"):
            call.is_freeform = True
        piece = function.get("input" if call.is_freeform else "arguments")
        if piece is None:
            return 0
        if not isinstance(piece, str):
            piece = json.dumps(piece)
        call.arguments.append(piece)
        return len(piece)

    def _continued(self, index: Any, call_id: Any, name: Any) -> PartialCall | None:
        """A piece belongs to an earlier call, or gives None if it starts a new one."""
        if index is None and self.all and not name:
            return self.all[-1]
        call = self._by_index.get(index)
        if call is None or not name or "name" not in call.fields:
            return call
        if call_id and call_id == call.fields.get("id"):
            return call
        if name != call.fields["name"]:
            return None
        may_be_another = bool(call_id) or index is None
        return None if may_be_another and call.has_whole_arguments() else call
