"""The planner sends jobs to the reading process, which sends answers back."""

from typing import IO, TypeVar

from msgspec import Struct, msgpack

from haltline.documents.document import Document, Enclosure, Kind
from haltline.protocol.faults import Fault

LENGTH_BYTES = 8

Area = tuple[float, float, float, float]  # left, top, width and height, as shares of the page as it is drawn


class Spans(Struct, frozen=True):
    """These are places in the text of a PDF's page."""

    page: int
    text: str  # all that was read of the page, or a stretch of it
    spans: tuple[tuple[int, int], ...]


class Job(Struct, frozen=True):
    kind: Kind
    data: bytes  # empty if it is the PDF that the job before this one took pages from
    pages: tuple[int, int] | None = None  # asks for a PDF of these pages, in place of the text
    as_picture: bool = False  # asks for the first of them as a picture
    boxed: Spans | None = None  # asks where these stand on their page


class Answer(Struct, frozen=True):
    document: Document | None = None
    pages: Enclosure | None = None
    boxes: list[list[Area]] = []  # for each span, one for each of its lines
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
