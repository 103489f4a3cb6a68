"""Output schemas and result files: read, and checked."""

import json
from pathlib import Path
from typing import Any

from haltline.briefs.source import Place, Unreadable, as_text, decode, locate, parse_yaml, plain, read_bytes
from haltline.protocol import strict_json
from haltline.protocol.reply.judge import validator
from haltline.protocol.reply.schema import subschemas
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
        before = text[: len(text.rstrip()) if error.offset == len(text) else error.offset or 0]
        start = before.rfind("\n") + 1
        source = text[start : start + 400].partition("\n")[0].rstrip()
        place = Place(file, first_line + before.count("\n"), len(before) - start + 1, source)
        rest = text[len(before) :]
        hints = (hint for starts, hint in _HINTS.items() if rest.startswith(starts))
        hint = next(hints, "") if text.strip() else "the file is empty"
        if file.lower().endswith((".jsonl", ".ndjson")) and error.reason.startswith("EOF"):
            hint = "each line must hold one whole item; for a list over many lines, name the file .json"
        raise Unreadable(place.problem(f"not valid JSON: {error.reason}", hint)) from None


def read_value(root: Path, file: str) -> Any:
    """A YAML file if it is named so, and otherwise a JSON file."""
    text = decode(read_bytes(root, file), file)
    if not file.lower().endswith((".yaml", ".yml")):
        return parse_json(text, file)
    problems: list[Problem] = []
    value = parse_yaml(text, file, problems)
    if mistake := next((problem for problem in problems if not problem.warning), None):
        raise Unreadable(mistake)
    return value


def read_schema(root: Path, given: Any, place: Place) -> tuple[Any, str]:
    """The schema, and its JSON text."""
    if isinstance(given, str):
        if not (root / given).is_file():
            raise Unreadable(place.problem(f'the schema file "{given}" does not exist'))
        given, place = read_value(root, given), Place(given)
    if not isinstance(given, dict | bool):
        raise Unreadable(place.problem("output_schema must be a JSON Schema, or the path of one"))
    for each in subschemas(given):
        if isinstance(each.get("required"), list):
            each["required"][:] = map(as_text, each["required"])
        if each.get("type") == "string" and isinstance(each.get("enum"), list):
            each["enum"][:] = map(as_text, each["enum"])
        if each.get("type") == "string" and "const" in each:
            each["const"] = as_text(each["const"])
        if isinstance(each.get("type"), list):  # in YAML, the bare word null is not the text "null"
            each["type"][:] = ["null" if kind is None else kind for kind in each["type"]]
        elif each.get("type", "") is None:
            each["type"] = "null"
    schema = plain(given)
    try:
        validator(text := json.dumps(schema, allow_nan=False))
    except (ValueError, TypeError) as error:
        steps, message = _explain(schema, error)
        raise Unreadable(locate(given, steps, place).problem(f"not a valid JSON Schema: {message}")) from None
    return schema, text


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
