"""A result that a person gave or confirmed answers an item, however the brief puts the question.

So it outlasts what would make a model's answer stale, until what the person went by has changed: the item, the item's
own files, or the results of the units that it needs. It also ends when it no longer fits the schema.
"""

from collections.abc import Collection

from haltline.briefs import slots
from haltline.briefs.expand import Unit
from haltline.planner.inputs.upstream import Upstream
from haltline.planner.inputs.versions import own_files
from haltline.protocol import globs
from haltline.protocol.digest import digest_of
from haltline.protocol.reply.violations import violation
from haltline.runs.contents import Contents
from haltline.runs.history import UnitHistory


def has_lasting_result(unit: Unit, history: UnitHistory) -> bool:
    return unit.brief.schema is not None and history.persons_result is not None


def grounds(unit: Unit, upstream: Upstream) -> str:
    """The digest is of what a person went by, beside the row and its files."""
    return digest_of(upstream.outcomes, _inputs_as_item(unit))[:16]


def is_made_from_todays(unit: Unit, parts: Collection[str]) -> bool:
    """Where no grounds are on record, the changed parts of the manifest have to tell, and any doubt counts."""
    return "upstream" not in parts and not (_inputs_as_item(unit) and ("task" in parts or "item" in parts))


def why_result_is_over(
    unit: Unit, history: UnitHistory, upstream: Upstream, parts: Collection[str], contents: Contents
) -> str | None:
    """`parts` are those of its manifest that have changed. Its files are not looked at here."""
    assert history.done and history.current and history.current.reply
    if "row" in parts:
        return "its item has changed since a person settled it"
    recorded = history.done.grounds
    if not (recorded == grounds(unit, upstream) if recorded else is_made_from_todays(unit, parts)):
        return "what it was made from has changed since a person settled it"
    schema = unit.brief.contract.schema
    if schema and (broken := violation(schema, contents.sealed_reply(history.current.reply).result)):
        return f"the result that a person settled no longer fits the schema: {broken[2][:200]}"
    return None


def is_own_file(unit: Unit, path: str) -> bool:
    return unit.brief.for_each is None or path in (own := own_files(unit)) or globs.covers(own, path)


def _inputs_as_item(unit: Unit) -> dict[str, str]:
    """A brief with no items is about the inputs that its task names."""
    brief = unit.brief
    if brief.for_each is not None:
        return {}
    names = {slots.input_of(slot) for slot in slots.INPUT.finditer(brief.keys.task or "")}
    return {name: value for name, value in brief.inputs.items() if name in names}
