"""A violation says where a value breaks a JSON Schema.

The validator says quickly whether a value is valid. Its account of why not needs two mends. For a failed `anyOf` or
`oneOf` it explains every branch, which in a recursive schema multiplies at each level. And its paths lose keys: "01"
comes back as 1, and an empty key not at all.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, islice
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind, Validator, ValidatorMap

from haltline.protocol import strict_json
from haltline.protocol.reply.schemas import formats
from haltline.protocol.reply.schemas.spelling import as_meant
from haltline.protocol.reply.schemas.walk import subschemas

Steps = list[str | int]

_MOST_LISTED = 50
_UNIONS = ("anyOf", "oneOf")
_BRANCH_IN_REF = re.compile(r"(/anyOf|/oneOf)(?=/\d+(?:/|$))")
_DRAFT_WITHOUT_IF = re.compile(r"draft-0[46]")


@lru_cache(maxsize=256)
def validator(schema: str, checks_formats: bool = True) -> Validator:
    """A schema that is not valid, or that refers to the network, raises ValueError."""
    return jsonschema_rs.validator_for(as_meant(json.loads(schema)), **_options(checks_formats))


def violation(schema: str, value: Any, *, checks_formats: bool = True) -> tuple[Steps, str, str] | None:
    """The answer gives the first place where a value breaks a schema, the keyword that it breaks, and how."""
    if validator(schema, checks_formats).is_valid(value):
        return None
    parts, inside_wrapper = _with_quiet_unions(schema, checks_formats)
    error = _first_error(parts["#"], value)
    assert error, "wrapping the unions changes no verdict"
    return _explained(error, value, parts, inside_wrapper)


def violations(schema: str, value: Any) -> list[tuple[Steps, str]]:
    """Each place where a value breaks a schema comes with how. A missing field is a place of its own."""
    parts, inside_wrapper = _with_quiet_unions(schema, True)
    found = []
    for error in islice(parts["#"].iter_errors(value), _MOST_LISTED):
        steps, _, message = _explained(error, value, parts, inside_wrapper)
        is_missing = isinstance(error.kind, ValidationErrorKind.Required)
        found.append(([*steps, error.kind.value] if is_missing else steps, message))
    return found


def _explained(error: ValidationError, value: Any, parts: ValidatorMap, inside_wrapper: str) -> tuple[Steps, str, str]:
    steps: Steps = []
    followed = set()
    while True:
        further, value = _true_place(value, error)
        steps += further
        union = (len(steps), *error.schema_path)
        if union in followed:  # a branch that refers back to its own union
            break
        followed.add(union)
        inner = _error_in_meant_branch(_branches(error, parts, inside_wrapper), value)
        if inner is None:
            break
        error = inner
    keyword = next((step for step in reversed(error.schema_path) if isinstance(step, str)), "schema")
    if error.kind.name == "oneOf":  # from outside its wrapper, too many matches look like none
        return steps, keyword, "it must fit exactly one of the schemas listed in the 'oneOf' keyword"
    if isinstance(error.kind, ValidationErrorKind.Format):
        return steps, keyword, formats.explained(error.message, error.kind.format)
    return steps, keyword, error.message


def _options(checks_formats: bool) -> dict[str, Any]:
    """Without `checks_formats`, the schema's own draft says whether a format is more than a note."""
    return {"offline": True} | ({"validate_formats": True, "formats": formats.CHECKS} if checks_formats else {})


@lru_cache(maxsize=64)
def _with_quiet_unions(schema: str, checks_formats: bool) -> tuple[ValidatorMap, str]:
    """Every union in the schema's parts is wrapped so that it only passes or fails, and explains nothing.

    The parts come with the pointer from a wrapper to the union in it.
    """
    root = as_meant(json.loads(schema))
    has_if = not (isinstance(root, dict) and _DRAFT_WITHOUT_IF.search(str(root.get("$schema"))))
    inside_wrapper = "/0/if" if has_if else "/0/not/not"
    for each in list(subschemas(root)):
        if isinstance(each.get("$ref"), str):
            each["$ref"] = _BRANCH_IN_REF.sub(rf"\1{inside_wrapper}\1", each["$ref"])
        for keyword in each.keys() & _UNIONS:
            union = {keyword: each[keyword]}
            if has_if:  # unlike "not", it lets unevaluatedProperties see what the branch matched
                each[keyword] = [{"if": union, "else": False}]
            else:
                each[keyword] = [{"not": {"not": union}}]
    return jsonschema_rs.validator_map_for(root, **_options(checks_formats)), inside_wrapper


def _first_error(part: Validator, value: Any) -> ValidationError | None:
    try:
        part.validate(value)
    except ValidationError as error:
        return error
    return None


def _branches(error: ValidationError, parts: ValidatorMap, inside_wrapper: str) -> Iterator[Validator]:
    if error.kind.name not in _UNIONS:
        return
    union = f"#{strict_json.pointer(error.schema_path)}{inside_wrapper}/{error.kind.name}"
    for number in count():
        branch = parts.get(f"{union}/{number}")
        if branch is None:
            return
        yield branch


def _error_in_meant_branch(branches: Iterator[Validator], value: Any) -> ValidationError | None:
    """An error counts only if all the branches which the value could be meant for agree on it."""
    agreed = None
    for branch in branches:
        if _is_for_other_values(branch, value):
            continue
        error = _first_error(branch, value)
        if error is None:  # a oneOf that more than one branch matches
            return None
        if agreed and (agreed.instance_path, agreed.message) != (error.instance_path, error.message):
            return None
        agreed = error
    return agreed


def _is_for_other_values(branch: Validator, value: Any) -> bool:
    """Such a branch wants another type, or another tag such as `op: "and"`. Nothing nested is looked at."""
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if not isinstance(item, dict | list)}
    elif isinstance(value, list):
        value = []
    for error in branch.iter_errors(value):
        keyword = error.schema_path[-1] if error.schema_path else None
        if keyword == "const" or (keyword == "type" and not error.instance_path):
            return True
        if keyword == "enum" and error.instance_path and len(error.kind.value) == 1:
            return True
    return False


def _true_place(value: Any, error: ValidationError) -> tuple[Steps, Any]:
    """The steps to the error have each key as the value spells it. They come with what is there."""
    places = list(_places(value, error.instance_path))
    if len(places) > 1:
        places = [(steps, found) for steps, found in places if found == error.instance] or places
    return places[0]


def _places(value: Any, reported: Steps) -> Iterator[tuple[Steps, Any]]:
    """The validator would report each of these places by the same steps."""
    if not reported:
        yield [], value
    ways: list[tuple[str | int, Steps]] = []
    if reported:
        ways += [(key, reported[1:]) for key in _keys_reported_as(reported[0], value)]
    if isinstance(value, dict) and "" in value:
        ways.append(("", reported))
    for key, rest in ways:
        for steps, found in _places(value[key], rest):
            yield [key, *steps], found


def _keys_reported_as(step: str | int, value: Any) -> Steps:
    if isinstance(value, list):
        return [step] if isinstance(step, int) and step < len(value) else []
    if not isinstance(value, dict):
        return []
    if isinstance(step, str):
        return [step] if step in value else []
    spelling = re.compile(rf"\+?0*{step}")
    return [key for key in value if spelling.fullmatch(str(key))]
