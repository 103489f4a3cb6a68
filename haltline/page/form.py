"""The form of a result sends only what a person changed, so every other value stays exactly as it is on record.

The controls are named by how a value is given, and by its pointer. They apply in their order.

    field:POINTER          text, which is read as that of `--field` is
    field:json:POINTER     JSON
    field:remove:POINTER   an element or an optional field that goes
    overrule               the rules and `verify` are left out
"""

from collections.abc import Mapping
from typing import Any

from haltline.protocol import strict_json
from haltline.protocol.errors import Refused
from haltline.protocol.forms import EXACT, REMOVE
from haltline.protocol.results import FieldProblem


def correction(values: Mapping[str, str]) -> dict[str, Any]:
    """The answer has the keyword arguments for `resolve` or a `Verdict`. It is empty if no field was changed."""
    fields: dict[str, Any] = {}
    problems = []
    for name, text in values.items():
        if name.startswith("field:remove:"):
            fields[REMOVE + name.removeprefix("field:remove:")] = None
        elif name.startswith("field:json:"):
            pointer = name.removeprefix("field:json:")
            try:
                fields[EXACT + pointer] = strict_json.parse(text)
            except strict_json.NotJson as error:
                problems.append(FieldProblem(pointer, f"this is not JSON: {error.reason}"))
        elif name.startswith("field:"):
            fields[name.removeprefix("field:")] = text
    if problems:
        raise Refused(f"At {problems[0].pointer or '/'}, {problems[0].message}", problems)
    return {"fields": fields, "verify": not values.get("overrule")} if fields else {}
