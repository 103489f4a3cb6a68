"""Values are checked against a model, and each mistake is put in words at its place."""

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
    """The model is made of the keys that are right, so that later checks can run. The wrong keys come with it."""
    try:
        return model.model_validate(raw), set()
    except ValidationError as failure:
        errors = failure.errors()
    wrong = set()
    for error in errors:
        steps = error["loc"]
        names = [step for step in steps if isinstance(step, str)]
        if steps:
            wrong.add(str(steps[0]))
        if error["type"] == "extra_forbidden":
            problem = _unknown_key(model, names, where, locate(raw, steps, place, key=True))
            if len(names) == 1:  # the key that was meant is not reported as missing too
                wrong.update(re.findall(r'mean "(\w+)"', problem.hint))
        else:
            problem = _wrong_value(error, names, where, locate(raw, steps, place))
        problems.append(problem)
    try:
        return model.model_validate({key: value for key, value in raw.items() if key not in wrong}), wrong
    except (ValidationError, AttributeError):
        return None, wrong


def _unknown_key(model: type[Keys], names: list[str], where: str, place: Place) -> Problem:
    *parents, key = names
    if not parents and key in PlanKeys.model_fields and model is not PlanKeys:
        hint = "it belongs at the top of the plan"
    elif not parents and key in BriefKeys.model_fields and model is PlanKeys:
        hint = "it belongs in a brief or a role"
    else:
        known = _known_keys(model, parents)
        hint = nearest(key, known) or f"the keys here are: {', '.join(known)}"
    return place.problem(f'unknown key "{key}" in {_container(parents, where)}', hint)


def _wrong_value(error: ErrorDetails, names: list[str], where: str, place: Place) -> Problem:
    kind, given = error["type"], error["input"]
    subject = f'"{".".join(names)}" in {where}' if names else where
    if kind == "missing":
        return place.problem(f'{_container(names[:-1], where)} needs "{names[-1]}"')
    if kind in _EXPECTED:
        return place.problem(f"{subject} must be {_EXPECTED[kind]}, not {_described(given)}", _type_hint(kind, given))
    if kind == "literal_error":
        choices = re.findall(r"'([^']+)'", error["ctx"]["expected"])
        hint = nearest(str(given), choices) or f"choose from: {', '.join(choices)}"
        return place.problem(f"{subject} cannot be {_described(given)}", hint)
    if kind == "string_pattern_mismatch" and names[-1] in ("path", "fields", "quoted"):
        return place.problem(f"{subject} must be a JSON pointer", f'did you mean "/{given}"?')
    if kind == "string_pattern_mismatch":  # the value may be the key itself, so the line is not quoted
        return place._replace(source="").problem(f"{subject} must be the name of an environment variable")
    message = error["msg"].removeprefix("Value error, ")
    message = re.sub(r"^(Input|String|List|Value) should", "should", message)
    return place.problem(f"{subject} {message}")


def _container(parents: list[str], where: str) -> str:
    return f'"{".".join(parents)}" of {where}' if parents else where


def _type_hint(kind: str, given: Any) -> str:
    if kind == "string_type" and isinstance(given, dict | list):
        return "put the whole value in quotes"
    if kind in ("int_type", "float_type") and isinstance(given, str):
        return "write it in plain digits, without quotes or a unit"
    return ""


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    if value is None:
        return "nothing"
    return f'"{str(as_text(value))[:40]}"'


def _known_keys(model: type[Keys], names: list[str]) -> list[str]:
    for name in names:
        if field := model.model_fields.get(name):
            model = _model_in(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[Keys] | None:
    if isinstance(annotation, type) and issubclass(annotation, Keys):
        return annotation
    for argument in get_args(annotation):
        if model := _model_in(argument):
            return model
    return None
