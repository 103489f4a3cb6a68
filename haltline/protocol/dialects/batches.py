"""Only some providers can take a batch, and each of the two batch APIs has its own limits."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from haltline.protocol.config import Provider

Limit = Literal["size", "tokens", "rate"]  # the bytes of one batch, the tokens in a model's queue, or anything by time


class BatchRules(Struct, frozen=True):
    most_requests: int
    most_bytes: int  # of all the lines together
    counts_while_running: bool = True  # Otherwise no request is counted as finished until all are.
    limit_codes: Mapping[str, Limit] = {}  # the codes with which it refuses a whole batch, unbilled
    stated_tokens: str | None = None  # a pattern for the queue's limit, in the message of such a refusal
    sources: Mapping[str, str] = {}  # by field


ANTHROPIC = BatchRules(
    100_000,
    255_000_000,  # of 256 MB, which leaves room for the commas
    counts_while_running=False,
    sources={
        "counts_while_running": "anthropic-sdk-python, types/messages/message_batch_request_counts.py",
    },
)
OPENAI = BatchRules(
    50_000,
    199_000_000,  # of 200 MB
    limit_codes={"token_limit_exceeded": "tokens", "request_limit_exceeded": "rate"},
    stated_tokens=r"Limit: (\d[\d,]{0,19}) enqueued tokens",
    sources={
        "limit_codes": "https://github.com/openai/openai-python/issues/2084",
        "stated_tokens": "https://github.com/openai/openai-python/issues/2084",
    },
)

_WITH_BATCHES = (None, "anthropic", "openai")  # with no dialect named, the published rules of the API hold


def why_no_batches(provider: Provider) -> str | None:
    """The reason is a clause that can follow a colon."""
    if provider.local:
        return "a local model has no batch API"
    if provider.platform:
        return f"Anthropic's batch API is not offered on {provider.platform.title()}"
    if provider.task_queue:
        return "its requests go through workers, and a batch is submitted from this machine"
    if provider.dialect == "azure":
        return "Azure runs batches only on deployments that take no live requests, and the canary goes live"
    if provider.dialect not in _WITH_BATCHES:
        return f"{provider.dialect} has no batch API that haltline can use, which are Anthropic's and OpenAI's"
    return None
