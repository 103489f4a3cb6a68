"""The shape of a request is all that a provider may refuse in it, with none of its content."""

from dataclasses import replace

import msgspec
from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.inputs.assignments import Assignments
from haltline.planner.inputs.facts import Inputs
from haltline.planner.inputs.upstream import Upstream
from haltline.protocol.messages import Assignment, Prompt, Request
from haltline.protocol.paths import is_one_file

_SYSTEM = "This only tests the connection. Call no tool. Reply with one JSON object, as short as you can make it."
_TASK = "Say hello."
_EXAMPLE = ("Say yes.", '{"summary": "yes"}')


def stand_in(brief: Brief, model: str, inputs: Inputs, assignments: Assignments) -> Assignment:
    """A stand-in is the assignment of a unit of this brief, with other words and made-up paths. No file is read."""
    bare = inputs.of(Unit(brief.id, brief))
    # The names of the paths make no difference to a provider, and would give every brief a shape of its own.
    allowed = tuple(_made_up(number, path) for number, path in enumerate(brief.keys.allowed_files, 1))
    unit = Unit(brief.id, brief, allowed=allowed, browse=tuple(brief.keys.browse))
    no_upstream = Upstream(brief, {}, inputs.catalog.state, inputs.catalog.contents)
    fingerprint = structs.replace(bare.facts.request, model=model)
    assignment = assignments.make(replace(bare.material, unit=unit, upstream=no_upstream), fingerprint, [])
    words = Prompt(_SYSTEM, [_EXAMPLE] if brief.keys.examples else [], "", _TASK)
    return structs.replace(assignment, request=structs.replace(assignment.request, prompt=words))


def shape_of(request: Request) -> bytes:
    """Two stand-ins have the same shape if a provider cannot tell them apart."""
    sent = (request.prompt, request.constraint, request.tools, request.params, request.max_tokens)
    return msgspec.json.encode((request.provider, request.model, *sent), order="sorted")


def _made_up(number: int, path: str) -> str:
    return f"file-{number}" if is_one_file(path) else f"folder-{number}/"
