"""A provider's cache holds the start of a request, so what all units of a brief have in common must come first."""

from functools import lru_cache

from haltline.briefs import slots
from haltline.briefs.plan import Brief
from haltline.protocol import globs

_WORTH_CACHING = 1000  # characters


def is_named_for_all(brief: Brief, path: str) -> bool:
    """The path is one of a unit's context files. It is not named for all if only the unit's item leads to it."""
    if not brief.names_context_by_item:
        return True
    return any(globs.matches(entry, path) for entry in brief.keys.context_files if not slots.ITEM.search(entry))


@lru_cache(maxsize=64)
def opening_of_task(brief: Brief) -> str:
    """A long task may open with words that no item changes. They end in white space, at a line's end if one is near."""
    if brief.for_each is None or brief.agent:
        return ""
    template = brief.keys.task or ""
    starts = [found.start() for pattern in (slots.ITEM, slots.RESULT) if (found := pattern.search(template))]
    fixed = template[: min(starts, default=0)]
    fixed = slots.fill(fixed, slots.INPUT, lambda slot: brief.inputs.get(slot["input"], slot[0]))
    end = fixed.rfind("\n") + 1
    if len(fixed) - end >= _WORTH_CACHING:
        end = fixed.rfind(" ") + 1
    return fixed[:end] if end >= _WORTH_CACHING else ""
