"""A brief with `for_each` that names its item nowhere is read as if it did, so no request lacks its subject."""

from dataclasses import replace

from haltline.briefs import braces, expand, slots
from haltline.briefs.plan import Brief

ENDING = "\n\nThe item: {{ item }}"  # It counts as part of the task, so to reword it would lift halts.


def with_item_shown(brief: Brief) -> Brief:
    """A piece is always shown, and the subject of a later stage is the earlier result, which is too."""
    keys = brief.keys
    if brief.for_each is None or not keys.task or brief.split or brief.after:
        return brief
    seen = [text for key, text in expand.templates(brief) if key != "verify" or keys.agent]  # an agent is told verify
    if any(map(slots.ITEM.search, seen)):
        return brief
    context = keys.context_files
    if brief.names_files:
        context = braces.Spelled([*context, "{{ item }}"], [*braces.origins(context), len(context)])
    return replace(brief, keys=keys.model_copy(update={"task": keys.task + ENDING, "context_files": context}))


def is_shown_unasked(brief: Brief) -> bool:
    written = next((str(raw["task"]) for raw in brief.written if raw.get("task") is not None), "")
    return (brief.keys.task or "").endswith(ENDING) and not slots.ITEM.search(written)
