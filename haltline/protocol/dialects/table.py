"""One row for each service. Adding a service is adding a row."""

from msgspec import Struct

from haltline.protocol.config import Api, Provider
from haltline.protocol.dialects import schema_limits
from haltline.protocol.dialects.schema_limits import SchemaLimits


class Dialect(Struct, frozen=True):
    name: str
    schemas: SchemaLimits | None  # None if it takes no JSON Schema for its output
    base_url: str | None = None  # these three make it a built-in provider
    api: Api = "openai"
    key_env: str | None = None


DIALECTS = {
    row.name: row
    for row in [
        Dialect("anthropic", schema_limits.CLAUDE, "https://api.anthropic.com", "anthropic", "ANTHROPIC_API_KEY"),
        Dialect("openai", schema_limits.OPENAI, "https://api.openai.com/v1", "openai-responses", "OPENAI_API_KEY"),
        Dialect("llama.cpp", schema_limits.GRAMMAR),
    ]
}


def dialect_for(name: str | None, api: Api) -> Dialect:
    """With no name, the published rules of the API."""
    return DIALECTS[name or ("anthropic" if api == "anthropic" else "openai")]


def dialect_of(provider: Provider) -> Dialect:
    return dialect_for(provider.dialect, provider.api)
