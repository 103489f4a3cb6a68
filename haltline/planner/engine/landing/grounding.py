"""A reply's quotes are looked for in the text that its attempt was sent."""

import asyncio
from typing import Any

from msgspec import Raw, structs

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.showing import Material
from haltline.planner.rules.quoting import quotes
from haltline.planner.rules.quoting.quotes import Grounding
from haltline.protocol.messages import Source
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents

_QUICK_CHARS = 10_000  # more are searched in a thread, or the requests in flight would run into their deadlines


def store_sources(engine: Engine, material: Material) -> tuple[str, str] | None:
    """The files and the item may have changed by the time that the reply comes, or that its group is asked."""
    unit, plan, contents = material.unit, engine.plan, engine.recorder.contents
    later = (plan.briefs[name] for name in plan.descendants[unit.brief.id])
    if not unit.brief.keys.quoted and not any(each.keys.quoted and _groups(each, unit.brief) for each in later):
        return None
    return contents.put_value([*material.sources(), *group_sources(engine, unit)]), contents.put_json(unit.packed)


def group_sources(engine: Engine, unit: Unit) -> list[Source]:
    """A unit of a `by` stage may quote what was sent to the done rows of its group, in any of their stages."""
    if not unit.brief.by:
        return []
    found: dict[Source, None] = {}  # Rows often share a file.
    rows = _earlier_units(engine, unit)
    while rows:
        for row in rows:
            history = engine.recorder.state.of(row.id)
            if history.state != "done" or not history.current:
                continue
            if stored := history.current.started.sources:
                files, fields = _as_stored(row, stored, engine.recorder.contents)
            else:
                material = engine.inputs.of(row).material
                files, fields = (
                    _files_as_seen(material, history.current, engine.recorder.contents),
                    list(quotes.item_sources(row)),
                )
            found |= dict.fromkeys(files)
            if not row.brief.after:  # the later stages have the same item
                found |= dict.fromkeys(structs.replace(each, name=f"{each.name} of {row.id}") for each in fields)
        rows = [earlier for row in rows for earlier in _earlier_units(engine, row)]
    return list(found)


async def look_for_quotes(engine: Engine, material: Material, attempt: Attempt, result: Any) -> Grounding:
    brief, secrets = material.unit.brief, engine.recorder.contents.secrets
    if not brief.keys.quoted:
        return Grounding()
    sources = _sources(engine, material, attempt)
    if sum(len(source.text) for source in sources) <= _QUICK_CHARS:
        found = quotes.ground(brief, result, sources, secrets)
    else:
        found = await asyncio.to_thread(quotes.ground, brief, result, sources, secrets)
    if not quotes.binds(attempt):
        return Grounding(found.quotes)
    if found.missed is None:
        return found
    nearest = await asyncio.to_thread(quotes.nearest, found.missed, sources, secrets)
    return Grounding(found.quotes, found.fault, nearest=nearest)


def _sources(engine: Engine, material: Material, attempt: Attempt) -> list[Source]:
    unit, stored, contents = material.unit, attempt.started.sources, engine.recorder.contents
    if attempt.started.request.manifest is material.manifest and not unit.brief.by:
        return [*material.sources(), *quotes.item_sources(unit)]
    if stored:
        files, fields = _as_stored(unit, stored, contents)
        return [*files, *fields]
    return [*_files_as_seen(material, attempt, contents), *group_sources(engine, unit), *quotes.item_sources(unit)]


def _as_stored(unit: Unit, stored: tuple[str, str], contents: Contents) -> tuple[list[Source], list[Source]]:
    as_sent = structs.replace(unit, row=bytes(contents.verbatim_value(stored[1], Raw)))
    return contents.verbatim_value(stored[0], list[Source]), list(quotes.item_sources(as_sent))


def _files_as_seen(material: Material, attempt: Attempt, contents: Contents) -> list[Source]:
    """`quoted` came later. The allowed files may by now hold what the reply wrote, which must not vouch for itself."""
    seen, now = attempt.started.seen or {}, material.own.digests
    changed = {path for path in seen.keys() | now.keys() if seen.get(path) != now.get(path)}
    sources = [source for source in material.sources() if source.name not in changed]
    for path in sorted(changed & seen.keys()):
        if material.unit.may_write(path):
            sources.append(Source(path, contents.verbatim_text(seen[path]), first_line=1))
    return sources


def _groups(brief: Brief, earlier: Brief) -> bool:
    """The brief makes groups of the earlier one's rows."""
    return bool(brief.by) and earlier.id in _stages_before(brief)


def _stages_before(brief: Brief) -> list[str]:
    return [brief.follows.id, *_stages_before(brief.follows)] if brief.follows else []


def _earlier_units(engine: Engine, unit: Unit) -> list[Unit]:
    if not unit.brief.follows:
        return []
    return list(filter(None, map(engine.catalog.find, engine.catalog.own_units(unit, unit.brief.follows.id))))
