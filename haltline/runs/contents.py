"""Prompts, replies, turns and files are stored verbatim and once, by digest.

A configured credential is stored as a mark that names its variable, and the content is then "sealed". Work that goes
on from a content reads it `verbatim`, which takes the value back from the environment. Whatever is only shown reads it
`sealed`, and keeps the mark.
"""

from typing import Any, TypeVar

import msgspec

from haltline.protocol.digest import digest
from haltline.protocol.errors import Refused
from haltline.protocol.reply.judge import Reply
from haltline.protocol.secrets import Secrets, map_texts
from haltline.runs.storage.ledger import Ledger

T = TypeVar("T")
_json = msgspec.json


class Contents:
    def __init__(self, ledger: Ledger, secrets: Secrets) -> None:
        self._ledger, self.secrets = ledger, secrets

    def put(self, data: bytes, like: str | None = None) -> str:
        """`like` names a content that this one may repeat much of, and then takes less room."""
        name, stored = digest(data), data
        if self.secrets.suspects(data):
            stored = self.secrets.seal(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        self._ledger.put(name, stored, stored != data, like)
        return name

    def put_text(self, text: str, like: str | None = None) -> str:
        return self.put(text.encode(errors="backslashreplace"), like)

    def put_value(self, value: object) -> str:
        return self.put_json(_json.encode(value))

    def put_json(self, data: bytes) -> str:
        """JSON is sealed string by string, so that it stays JSON and no escape can hide a credential."""
        stored = data
        if self.secrets.suspects(data) or b"\\u" in data or b"\\/" in data:
            value = _json.decode(data)
            if (sealed := map_texts(value, self.secrets.seal)) != value:
                data, stored = _json.encode(value), _json.encode(sealed)
        name = digest(data)
        self._ledger.put(name, stored, stored != data)
        return name

    def verbatim(self, name: str) -> bytes:
        data, sealed = self._ledger.get(name)
        if sealed:
            data = self.secrets.unseal(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            _check(name, data)
        return data

    def verbatim_value(self, name: str, kind: type[T]) -> T:
        data, sealed = self._ledger.get(name)
        if sealed:
            data = _json.encode(map_texts(_json.decode(data), self.secrets.unseal))
            _check(name, data)
        return _json.decode(data, type=kind)

    def verbatim_text(self, name: str) -> str:
        return self.verbatim(name).decode(errors="replace")

    def sealed(self, name: str) -> bytes:
        return self._ledger.get(name)[0]

    def sealed_text(self, name: str) -> str:
        return self.sealed(name).decode(errors="replace")

    def sealed_value(self, name: str) -> Any:
        return _json.decode(self.sealed(name))

    def sealed_reply(self, name: str) -> Reply:
        return _json.decode(self.sealed(name), type=Reply)


def _check(name: str, data: bytes) -> None:
    if digest(data) != name:
        raise Refused(
            "something that this work goes on from held a credential, which is never stored, and its variable no "
            "longer has that value. Set it as it was, or start the unit over with: haltline run --fresh"
        )
