"""References as Zod writes them: zod-to-json-schema escapes nothing in a name, and Zod 4 only ~ and /."""

import json
from urllib.parse import quote

import pytest

from haltline.briefs.quoted import is_declared
from haltline.protocol.dialects import schema_limits
from haltline.protocol.reply.schema import Constraint, reply_schema
from haltline.protocol.reply.schemas.walk import closed_object
from haltline.protocol.reply.violations import validator, violation

NAMES = ["dirección", "home address", "50%", "a%20b", "a~b", "a/b", "a~1b", "q?#x", "名前"]
PLACE = closed_object({"city": {"anyOf": [{"type": "string", "enum": ["Lugo"]}, {"type": "null"}]}})
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def written(name):
    escaped = name.replace("~", "~0").replace("/", "~1")
    yield name, closed_object({name: PLACE, "work": {"$ref": f"#/properties/{name}"}}) | DRAFT_7
    whole = closed_object({"home": PLACE, "work": {"$ref": f"#/definitions/{name}/properties/home"}})
    yield "home", {"$ref": f"#/definitions/{name}", "definitions": {name: whole}} | DRAFT_7
    for spelling in (escaped, quote(escaped)):
        ref = {"$ref": f"#/$defs/{spelling}"}
        yield "home", closed_object({"home": ref, "work": ref}) | {"$defs": {name: PLACE}}


@pytest.mark.parametrize("name", NAMES)
def test_a_reference_is_followed_wherever_the_schema_is_used(name):
    for first, schema in written(name):
        schema = json.loads(json.dumps(schema))  # as from a file, where no two parts are one object
        good, bad = ({first: {"city": None}, "work": {"city": city}} for city in ("Lugo", "Vigo"))
        assert violation(json.dumps(schema), good) is None
        assert violation(json.dumps(schema), bad)[:2] == (["work", "city"], "enum")
        assert is_declared(schema, "/work/city")
        wholes = [reply_schema(schema, (), review=False, all_required=False)]
        for limits in vars(schema_limits).values():
            if isinstance(limits, schema_limits.SchemaLimits):
                constraint = Constraint(schema, limits, files=False, review=False)
                assert constraint.obstacle is None
                wholes.append(constraint.schema(()))
                assert json.dumps(wholes[-1].get("$defs", {}), ensure_ascii=False).count("%") == 0
        for whole in wholes:
            fits = validator(json.dumps(whole)).is_valid
            assert [fits({"summary": "", "blocked": None, "result": each}) for each in (good, bad)] == [True, False]


def test_a_reference_that_leads_nowhere_is_still_refused():
    with pytest.raises(ValueError):
        validator(json.dumps({"properties": {"é": True, "b": {"$ref": "#/properties/è"}}}))
