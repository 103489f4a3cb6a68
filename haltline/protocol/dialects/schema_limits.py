"""What a service can enforce in a schema."""

from msgspec import Struct


class SchemaLimits(Struct, frozen=True):
    source: str


CLAUDE = SchemaLimits("")
OPENAI = SchemaLimits("")
AZURE = SchemaLimits("")
GEMINI = SchemaLimits("")
GRAMMAR = SchemaLimits("")
