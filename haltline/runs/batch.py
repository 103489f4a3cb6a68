"""A batch is the fold of its events. It is over once none of its requests waits for an answer."""

from msgspec import Struct

from haltline.protocol import events as ev


class Batch(Struct):
    opened: ev.BatchOpened
    waiting: dict[str, str] = {}  # the unit of each request that has no answer yet, by the request's key
    requests: int = 0  # how many joined it
    submitted: float | None = None  # when that began. Until then it is certain that the provider has none of it
    id: str | None = None  # the provider's, once its answer is on record

    @property
    def label(self) -> str:
        return self.opened.label

    @property
    def provider(self) -> str:
        return self.opened.provider

    @property
    def model(self) -> str:
        return self.opened.model
