"""A brief that follows another with `after` is joined to its earlier stage, and checked against it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from haltline.briefs.plan import Brief
from haltline.protocol.errors import nearest
from haltline.protocol.results import Problem


def joined(briefs: Mapping[str, Brief], problems: list[Problem]) -> dict[str, Brief]:
    """`briefs` are in order, so an earlier stage comes first unless the plan has a mistake that is already reported."""
    done: dict[str, Brief] = {}
    for name, brief in briefs.items():
        earlier = done.get(brief.after or "")
        if earlier and earlier.for_each is None:
            message = f'"{brief.id}" comes after each item of "{earlier.id}", which has no for_each'
            problems.append(brief.at("for_each", "after").problem(message, f"write needs: [{earlier.id}] instead"))
        elif earlier:
            problems += _check_stage(brief, earlier)
            keys = brief.keys.model_copy(update={"key": brief.by or earlier.keys.key})
            brief = replace(brief, keys=keys, follows=earlier)
        done[name] = brief
    return done


def _check_stage(brief: Brief, earlier: Brief) -> Iterator[Problem]:
    if brief.keys.key and brief.keys.key != (brief.by or earlier.keys.key):
        yield brief.at("key").problem(f'"{brief.id}" takes its keys from "{earlier.id}"', 'take out "key"')
    if brief.result_fields and earlier.schema is None:
        yield brief.at("task").problem(f'the task uses the result of "{earlier.id}", which has no output_schema')
        return
    for name in filter(None, brief.result_fields):
        declared = declared_fields(earlier.schema)
        is_closed = declared and earlier.schema.get("additionalProperties") is False
        if is_closed and name not in declared and name.partition(".")[0] not in declared:
            hint = nearest(name, declared) or f"it has: {', '.join(declared[:12])}"
            yield brief.at("task").problem(f'the result of "{earlier.id}" has no field "{name}"', hint)


def declared_fields(schema: Any) -> list[str]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return list(properties) if isinstance(properties, dict) else []
