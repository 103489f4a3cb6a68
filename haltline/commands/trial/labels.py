"""`--expect FIELD=COLUMN` compares results with labels, and warns of what would make that worthless."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from haltline.briefs import slots
from haltline.briefs.expand import Unit, field_of, templates
from haltline.briefs.plan import Brief
from haltline.briefs.quoted import shapes_of
from haltline.protocol.equality import as_number, as_truth, is_blank, same
from haltline.protocol.errors import Refused, nearest
from haltline.protocol.reply.schemas.walk import types_of
from haltline.protocol.wording import many

_WHOLE = "result"  # as a field, it names a result that is not an object
_OF_A_FILE = ("path", "stem", "dir", "name")
_MOST_NAMED = 12


@dataclass(frozen=True)
class Expectation:
    field: str
    column: str

    def label(self, unit: Unit) -> Any:
        return _pick(_columns(unit), self.column)

    def answer(self, result: Any) -> Any:
        """A field that the model left out is null."""
        if self.field == _WHOLE and not (isinstance(result, dict) and _WHOLE in result):
            return result
        return _pick(result, self.field)


def expectations(given: Sequence[str], units: Sequence[Unit]) -> list[Expectation]:
    found: dict[str, Expectation] = {}
    for text in given:
        field, _, column = (part.strip() for part in text.partition("="))
        if not field or not column:
            raise Refused(f'--expect takes FIELD=COLUMN, such as label=true_label, and was given "{text}"')
        if field in found:
            raise Refused(f'--expect names the field "{field}" twice')
        _schemas_of(units[0].brief, field)
        _require_column(units, column)
        found[field] = Expectation(field, column)
    return list(found.values())


def labels_of(unit: Unit, expected: Sequence[Expectation]) -> dict[Expectation, Any]:
    labels = {each: each.label(unit) for each in expected}
    return {each: label for each, label in labels.items() if not is_blank(label)}


def warnings(units: Sequence[Unit], expected: Sequence[Expectation]) -> list[str]:
    brief, found = units[0].brief, []
    for each in expected:
        if shower := _shown_by(brief, each.column):
            found.append(
                f'Warning: "{shower.id}" shows the model the column "{each.column}", so it can copy the answer.'
            )
        schemas = _schemas_of(brief, each.field)
        labels = [label for label in map(each.label, units) if not is_blank(label)]
        if odd := [label for label in labels if not any(_could_equal(schema, label) for schema in schemas)]:
            example = json.dumps(odd[0], ensure_ascii=False)[:60]
            found.append(
                f'Warning: the schema lets "{each.field}" equal no label such as {example}, '
                f"so every model is wrong on {many(len(odd), 'item')}."
            )
    return found


def _columns(unit: Unit) -> dict[str, Any]:
    item = unit.item
    columns = item if isinstance(item, dict) else {}
    if unit.brief.names_files and (isinstance(item, str) or columns.get("path")):
        return {name: field_of(unit.brief, item, name) for name in _OF_A_FILE} | columns
    return columns


def _pick(value: Any, name: str) -> Any:
    """A name that has dots in it wins over a path, as it does in a task."""
    if isinstance(value, dict) and name in value:
        return value[name]
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _names_in(columns: dict[str, Any]) -> list[str]:
    names = list(columns)
    for name, value in columns.items():
        if isinstance(value, dict):
            names += [f"{name}.{inner}" for inner in _names_in(value)]
    return names


def _require_column(units: Sequence[Unit], column: str) -> None:
    known: dict[str, None] = {}
    for unit in units:
        known |= dict.fromkeys(_names_in(_columns(unit)))
        if column in known:
            return
    hint = _hint(column, list(known)) if known else "they are plain values, with no columns"
    raise Refused(f'the items of "{units[0].brief.id}" have no column "{column}"; {hint}')


def _hint(name: str, known: list[str]) -> str:
    return nearest(name, known) or f"choose from: {', '.join(known[:_MOST_NAMED])}"


def _schemas_of(brief: Brief, field: str) -> list[dict[str, Any]]:
    """The field can take each of these forms. Below an object that declares no fields, any name is accepted."""
    if brief.schema is None:
        raise Refused(f'"{brief.id}" has no output_schema, so it has no result to compare')
    forms = shapes_of(brief.schema, brief.schema)
    at_top = _declared(forms)
    if field == _WHOLE and field not in at_top:
        return forms
    steps = [field] if field in at_top else field.split(".")
    for depth, step in enumerate(steps):
        declared = _declared(forms)
        if not declared and any(map(_may_be_an_object, forms)):
            return [{}]
        if step not in declared:
            above = steps[:depth]
            known = [".".join([*above, name]) for name in declared] or [".".join(above) or _WHOLE]
            raise Refused(f'the result of "{brief.id}" has no field "{field}"; {_hint(field, known)}')
        forms = [form for schema in declared[step] for form in shapes_of(schema, brief.schema)]
    return forms


def _declared(forms: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    declared: dict[str, list[Any]] = {}
    for form in forms:
        for name, schema in form.get("properties", {}).items():
            declared.setdefault(name, []).append(schema)
    return declared


def _may_be_an_object(form: dict[str, Any]) -> bool:
    if "enum" in form:
        return any(isinstance(choice, dict) for choice in form["enum"])
    return not types_of(form) or "object" in types_of(form)


def _could_equal(form: dict[str, Any], label: Any) -> bool:
    if same(None, label):  # the field may be left out
        return True
    if "enum" in form:
        return any(same(choice, label) for choice in form["enum"])
    is_number = as_number(label) is not None
    fits = {
        "null": False,
        "boolean": as_truth(label) is not None,
        "integer": is_number,
        "number": is_number,
        "array": isinstance(label, list) or str(label).lstrip().startswith("["),
    }
    return not types_of(form) or any(fits.get(name, True) for name in types_of(form))


def _shown_by(brief: Brief, column: str) -> Brief | None:
    """An earlier stage can give the label away too, since it may pass it on in its result."""
    texts = [text for key, text in templates(brief) if key != "verify"]
    for slot in (slot for text in texts for slot in slots.ITEM.finditer(text)):
        name = slot["field"]
        if name is None or f"{column}.".startswith(f"{name}.") or name.startswith(f"{column}."):
            return brief
        if brief.names_files and name == "path" and column in _OF_A_FILE:
            return brief
    if isinstance(brief.for_each, str) and brief.for_each in brief.keys.context_files:
        return brief
    return _shown_by(brief.follows, column) if brief.follows else None
