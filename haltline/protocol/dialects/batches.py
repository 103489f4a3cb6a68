"""Only some providers can take a batch."""

from haltline.protocol.config import Provider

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
