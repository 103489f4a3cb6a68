"""A reply's quotes, looked for in what its unit was shown."""

import asyncio
from typing import Any

from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.rules.quoting import quotes
from haltline.planner.rules.quoting.quotes import Grounding
from haltline.protocol import paths
from haltline.protocol.messages import Source
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents

_QUICK_CHARS = 10_000  # more are searched in a thread, or the requests in flight would run into their deadlines


async def look_for_quotes(inputs: UnitInputs, attempt: Attempt, result: Any, contents: Contents) -> Grounding:
    brief, secrets = inputs.unit.brief, contents.secrets
    if not brief.keys.quoted:
        return Grounding()
    sources = [*_files_as_seen(inputs, attempt, contents), *quotes.item_sources(inputs.unit)]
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


def _files_as_seen(inputs: UnitInputs, attempt: Attempt, contents: Contents) -> list[Source]:
    """Its allowed files may by now hold what the reply wrote, and a reply must not vouch for itself."""
    unit, seen, now = inputs.unit, attempt.started.seen or {}, inputs.own.digests
    changed = {path for path in seen.keys() | now.keys() if seen.get(path) != now.get(path)}
    sources = [source for source in inputs.sources() if source.name not in changed]
    for path in sorted(changed & seen.keys()):
        if paths.covers(unit.allowed, path):
            sources.append(Source(path, contents.verbatim_text(seen[path]), first_line=1))
    return sources
