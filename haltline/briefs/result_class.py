"""A Pydantic class that is given as `output_schema` judges each result, after the JSON Schema that is made from it."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from haltline.protocol import strict_json
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.schemas.walk import subschemas

M = TypeVar("M", bound=BaseModel)


def class_in(output_schema: Any) -> type[BaseModel] | None:
    return output_schema if isinstance(output_schema, type) and issubclass(output_schema, BaseModel) else None


def instance_of(model: type[M], result: Any) -> M:
    """A result that the class refuses raises Faulted, and so does anything that one of its validators raises."""
    try:
        return model.model_validate_json(json.dumps(result))
    except ValidationError as error:
        first = error.errors()[0]
        message = f"{strict_json.pointer(['result', *first['loc']])}: {first['msg']}"
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # such as sys.exit(), which would otherwise end the run with no halt on record
        message = f"/result: a validator of {model.__name__} raised {error!r}"
    raise Faulted("invalid_schema", "validator", message)


def require_accepted(output_schema: Any, result: Any) -> None:
    if model := class_in(output_schema):
        instance_of(model, result)


def schema_to_judge_by(model: type[BaseModel]) -> str:
    """A format is left to the class where it parses the text itself, since it takes more, such as a naive datetime."""
    schema = model.model_json_schema(schema_generator=_WithoutParsedFormats)
    for each in subschemas(schema):
        if each.get("format") == "email":  # EmailStr takes letters beyond ASCII
            each["format"] = "idn-email"
    return json.dumps(schema)


class _WithoutParsedFormats(GenerateJsonSchema):
    def _any_text(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string"}

    date_schema = datetime_schema = time_schema = url_schema = uuid_schema = _any_text

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": super().timedelta_schema(schema)["type"]}  # a class may ask for a number of seconds
