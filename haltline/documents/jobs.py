"""The planner sends jobs to the reading process, which sends answers back."""

from typing import IO, TypeVar

from msgspec import Struct, msgpack

from haltline.documents.document import Document, Enclosure, Kind
from haltline.protocol.faults import Fault

LENGTH_BYTES = 8


class Job(Struct, frozen=True):
    kind: Kind
    data: bytes  # empty if it is the PDF that the job before this one took pages from
    pages: tuple[int, int] | None = None  # asks for a PDF of these pages, in place of the text
    as_picture: bool = False  # asks for the first of them as a picture


class Answer(Struct, frozen=True):
    document: Document | None = None
    pages: Enclosure | None = None
    refusal: Fault | None = None


Message = TypeVar("Message", Job, Answer)


def send(pipe: IO[bytes], message: Job | Answer) -> None:
    data = msgpack.encode(message)
    pipe.write(len(data).to_bytes(LENGTH_BYTES))
    pipe.write(data)
    pipe.flush()


def receive(pipe: IO[bytes], expected: type[Message]) -> Message:
    length = int.from_bytes(_exactly(pipe, LENGTH_BYTES))
    return msgpack.decode(_exactly(pipe, length), type=expected)


def _exactly(pipe: IO[bytes], count: int) -> bytes:
    data = pipe.read(count)
    if len(data) < count:
        raise EOFError
    return data
