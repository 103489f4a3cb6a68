"""The three APIs have this much in common."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from haltline.protocol.dialects.table import Dialect
from haltline.protocol.messages import Call, Media, Prompt, Request, Usage

Ending = Literal["whole", "cut", "refused", "malformed", "schema"]
Json = dict[str, Any]

_MAX_ERRORS = 10


class Codec(ABC):
    """A codec gathers one reply, from its events or in one piece. A shape that is not the API's raises."""

    path: ClassVar[str]
    endings: ClassVar[Mapping[str, Ending]]  # the finish reasons that are known

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.finish: str | None = None
        self.ending: Ending | None = None  # how the model's output ended, if the provider has said
        self.errors: list[Any] = []
        self.closed = False  # the stream said that it was over
        self.thought = False  # the model reasoned before it answered
        self.refusal = ""  # in the model's words
        self.grounds = ""  # for a refusal, in the provider's words
        self.size = 0  # characters of output so far
        self.prefix = ""  # a digest of all that `body` put before the reply, if the reply may be a turn

    def ending_of(self, finish: str | None) -> Ending | None:
        return self.endings.get(finish or "")

    def note_finish(self, finish: Any) -> None:
        """Nothing takes back a bad ending. A good one that follows an error only closes the stream."""
        if not finish or self.ending not in (None, "whole"):
            return
        if not isinstance(finish, str):
            raise TypeError("a finish reason is not text")
        self.finish = finish
        ending = self.ending_of(finish)
        if ending and not (ending == "whole" and self.errors):
            self.ending = ending

    def note_error(self, error: Any) -> None:
        if error and len(self.errors) < _MAX_ERRORS:
            self.errors.append(error)

    @abstractmethod
    def body(self, request: Request) -> Json: ...

    @abstractmethod
    def forwarded_body(self, request: Request, asked: Json) -> Json:
        """What a coding agent `asked` gains the request's limit, in this service's spelling, and asks for usage."""

    @staticmethod
    def headers(request: Request) -> dict[str, str]:
        return {}

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self, body: Json) -> None: ...

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def usage(self) -> Usage | None: ...

    @abstractmethod
    def calls(self) -> list[tuple[str, str, str]]:
        """Each call is its id, its name, and its arguments as unparsed text."""

    def freeform_calls(self) -> list[Call]:
        """A freeform call's input is by design not JSON text. Only a coding agent offers such tools."""
        return []

    @abstractmethod
    def native(self, ids: list[str], arguments: list[Any]) -> Any:
        """The turn is written as this API wants it back, with each call's id and parsed arguments."""


def with_params(body: Json, params: Json) -> Json:
    """Params go beside what haltline sets. Where both give a mapping, the keys of both are kept. A null removes."""
    merged = {**body, **params}
    for key in body.keys() & params.keys():
        if isinstance(body[key], dict) and isinstance(params[key], dict):
            merged[key] = {**params[key], **body[key]}
    return {key: value for key, value in merged.items() if value is not None}


class Parts(NamedTuple):
    text: Callable[[str], Json]
    media: Callable[[Media], Json]

    def labelled(self, media: Iterable[Media]) -> list[Json]:
        """Each file follows its name, since no API shows the model the name of an image."""
        parts = []
        for each in media:
            parts += [self.text(f"The file {each.name}:"), self.media(each)]
        return parts

    def shared(self, prompt: Prompt) -> list[Json]:
        """The shared parts open the first message of every unit of a brief."""
        parts = self.labelled(each for each in prompt.media if each.shared)
        return [*parts, self.text(prompt.shared)] if prompt.shared else parts

    def own(self, prompt: Prompt) -> list[Json]:
        """Models do best when a document comes before the question about it."""
        return [*self.labelled(each for each in prompt.media if not each.shared), self.text(prompt.own)]


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def as_base64(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def token_count(source: Any, *steps: str) -> int | None:
    for step in steps:
        source = source.get(step) if isinstance(source, dict) else None
    if isinstance(source, float) and source.is_integer():
        source = int(source)
    return source if type(source) is int and 0 <= source < 10**15 else None


def joined(pieces: list[str]) -> str:
    """A server may split a surrogate pair between two events."""
    text = "".join(pieces)
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
