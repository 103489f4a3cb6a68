"""Values checked against a model, with each mistake put in words at its place."""

import re
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from haltline.briefs.models import BriefKeys, Keys, PlanKeys
from haltline.briefs.source import Place, as_text, locate
from haltline.protocol.errors import nearest
from haltline.protocol.results import Problem

K = TypeVar("K", bound=Keys)

_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}


def validate(model: type[K], raw: Any, where: str, place: Place, problems: list[Problem]) -> tuple[K | None, set[str]]:
    """The model made of the keys that are right, so that later checks can still run; and the keys that are not."""
    try:
        return model.model_validate(raw), set()
    except ValidationError as failure:
        errors = failure.errors()
    wrong = set()
    for error in errors:
        problem, meant = _explain(model, raw, error, where, place)
        problems.append(problem)
        wrong |= {str(step) for step in error["loc"][:1]} | meant
    try:
        return model.model_validate({key: value for key, value in raw.items() if key not in wrong}), wrong
    except (ValidationError, AttributeError):
        return None, wrong


def _explain(model: type[Keys], raw: Any, error: ErrorDetails, where: str, at: Place) -> tuple[Problem, set[str]]:
    steps, kind, given = error["loc"], error["type"], error["input"]
    names = [step for step in steps if isinstance(step, str)]
    subject = f'"{".".join(names)}" in {where}' if names else where
    inside = f'"{".".join(names[:-1])}" of {where}' if names[1:] else where
    place = locate(raw, steps, at, key=kind == "extra_forbidden")
    if kind == "extra_forbidden":
        known = _known_keys(model, names[:-1])
        hint = nearest(names[-1], known) or f"the keys here are: {', '.join(known)}"
        if not names[1:] and names[0] in PlanKeys.model_fields and model is not PlanKeys:
            hint = "it belongs at the top of the plan"
        elif not names[1:] and names[0] in BriefKeys.model_fields and model is PlanKeys:
            hint = "it belongs in a brief or a role"
        meant = set(re.findall(r'mean "(\w+)"', hint)) if not names[1:] else set()
        return place.problem(f'unknown key "{names[-1]}" in {inside}', hint), meant
    hint = ""
    if kind == "missing":
        message = f'{inside} needs "{names[-1]}"'
    elif kind in _EXPECTED:
        message = f"{subject} must be {_EXPECTED[kind]}, not {_described(given)}"
        hint = "put the whole value in quotes" if kind == "string_type" and isinstance(given, dict | list) else ""
        if kind in ("int_type", "float_type") and isinstance(given, str):
            hint = "write it in plain digits, without quotes or a unit"
    elif kind == "literal_error":
        choices = re.findall(r"'([^']+)'", error["ctx"]["expected"])
        message = f"{subject} cannot be {_described(given)}"
        hint = nearest(str(given), choices) or f"choose from: {', '.join(choices)}"
    elif kind == "string_pattern_mismatch" and names[-1] == "path":
        message, hint = f"{subject} must be a JSON pointer", f'did you mean "/{given}"?'
    elif kind == "string_pattern_mismatch":  # the value may be the key itself, so the line is not quoted
        message, place = f"{subject} must be the name of an environment variable", place._replace(source="")
    else:
        said = error["msg"].removeprefix("Value error, ")
        message = f"{subject} {re.sub(r'^(Input|String|List|Value) should', 'should', said)}"
    return place.problem(message, hint), set()


def _described(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else f'"{str(as_text(value))[:40]}"'


def _known_keys(model: type[Keys], names: list[str]) -> list[str]:
    for name in names:
        if field := model.model_fields.get(name):
            model = _model_in(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[Keys] | None:
    if isinstance(annotation, type) and issubclass(annotation, Keys):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
