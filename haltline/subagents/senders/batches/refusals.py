"""Some refusals are for size or rate alone. They cost nothing, and the same requests may pass later or in less."""

import re
from collections.abc import Collection

from msgspec import Struct

from haltline.protocol.dialects.batches import BatchRules, Limit
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.messages import Exchange

_BUSY = ("rate_limit", "overloaded")


class Refusal(Struct, frozen=True):
    limit: Limit
    fault: Fault
    most_tokens: int | None = None  # that the model's queue holds, if that is stated
    wait: float = 0.0  # seconds, if the provider asks for any


class TurnedAway(Faulted):
    """No batch was created."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.fault.kind, refusal.fault.cause, refusal.fault.message)
        self.refusal = refusal


def of_batch(
    rules: BatchRules, failure: Fault, codes: Collection[str], status: int | None = None, wait: float = 0.0
) -> Refusal | None:
    limit = next((rules.limit_codes[code] for code in codes if code in rules.limit_codes), None)
    if status == 413:
        limit = "size"
    elif limit is None and status == 429 and failure.cause == "rate_limit":  # and not a quota that is spent
        limit = "rate"
    if limit is None:
        return None
    stated = re.search(rules.stated_tokens, failure.message) if rules.stated_tokens else None
    return Refusal(limit, failure, int(stated[1].replace(",", "")) if stated else None, wait)


def of_line(answer: Exchange) -> Refusal | None:
    """Anthropic's limit on compiling schemas is a rate limit too, as it is for a live request."""
    failure = answer.fault
    return Refusal("rate", failure) if failure and failure.cause in _BUSY and not answer.billed else None
