"""A reply's quotes are looked for in the text that its attempt was sent."""

import asyncio
from typing import Any

from msgspec import Raw, structs

from haltline.planner.inputs.showing import Material
from haltline.planner.rules.quoting import quotes
from haltline.planner.rules.quoting.quotes import Grounding
from haltline.protocol import paths
from haltline.protocol.messages import Source
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents

_QUICK_CHARS = 10_000  # more are searched in a thread, or the requests in flight would run into their deadlines


def store_sources(material: Material, contents: Contents) -> tuple[str, str] | None:
    """The files and the item may have changed by the time that the reply comes, as it may from a batch."""
    if not material.unit.brief.keys.quoted:
        return None
    return contents.put_value(material.sources()), contents.put_json(material.unit.packed)


async def look_for_quotes(material: Material, attempt: Attempt, result: Any, contents: Contents) -> Grounding:
    brief, secrets = material.unit.brief, contents.secrets
    if not brief.keys.quoted:
        return Grounding()
    sources = _sources(material, attempt, contents)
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


def _sources(material: Material, attempt: Attempt, contents: Contents) -> list[Source]:
    unit, stored = material.unit, attempt.started.sources
    if attempt.started.request.manifest is material.manifest:
        return [*material.sources(), *quotes.item_sources(unit)]
    if stored:
        as_sent = structs.replace(unit, row=bytes(contents.verbatim_value(stored[1], Raw)))
        return [*contents.verbatim_value(stored[0], list[Source]), *quotes.item_sources(as_sent)]
    # `quoted` came later. The allowed files may by now hold what the reply wrote, which must not vouch for itself.
    seen, now = attempt.started.seen or {}, material.own.digests
    changed = {path for path in seen.keys() | now.keys() if seen.get(path) != now.get(path)}
    sources = [source for source in material.sources() if source.name not in changed]
    for path in sorted(changed & seen.keys()):
        if paths.covers(unit.allowed, path):
            sources.append(Source(path, contents.verbatim_text(seen[path]), first_line=1))
    return [*sources, *quotes.item_sources(unit)]
