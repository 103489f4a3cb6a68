"""The providers' batch APIs: submit now, collect later. Nothing here records, and nothing is submitted twice."""

from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from typing import Protocol

from msgspec import Struct

from haltline.protocol.faults import Fault
from haltline.protocol.messages import Exchange, Request

RequestOf = Callable[[str], Request | None]


class Unanswered(Exception):
    """A call got no usable answer. It may be made again, except `submit`, after which the batch may exist."""


class Progress(Struct, frozen=True):
    has_ended: bool
    finished: int
    total: int  # 0 while OpenAI is still reading the batch
    refusal: Fault | None = None  # the provider rejected the batch whole, and billed nothing


class Search(Struct, frozen=True):
    """With no id, the batch was surely never submitted if `is_certain`, and otherwise nobody can tell yet."""

    batch_id: str | None
    is_certain: bool


class BatchService(Protocol):
    """Each call raises Unanswered, or Faulted if asking again would not help. Both are already redacted."""

    most_requests: int
    most_bytes: int  # of all the lines together

    def line(self, request: Request, request_key: str) -> bytes:
        """A batch has one model. No key may ever be used again, since `find` goes by the keys."""

    async def submit(self, lines: Sequence[bytes], label: str) -> str:
        """The batch's id. After Faulted it is certain that no batch was created."""

    async def find(self, label: str, keys: Collection[str], since: float, others: Collection[str]) -> Search:
        """For a submission, begun at `since`, whose answer was lost. `others` are batches known not to be it."""

    async def poll(self, batch_id: str) -> Progress: ...

    def results(self, batch_id: str, request_of: RequestOf) -> AsyncGenerator[tuple[str, Exchange | None]]:
        """Each key of an ended batch, once, with None if it expired or was cancelled unbilled.

        A key for which `request_of` gives None is passed over. If results are missing, this raises after the rest.
        """

    async def cancel(self, batch_id: str) -> None:
        """A batch that has ended is left as it is."""
