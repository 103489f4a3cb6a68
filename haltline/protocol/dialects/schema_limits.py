"""Each service can enforce only some schemas. A limit of None is one that the service does not state."""

from typing import Literal

from msgspec import Struct, structs


class SchemaLimits(Struct, frozen=True):
    source: str
    keywords: frozenset[str]
    formats: frozenset[str] = frozenset()

    # The shapes that it insists on.
    typed: bool = True  # each value has a type, each array has items, and a $ref stands alone
    closed: bool = False  # each object has "additionalProperties: false"
    all_required: bool = False
    distinct_first_keys: bool = False  # among the objects of one anyOf
    bare_unions: bool = False  # no other constraint stands beside an anyOf
    null_in_enums: bool = True
    booleans_in_enums: bool = True
    recursion: Literal["any", "optional", "none"] = "any"  # "optional": only through properties that may be left out

    # The most that it takes, in the whole reply.
    min_items: int | None = None
    repetitions: int | None = None  # in a pattern's {n,m}
    properties: int | None = None
    optional_properties: int | None = None
    union_properties: int | None = None
    depth: int | None = None  # of objects within objects
    enum_values: int | None = None
    long_enum_characters: int | None = None  # in one enum of more than LONG_ENUM values
    characters: int | None = None  # of all names and constants

    # The keywords and the limits above that it is documented to answer with a 400; "size" stands for all the counts.
    # Any other is a precaution, or something that it may just leave out, and so must not stop a plan.
    refuses: frozenset[str] = frozenset()


LONG_ENUM = 250

_BASIC = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$ref", "description", "title"}
)
_BOUNDS = frozenset({"minItems", "maxItems", "minimum", "maximum"})
_EXCLUSIVE_BOUNDS = frozenset({"exclusiveMinimum", "exclusiveMaximum"})
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_REFUSED_BY_BOTH = frozenset({"closed", "not", "oneOf", "size"})

CLAUDE = SchemaLimits(
    source="platform.claude.com/docs/en/build-with-claude/structured-outputs/schema-rules",
    keywords=_BASIC | {"const", "default", "pattern", "minItems"},
    formats=_FORMATS | {"uri"},
    closed=True,
    bare_unions=True,
    null_in_enums=False,  # a precaution: Anthropic's SDK never sends an enum beside a list of types
    recursion="none",
    min_items=1,
    repetitions=100,  # a precaution: the page rules out "large ranges", and gives no number
    optional_properties=24,
    union_properties=16,
    refuses=_REFUSED_BY_BOTH | _BOUNDS | {"multipleOf", "minLength", "maxLength", "recursion"},
)
OPENAI = SchemaLimits(
    source="developers.openai.com/api/docs/guides/structured-outputs; for first keys, openai-python issue 2193",
    keywords=_BASIC | _BOUNDS | _EXCLUSIVE_BOUNDS | {"const", "pattern", "multipleOf"},
    formats=_FORMATS,
    closed=True,
    all_required=True,
    distinct_first_keys=True,
    properties=5000,
    depth=10,
    enum_values=1000,
    long_enum_characters=15_000,
    characters=120_000,
    refuses=_REFUSED_BY_BOTH | {"all_required", "typed"},
)
LIKE_OPENAI = structs.replace(OPENAI, refuses=frozenset())  # for a service that takes its form, and may take more
AZURE = structs.replace(
    LIKE_OPENAI,
    source="Microsoft Learn, Azure OpenAI structured outputs (May 2026); where that is silent, as OpenAI",
    keywords=_BASIC | {"const"},
    formats=frozenset(),
    properties=100,
    depth=5,
)
GEMINI = SchemaLimits(
    source="google-genai, GenerationConfig.response_json_schema; for formats, ai.google.dev on structured output",
    keywords=_BASIC | _BOUNDS | {"prefixItems"},
    formats=frozenset({"date-time", "date", "time"}),
    null_in_enums=False,
    booleans_in_enums=False,
    recursion="optional",
)
GRAMMAR = SchemaLimits(
    source="llama.cpp, grammars/README.md",  # it takes only some patterns, so it is sent none
    keywords=_BASIC | _BOUNDS | _EXCLUSIVE_BOUNDS | {"const", "default", "minLength", "maxLength"},
    formats=_FORMATS,
    typed=False,
)
