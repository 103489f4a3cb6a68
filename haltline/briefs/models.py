"""These models define the keys of plans and briefs. `haltline schema` is made from them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from haltline.briefs.source import as_text, plain
from haltline.protocol import limits
from haltline.protocol.config import AgentName, Api, Destination, Platform
from haltline.protocol.faults import Kind

SHOWN_PATH_KEYS = ("allowed_files", "context_files", "browse")  # a model is given what these name
PATH_KEYS = (*SHOWN_PATH_KEYS, "protected_files")

Text = Annotated[str, BeforeValidator(as_text)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(as_text)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Pointer = Annotated[str, Field(pattern=r"^(/.*)?$")]
Count = Annotated[int, Field(ge=1, le=10**12)]
Seconds = Annotated[float, Field(gt=0, le=10**7)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Score = Annotated[float, Field(ge=0, le=1)]
Json = Annotated[Any, BeforeValidator(plain)]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Names = Annotated[list[Name], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, value: Any) -> Any:
        known = {field.alias or name for name, field in cls.model_fields.items()}
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None or key not in known}
        return value


def _key(default: Any, description: str) -> Any:
    return Field(default=default, description=description)


class PriceKeys(Keys):
    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None


class FromEnv(Keys):
    env: Variable


def _text_or_env(value: Any) -> str | FromEnv:
    if isinstance(value, dict):
        return FromEnv.model_validate(value)
    if not isinstance(text := as_text(value), str):
        raise ValueError("must be text, or {env: NAME}")
    return text


TextOrEnv = Annotated[str | FromEnv, PlainValidator(_text_or_env, json_schema_input_type=str | FromEnv)]


class ProviderKeys(Keys):
    api: Api | None = _key(None, "The protocol. A built-in provider has its own.")
    base_url: TextOrEnv | None = None
    key_env: Variable | None = _key(None, "The environment variable that holds the key.")
    key_command: Name | None = _key(None, "A shell command that prints the key. It runs again after a 401.")
    headers: dict[str, TextOrEnv] = _key({}, "Sent with each request. A value from {env: NAME} is a credential.")
    platform: Platform | None = _key(None, "The cloud that serves Claude.")
    region: Name | None = _key(None, "The platform's region.")
    project: Name | None = _key(None, "The Google Cloud project, on Vertex.")
    aws_profile: Name | None = _key(None, "The AWS profile that signs requests to Bedrock.")
    concurrency: Count | None = None
    dialect: Name | None = _key(None, "The service whose rules requests are fitted to.")
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    prices: dict[str, PriceKeys] = _key({}, "Dollars per million tokens, by model.")
    task_queue: Name | None = _key(None, "The Temporal task queue of this provider's workers.")


class RetryKeys(Keys):
    attempts: Count = _key(3, "Tries in all, for transport failures only.")
    base_delay: Amount = 1
    max_delay: Amount = 30
    gateway: bool = _key(False, "Count gateway errors as transport failures.")
    patience: Amount | None = _key(None, "Seconds for which a rate limit is waited out. Default: 600.")


class BudgetKeys(Keys):
    usd: Amount | None = None
    tokens: Annotated[int, Field(ge=0)] | None = None
    requests: Annotated[int, Field(ge=0)] | None = None
    per: Literal["day"] | None = _key(None, "Count the last 24 hours. Default: all since the plan last finished.")

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.per and self.usd is None and self.tokens is None and self.requests is None:
            raise ValueError('needs "usd", "tokens" or "requests" beside "per"')
        return self


class ServerKeys(Keys):
    command: Annotated[list[Text], Field(min_length=1)] | None = _key(None, "A program and its arguments.")
    url: Name | None = _key(None, "A streamable HTTP endpoint.")
    env: list[Variable] = _key([], "The environment variables that the command is given.")
    key_env: Variable | None = _key(None, "The variable that holds a bearer token for the url.")
    timeout: Seconds = _key(60, "Seconds for each call.")
    start_timeout: Seconds = _key(30, "Seconds to start and list its tools.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError('needs either "command" or "url"')
        return self


class TemporalKeys(Keys):
    address: Name | None = None
    namespace: Name | None = None
    task_queue: Name = "haltline"


class ExecutorKeys(Keys):
    temporal: TemporalKeys


_DESTINATION = re.compile(
    r"(?:\[(?P<v6>[\da-f:]+)\]|(?P<host>(?:\*\.)?[\w-]+(?:\.[\w-]+)*))(?::(?P<port>\d{1,5}))?", re.ASCII
)


def destination(text: str) -> Destination:
    found = _DESTINATION.fullmatch(text.lower())
    if not found or (found["host"] or "").isdigit() or not 0 < int(found["port"] or 1) < 65536:
        examples = 'pypi.org, "*.example.org" or localhost:5432'
        raise ValueError(f'cannot hold "{text[:60]}"; write a host, or a host and a port, as in {examples}')
    place = Destination(found["host"] or found["v6"], int(found["port"]) if found["port"] else None)
    if place.is_local and not place.port:
        raise ValueError(f'needs a port after "{text}", as in localhost:5432')
    return place


def _network(value: Any) -> bool | list[str]:
    if isinstance(value, bool):
        return value
    entries = [str(as_text(entry)) for entry in _listed(value)]
    for entry in entries:
        destination(entry)
    return entries


Network = Annotated[bool | list[str], PlainValidator(_network, json_schema_input_type=bool | list[str] | str)]


class SandboxKeys(Keys):
    env: Annotated[list[Variable], BeforeValidator(_listed, json_schema_input_type=list[str] | str)] = _key(
        [], "Environment variables that are passed on."
    )
    read: Names = _key([], "Files and folders that are shown read-only.")
    network: Network = _key(False, "The hosts and ports that can be reached, such as localhost:5432. With true, all.")


def _sandbox(value: Any) -> SandboxKeys | bool:
    if isinstance(value, bool):
        return value
    if not isinstance(value, dict):
        raise ValueError('must be true, false, or a mapping with "env", "read" or "network"')
    return SandboxKeys.model_validate(value)


SandboxOrNot = Annotated[SandboxKeys | bool | None, PlainValidator(_sandbox, json_schema_input_type=SandboxKeys | bool)]
_SANDBOX = "What confined code is given. With false, it runs with your rights. The nearest sandbox key wins."


class VerifyKeys(Keys):
    run: Name
    timeout: Seconds = 600
    exclusive: bool | None = _key(None, "Whether it runs alone. Default: only in place, or with a network.")
    sandbox: SandboxOrNot = _key(None, _SANDBOX)


class ExampleKeys(Keys):
    task: Name
    reply: Json


class OnlyIfKeys(Keys):
    source: Name = Field(alias="from")
    path: Pointer = ""
    values: Annotated[list[Any], BeforeValidator(_listed)] = Field(alias="in")


class SplitKeys(Keys):
    pages: Count | None = None
    chars: Annotated[int, Field(ge=100, le=10**12)] | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.pages is None) == (self.chars is None):
            raise ValueError('needs either "pages" or "chars"')
        return self


_SOURCES_OF_ITEMS = {
    "files": ("exclude", "split"),
    "from": ("path",),
    "after": ("by",),
    "table": ("sheet", "encoding", "hidden"),
}


class ForEachKeys(Keys):
    files: Names | None = None
    exclude: Names = []
    split: SplitKeys | None = None
    source: Name | None = Field(None, alias="from")
    path: Pointer = ""
    after: Name | None = None
    by: Name | None = None
    table: Name | None = None
    sheet: Name | None = None
    encoding: Name | None = None
    hidden: bool | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = {key for key, value in self.model_dump(by_alias=True).items() if value or value is False}
        if len(given & _SOURCES_OF_ITEMS.keys()) != 1 or self.files == []:
            raise ValueError('needs one of "files", "table", "after", or "from" with a "path"')
        for source, companions in _SOURCES_OF_ITEMS.items():
            for key in companions:
                if key in given and source not in given:
                    raise ValueError(f'has "{key}", which goes only with "{source}"')
        return self


class ConfidenceKeys(Keys):
    accept: Score = 0.7
    escalate: Score = 0.4

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.escalate > self.accept and "escalate" in self.model_fields_set:
            raise ValueError('has "escalate" above "accept"')
        return self


class StepKeys(Keys):
    model: Name | None = None
    reask: Annotated[int, Field(ge=1, le=100)] | None = None
    answer: Json = None
    max_tokens: Count | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = self.model_fields_set - {"max_tokens"}
        if len(ways) > 1 or not self.model_fields_set:
            raise ValueError('needs exactly one of "model", "reask" and "answer", or "max_tokens" alone')
        if self.max_tokens and self.answer is not None:
            raise ValueError('has "max_tokens" with "answer", which asks no model')
        return self


class FallbackKeys(Keys):
    when: Annotated[list[Kind], BeforeValidator(_listed)] = ["transport_error", "refused", "low_confidence"]
    steps: Annotated[list[StepKeys], Field(min_length=1)]


class AgentKeys(Keys):
    name: AgentName | None = None
    command: Annotated[list[Text], Field(min_length=1)] | None = _key(None, "A program and its arguments.")
    sandbox: SandboxOrNot = _key(None, _SANDBOX)
    network: Network = _key(False, "Added to the network of its sandbox.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.name is None) == (self.command is None):
            raise ValueError('needs either "name" or "command"')
        return self


class CrossCheckKeys(Keys):
    model: Name = Field(description="The second model, as provider/name.")
    fields: Annotated[list[Pointer], BeforeValidator(_listed, json_schema_input_type=list[str] | str)] = _key(
        [], "Pointers into the result that are compared. * stands for each element. Default: all of it."
    )


def _second_model(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise ValueError('must be a model, or a mapping with "model" and "fields"')
    return {"model": value} if isinstance(value, str) else value


def _named(value: Any) -> Any:
    return value if isinstance(value, dict | list) else {"name": value}


def _command(value: Any) -> Any:
    return value if isinstance(value, dict | list) else {"run": value}


def _flag_or_rule(value: Any) -> bool | str:
    is_meant_as_a_flag = isinstance(value, str) and value.strip().lower() in ("yes", "no", "on", "off")
    if is_meant_as_a_flag or not isinstance(value, bool | str):
        raise ValueError("must be true or false, or one expression such as result.total > 1000")
    return value


class RoleKeys(Keys):
    """Defaults for the briefs that name the role."""

    model: Name | None = _key(None, "provider/name")
    agent: Annotated[AgentKeys, BeforeValidator(_named, json_schema_input_type=AgentKeys | AgentName)] | None = _key(
        None, "A coding agent that does the work in a private copy, with its own tools."
    )
    task: Text | None = _key(None, "What to do. A brief with only id, needs and verify is a check.")
    instructions: Text = _key("", "The system prompt.")
    examples: list[ExampleKeys] = _key([], "Worked pairs, shown before the task.")
    allowed_files: Names = _key([], "Paths or globs that the unit may write; dir/ allows all below it.")
    protected_files: Names = _key([], "Files, folders or globs that are taken out of allowed_files.")
    context_files: Names = _key([], "Paths or globs, shown read-only.")
    needs: Names = _key([], "Briefs that must be done first. Their results go into the prompt.")
    reviews: Names = _key([], "Briefs whose diffs this unit approves or rejects.")
    output_schema: Any = _key(None, "A JSON Schema for the result, or the path of one.")
    verify: Annotated[VerifyKeys, BeforeValidator(_command, json_schema_input_type=VerifyKeys | str)] | None = _key(
        None, "A shell command that must pass."
    )
    sandbox: SandboxOrNot = _key(None, _SANDBOX)
    isolate: bool | None = _key(None, "Run verify in a private copy of the workspace. Default: if it is sandboxed.")
    rework: Annotated[int, Field(ge=0, le=100)] = _key(
        0, "On a reviewer or a check: how many times the work that it fails is revised and judged again."
    )
    batch: bool = _key(False, "Send the units through the provider's batch API: half the price, answers within a day.")
    inline: bool = _key(True, "With false, files are listed, and the model reads them with the browse tools.")
    documents: Literal["auto", "text", "source"] = _key(
        "auto",
        "With text, a PDF goes as its extracted text, and no other picture is sent than an image that is named. "
        "With source, an extraction is shown a web page's markup.",
    )
    quoted: Annotated[list[Pointer], BeforeValidator(_listed, json_schema_input_type=list[str] | str)] = _key(
        [], "Pointers into the result whose value must occur in the unit's item or files. * stands for each element."
    )
    require: Names = _key([], "Jinja expressions over result and item. A reply halts unless each is true.")
    cross_check: (
        Annotated[CrossCheckKeys, BeforeValidator(_second_model, json_schema_input_type=CrossCheckKeys | str)] | None
    ) = _key(None, "A second model that is sent the same request. If the results differ, the unit halts.")
    max_tokens: Count = 8192
    timeout: Seconds = _key(600, "Seconds for one request, start to end.")
    params: dict[str, Json] = _key({}, "Passed to the provider as they are. A null removes that field.")
    structured: Literal["auto", "native", "prompt"] = "auto"
    unwrap: Annotated[list[Literal["fence", "think"]], BeforeValidator(_listed)] = []
    allow_no_change: bool = False
    approve: Annotated[bool | str, PlainValidator(_flag_or_rule, json_schema_input_type=bool | str)] = _key(
        False, "Hold a valid reply until a person accepts it: always, or if this Jinja expression is true."
    )
    only_if: OnlyIfKeys | None = None
    tools: Names = _key([], "server/tool, or server/*")
    browse: Names = _key([], "Paths that the model may read, list and search.")
    max_turns: Count = 20
    max_repeats: Annotated[int, Field(ge=2, le=10**12)] = _key(
        limits.REPEATS, "The same call with the same result, this many times in a row, halts the unit."
    )
    confidence: ConfidenceKeys = Field(default_factory=ConfidenceKeys)
    fallback: FallbackKeys | None = None
    for_each: Any = _key(
        None, "A list; a data file; {table, sheet, encoding}; {files, split}; {after, by}; or {from, path}."
    )
    key: Name | None = _key(None, "The field that names each item.")
    canary: Annotated[int, Field(ge=0)] = _key(1, "Items that must pass alone before the rest start.")


class BriefKeys(RoleKeys):
    """One piece of work."""

    id: Name | None = _key(None, "Default: the brief file's name.")
    role: Name | None = _key(None, "A name under roles. Beside a model, it may be a plain label, or left out.")


class PlanKeys(Keys):
    """Settings, and the briefs to run."""

    name: Name | None = _key(None, "What the ledger knows the plan by. Default: the file's path.")
    env_file: Name | None = _key(None, "A .env file that supplies the variables that the plan names.")
    inputs: dict[str, Text | None] = _key({}, "Each input's name and default. null means that --set must give it.")
    commit_message: Name | None = _key(None, "For --commit. It can hold {{ id }}, {{ summary }} and inputs.")
    providers: dict[str, ProviderKeys] = {}
    roles: dict[str, RoleKeys] = {}
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 4
    on_halt: Literal["stop", "continue"] = "stop"
    max_halt_streak: Count = 20
    retry: RetryKeys = Field(default_factory=RetryKeys)
    budget: BudgetKeys = Field(default_factory=BudgetKeys)
    sandbox: SandboxOrNot = _key(None, _SANDBOX)
    mcp_servers: dict[str, ServerKeys] = {}
    notify: Names = _key([], "Apprise URLs, or the variables that hold them.")
    executor: ExecutorKeys | None = None
    briefs: Annotated[list[Any], BeforeValidator(_listed)] = _key([], "Paths, globs, or briefs written in place.")


def json_schema(kind: Literal["plan", "brief"]) -> dict[str, Any]:
    """The schema is for editors. A brief file may carry the plan's keys too."""
    from pydantic.json_schema import models_json_schema

    _, document = models_json_schema([(PlanKeys, "validation"), (BriefKeys, "validation")])
    shapes = document["$defs"]
    plan = shapes.pop("PlanKeys")
    entry = {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/BriefKeys"}]}
    briefs = plan["properties"].pop("briefs")
    if kind == "plan":
        keys = {"briefs": {"description": briefs["description"], "type": ["array", "string"], "items": entry}}
    else:
        keys = shapes["BriefKeys"]["properties"]
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"haltline {kind}"}
    return {**plan, **head, "properties": {**plan["properties"], **keys}, "$defs": shapes}
