"""These are the providers' batch APIs. Nothing here records, and nothing is submitted twice."""

from msgspec import Struct

from haltline.protocol.faults import Fault
from haltline.subagents.senders.batches.refusals import Refusal


class Unanswered(Exception):
    """A call got no usable answer. It may be made again, except `submit`, after which the batch may exist."""


class Progress(Struct, frozen=True):
    has_ended: bool
    finished: int | None  # None if the provider does not count them yet
    total: int  # 0 while OpenAI is still reading the batch
    refusal: Refusal | Fault | None = None  # the provider rejected the batch whole, and billed nothing


class Search(Struct, frozen=True):
    """With no id, the batch was surely never submitted if `is_certain`, and otherwise nobody can tell yet."""

    batch_id: str | None
    is_certain: bool
