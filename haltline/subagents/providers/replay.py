"""Earlier turns are sent back with each request, and may have been made by another model, or behind another prompt.

Claude signs its thinking over the tools and messages that came before it, and refuses it behind any others. So each
turn remembers a digest of those, and goes back as it came only while that digest holds. The digest is taken from the
messages as they are sent, before any cache mark, so it does not matter what made them change.
"""

import hashlib
import re
from typing import Any

import msgspec
from msgspec import structs

from haltline.protocol.dialects.table import Dialect
from haltline.protocol.messages import Request, Turn

_encode = msgspec.json.Encoder(order="sorted").encode


class Replay:
    def __init__(self, request: Request, dialect: Dialect) -> None:
        self._request, self._dialect = request, dialect
        self._hash = hashlib.sha256(_encode([(tool.name, tool.description, tool.schema) for tool in request.tools]))
        self._hashed = 0  # messages

    def prefix(self, messages: list[dict[str, Any]]) -> str:
        """The list may have grown since the last call, but what it held then must be unchanged."""
        for message in messages[self._hashed :]:
            self._hash.update(_encode(message))
        self._hashed = len(messages)
        return self._hash.hexdigest()[:32]

    def fitted(self, turn: Turn, messages: list[dict[str, Any]]) -> tuple[Turn, bool]:
        """The turn is to follow the messages. It comes with whether its native form may go as it is.

        A model gets its own ids back. Another model's turn has no native form, and ids that this service takes.
        """
        if turn.origin == self._request.origin:
            return turn, turn.prefix == self.prefix(messages)
        calls = [
            call if re.fullmatch(self._dialect.call_ids, call.id) else structs.replace(call, id=portable_id(call.id))
            for call in turn.calls
        ]
        return structs.replace(turn, calls=calls, native=None), False


def portable_id(seed: str) -> str:
    """Every service takes nine letters and digits as the id of a tool call."""
    return hashlib.sha256(seed.encode()).hexdigest()[:9]
