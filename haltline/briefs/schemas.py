"""Output schemas and result files are read and checked here."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError

from haltline.briefs.result_class import class_in, schema_to_judge_by
from haltline.briefs.source import Place, Unreadable, as_text, decode, locate, parse_yaml, plain, read_bytes
from haltline.protocol import strict_json
from haltline.protocol.reply.schemas.spelling import as_meant
from haltline.protocol.reply.schemas.walk import subschemas
from haltline.protocol.reply.violations import validator
from haltline.protocol.results import Problem

_HINTS: dict[str | tuple[str, ...], str] = {
    ("//", "/*", "#"): "JSON has no comments",
    ("NaN", "Infinity", "nan", "inf"): "JSON has no such number; write null",
    ("'", "\N{LEFT DOUBLE QUOTATION MARK}"): "JSON takes only straight double quotes",
    ("True", "False", "None"): "write true, false or null",
}


def parse_json(text: str, file: str, first_line: int = 1) -> Any:
    try:
        return strict_json.parse(text)
    except strict_json.NotJson as error:
        offset = error.offset or 0
        if offset == len(text):  # point at the end of what is written, not at the blank lines after it
            offset = len(text.rstrip())
        line_start = text.rfind("\n", 0, offset) + 1
        source = text[line_start : line_start + 400].partition("\n")[0].rstrip()
        place = Place(file, first_line + text.count("\n", 0, offset), offset - line_start + 1, source)
        hint = _json_hint(text, offset, file, error.reason)
        raise Unreadable(place.problem(f"not valid JSON: {error.reason}", hint)) from None


def _json_hint(text: str, offset: int, file: str, reason: str) -> str:
    if file.lower().endswith((".jsonl", ".ndjson")) and reason.startswith("EOF"):
        return "each line must hold one whole item; for a list over many lines, name the file .json"
    if not text.strip():
        return "the file is empty"
    for starts, hint in _HINTS.items():
        if text.startswith(starts, offset):
            return hint
    return ""


def read_value(root: Path, file: str) -> Any:
    return parse_value(decode(read_bytes(root, file), file), file)


def parse_value(text: str, file: str) -> Any:
    if not file.lower().endswith((".yaml", ".yml")):
        return parse_json(text, file)
    problems: list[Problem] = []
    value = parse_yaml(text, file, problems)
    for problem in problems:
        if not problem.warning:
            raise Unreadable(problem)
    return value


def read_schema(root: Path, given: Any, place: Place) -> tuple[Any, str]:
    """The schema comes as a model is shown it, and as the JSON text by which a reply is judged."""
    model = class_in(given)
    if isinstance(given, str):
        if not (root / given).is_file():
            raise Unreadable(place.problem(f'the schema file "{given}" does not exist'))
        given, place = read_value(root, given), Place(given)
    elif model:
        given = _schema_of_class(model, place)
    if not isinstance(given, dict | bool):
        hint = "give the class itself, not an instance of it" if isinstance(given, BaseModel) else ""
        raise Unreadable(place.problem("output_schema must be a JSON Schema, or the path of one", hint))
    for each in subschemas(given):
        _restore_text(each)
    schema = plain(given)
    try:
        text = json.dumps(schema, allow_nan=False)
        validator(text)
    except (ValueError, TypeError) as error:
        steps, message = _explain(as_meant(schema), error)
        raise Unreadable(locate(given, steps, place).problem(f"not a valid JSON Schema: {message}")) from None
    return schema, schema_to_judge_by(model) if model else text


def _schema_of_class(model: type[BaseModel], place: Place) -> dict[str, Any]:
    try:
        return model.model_json_schema()
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise Unreadable(place.problem(f"the class {model.__name__} has no JSON Schema: {error.message}")) from None


def _restore_text(schema: dict[str, Any]) -> None:
    """YAML reads a bare 1, true or null as a value. Where a schema can only mean text, it becomes text again."""
    if isinstance(schema.get("required"), list):
        schema["required"][:] = map(as_text, schema["required"])
    if schema.get("type") == "string":
        if isinstance(schema.get("enum"), list):
            schema["enum"][:] = map(as_text, schema["enum"])
        if "const" in schema:
            schema["const"] = as_text(schema["const"])
    if isinstance(schema.get("type"), list):
        schema["type"][:] = ["null" if kind is None else kind for kind in schema["type"]]
    elif "type" in schema and schema["type"] is None:
        schema["type"] = "null"


def _explain(schema: Any, error: Exception) -> tuple[list[str | int], str]:
    from jsonschema import Draft202012Validator, exceptions, validators

    message = str(error).partition("\n")[0]
    if "Retrieval is disabled" in message:
        return [], "it has a $ref to another document, and nothing is fetched; copy that part under $defs"
    if not isinstance(schema.get("$schema", ""), str):
        return ["$schema"], message
    dialect = validators.validator_for(schema, Draft202012Validator)
    if best := exceptions.best_match(dialect(dialect.META_SCHEMA).iter_errors(schema)):
        best = next((each for each in best.context or () if each.validator == "enum"), best)
        return list(best.absolute_path), f"at {strict_json.pointer(best.absolute_path) or 'its root'}, {best.message}"
    return list(getattr(error, "instance_path", [])), message
