"""A batch is the fold of its events, and is over once no request of it waits. A queue is the fold of its refusals."""

from msgspec import Struct

from haltline.protocol import events as ev
from haltline.protocol.faults import Fault
from haltline.protocol.ids import ModelId


class Batch(Struct):
    opened: ev.BatchOpened
    waiting: dict[str, str] = {}  # the unit of each request that has no answer yet, by the request's key
    requests: int = 0  # how many joined it
    submitted: float | None = None  # when that began. Until then it is certain that the provider has none of it
    id: str | None = None  # the provider's, once its answer is on record
    key: str | None = None  # These three are as in BatchBegun.
    tokens: int = 0
    size: int = 0
    answers: int = 0  # that were billed, and so were not turned away
    reported_tokens: int = 0  # of input, in those answers

    @property
    def label(self) -> str:
        return self.opened.label

    @property
    def provider(self) -> str:
        return self.opened.provider

    @property
    def model(self) -> str:
        return self.opened.model

    @property
    def model_id(self) -> str:
        return str(ModelId(self.provider, self.model))

    def begin(self, at: float, event: ev.BatchBegun) -> None:
        self.submitted, self.key, self.tokens, self.size = at, event.key, event.tokens, event.size

    def count(self, answer: ev.Received) -> None:
        self.answers += answer.billed
        self.reported_tokens += (answer.usage and answer.usage.input_tokens) or 0


class Queue(Struct):
    """A provider's refusals have taught this about its queue for one model."""

    most_tokens: int | None = None  # These three are as in BatchRefused.
    most_bytes: int | None = None
    tries: int = 0
    asks_to_wait: float = 0.0
    refusal: Fault | None = None  # the latest, until a batch has been answered
    refused_at: float = 0.0  # of the latest refusal that changed any of those
    refusing_since: float = 0.0  # when the first of the tries was refused
    underestimate: float = 1.0  # how many times its estimated tokens the last batch really had

    @property
    def is_telling(self) -> bool:
        """A rate limit that has passed leaves nothing to tell."""
        return bool(self.most_tokens or self.most_bytes or self.refusal)

    def take_refusal(self, at: float, event: ev.BatchRefused) -> None:
        if not self.tries:
            self.refusing_since = at
        learnt = event.most_tokens, event.most_bytes, event.tries
        if learnt != (self.most_tokens, self.most_bytes, self.tries):
            self.refused_at, self.asks_to_wait = at, event.wait
        self.most_tokens, self.most_bytes, self.tries = learnt
        self.refusal = event.fault

    def take_answered(self, batch: Batch) -> None:
        self.tries, self.refusal = 0, None
        if batch.tokens:
            self.underestimate = max(1.0, batch.reported_tokens / batch.tokens)
