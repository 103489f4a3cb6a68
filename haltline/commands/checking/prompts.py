"""`check` warns of a prompt that holds too much, or too little."""

import os
import re
from collections.abc import Iterator, Sequence

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.commands.checking.totals import Requests
from haltline.planner.engine.sending.prices import listing
from haltline.planner.inputs.attached.gathering import piece_path
from haltline.planner.inputs.catalog import Catalog
from haltline.protocol import paths
from haltline.protocol.config import Provider
from haltline.protocol.globs import matches
from haltline.protocol.results import Problem
from haltline.protocol.wording import many

LOCAL_WINDOW = 8192  # what the local server starts with
_SMALLEST_LISTED_WINDOW = 4000  # below it, the library of prices need not be loaded
_FEW_RESULTS = 3  # so many can be meant as a reference for every row
_WORD = re.compile(r"[\w./@+-]*[\w+]")


def too_long(plan: Plan, brief: Brief, requests: Requests) -> Iterator[Problem]:
    """Only text is counted, since providers differ too much in what a page or an image takes."""
    if not requests.count or not brief.keys.model:
        return
    longest = requests.longest_tokens
    provider, model = plan.provider_of(brief.keys.model)
    if not provider.local and longest < _SMALLEST_LISTED_WINDOW:
        return
    window = _window(provider, model)
    if window is None or longest <= window:
        return
    message = (
        f"the prompt of {requests.longest_id} is too long for {brief.keys.model}: "
        f"about {longest:,} tokens, and its context window holds {window:,}"
    )
    if others := sum(count for tokens, count in requests.by_tokens.items() if tokens > window) - 1:
        message += f" (and so for {many(others, 'other unit')})"
    key = next((key for key in ("context_files", "allowed_files") if getattr(brief.keys, key)), "task")
    hint = "shorten the task or its item" if key == "task" else "show fewer files, or split them"
    hint += ", or raise HALTLINE_LOCAL_CONTEXT" if provider.local else ", or choose another model"
    yield brief.at(key).problem(message, hint, warning=True)


def _window(provider: Provider, model: str) -> int | None:
    if provider.local:
        given = os.environ.get("HALTLINE_LOCAL_CONTEXT") or str(LOCAL_WINDOW)
        return (int(given) or None) if given.isdecimal() else None  # 0 asks for the model's own
    found = listing(provider, model)
    return found.model.context_window if found else None


def files_not_shown(catalog: Catalog, brief: Brief, units: Sequence[Unit]) -> Iterator[Problem]:
    if not units or brief.agent or brief.keys.tools:  # an agent or a tool may be able to read any file
        return
    for word in dict.fromkeys(_WORD.findall(brief.task)):
        if all(_is_unseen_file(catalog, unit, word) for unit in units):
            message = f'the task of "{brief.id}" names {word}, which the model is not shown'
            yield brief.at("task").problem(message, "add it to context_files", warning=True)
    for unit in units:
        for word in _paths_from_item(unit):
            if _is_unseen_file(catalog, unit, word):
                message = f"the task of {unit.id} names {word}, which the model is not shown"
                yield brief.at("task").problem(message, "name it in context_files as the task does", warning=True)
                return


def _paths_from_item(unit: Unit) -> list[str]:
    """Only a word of the task that holds a whole field counts, and not a file that a row's prose mentions."""
    if unit.brief.for_each is None or unit.brief.after:  # a later stage works on results, whatever its item names
        return []
    item = unit.item
    fields = [str(value) for value in (item.values() if isinstance(item, dict) else [item]) if value != ""]
    written = set(_WORD.findall(unit.brief.task))
    words = _WORD.findall(unit.task)
    return [word for word in words if word not in written and any(field in word for field in fields)]


def _is_unseen_file(catalog: Catalog, unit: Unit, word: str) -> bool:
    if not ("." in word or "/" in word) or paths.objection(word):
        return False
    path, files = paths.tidy(word), catalog.files
    is_file = os.path.isfile(files.root / path)  # noqa: PTH113 - pathlib raises on a word too long to be a name
    if not is_file or files.is_env_file(path) or _is_shown(unit, path):
        return False
    is_its_table = path == unit.brief.for_each
    is_under_review = not catalog.writers_of(path).isdisjoint(unit.brief.keys.reviews)
    return not (is_its_table or is_under_review)


def _is_shown(unit: Unit, path: str) -> bool:
    entries = (*unit.context, *unit.browse)
    if path == piece_path(unit) or unit.may_write(path) or paths.covers(entries, path):
        return True
    return any(matches(entry, path) or path.startswith(f"{entry}/") for entry in entries)


def gathered_into_rows(catalog: Catalog, brief: Brief, rows: int) -> Iterator[Problem]:
    if rows < 2:
        return
    for name in brief.whole_needs:
        needed = catalog.plan.briefs[name]
        results = len(catalog.listing(needed).units)
        if results <= _FEW_RESULTS or needed.is_check:
            continue
        message = (
            f'each of the {rows:,} units of "{brief.id}" is shown all {results:,} results of "{name}", '
            f"which makes {rows * results:,} in all"
        )
        key = "reviews" if name in brief.keys.reviews else "needs"
        yield brief.at(key).problem(message, f"for a row's own result, use for_each: {{after: {name}}}", warning=True)
