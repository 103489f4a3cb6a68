"""The units of each brief, wherever its items come from."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from haltline.briefs import rows
from haltline.briefs.expand import Unit, expand, fields_used, single
from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Brief
from haltline.briefs.source import Place, Unreadable
from haltline.planner.rules.globs import matches
from haltline.planner.workspace.read import Files
from haltline.protocol import paths, strict_json
from haltline.protocol.digest import digest_of
from haltline.protocol.events import Change
from haltline.protocol.results import Problem
from haltline.runs.contents import Contents
from haltline.runs.state import State


@dataclass
class Listing:
    """While its items are not known, a brief stands as one unit under its own id."""

    units: list[Unit]
    known: bool = True
    problems: list[Problem] = field(default_factory=list)
    source: str | None = None  # the digest of its data file, and of how that was read


def has_dynamic_items(brief: Brief) -> bool:
    """Whether the items can change while the plan runs."""
    return isinstance(brief.for_each, ForEachKeys) and bool(brief.needs)


def list_units(brief: Brief, files: Files, state: State, contents: Contents, *, needs_are_done: bool) -> Listing:
    source, origin = brief.for_each, brief.at("for_each")
    if source is None:
        return Listing([single(brief)])
    unknown = Listing([single(brief)], known=False)
    stamp = _stamp(brief, files)  # before the rows are read, so that a change meanwhile cannot hide behind it
    items: Iterable[tuple[Any, int | None]]
    try:
        if isinstance(source, list):
            items = rows.from_list(source)
        elif isinstance(source, str):
            items, origin = rows.from_file(files.root, source, fields_used(brief), origin), Place(source)
        elif source.files:
            items = [(path, None) for path in _files(brief, source.files, files, state, origin)]
            if not items and not needs_are_done:
                return unknown
        else:
            history = state.of(source.source or "")
            reply = history.attempts[history.done.attempt].reply if history.done else None
            if reply is None:
                return unknown
            items = [(item, None) for item in _from_result(contents.sealed_reply(reply).result, source, origin)]
        units, problems = expand(brief, items, origin)
    except Unreadable as error:
        units, problems = [], [error.problem]
    return Listing(unknown.units, False, problems) if problems else Listing(units, source=stamp)


def recall(brief: Brief, unit_id: str, files: Files, state: State, contents: Contents) -> Listing | None:
    """A listing of just one unit, from the ledger, if the brief's data file is as it was when it was last listed."""
    if brief.keys.allowed_files:  # other units ask what all of its units may write
        return None
    listed = state.listed.get(brief.id)
    if not (listed and listed.items and listed.source) or listed.source != _stamp(brief, files):
        return None
    packed = contents.sealed_items(listed.items).get(unit_id)
    if packed is None or b"[credential " in bytes(packed):
        return None
    units, _ = expand(brief, [(json.loads(bytes(packed)), None)], brief.place)
    return Listing(units) if units else None


def _stamp(brief: Brief, files: Files) -> str | None:
    if not isinstance(brief.for_each, str):
        return None
    try:
        with (files.root / brief.for_each).open("rb") as rows:
            return digest_of(hashlib.file_digest(rows, "sha256").hexdigest(), fields_used(brief), brief.keys.key)
    except (OSError, ValueError):
        return None


def _files(brief: Brief, pattern: str, files: Files, state: State, place: Place) -> list[str]:
    """As the brief found them: without the files that it made, and with those that it removed."""
    if objection := paths.objection(pattern):
        raise Unreadable(place.problem(f'"{pattern}" in for_each {objection}'))
    pattern = paths.tidy(pattern)
    changes: list[Change] = []
    for unit_id, history in state.units.items():
        if unit_id.startswith(f"{brief.id}:"):
            changes += history.standing_work.changes if history.standing_work else ()
            changes += history.journal.changes if history.journal else ()
    made = {change.path for change in changes if change.before is None}
    removed = {change.path for change in changes if change.after is None and matches(pattern, change.path)}
    found = {*files.matching(pattern), *removed} - made
    if not found and not brief.needs:
        raise Unreadable(place.problem(f'no file matches "{pattern}"', "paths start at the workspace"))
    return sorted(found)


def _from_result(result: Any, source: ForEachKeys, place: Place) -> list[Any]:
    try:
        found = strict_json.follow(result, source.path)
    except LookupError:
        found = None
    if not isinstance(found, list):
        raise Unreadable(place.problem(f'the result of "{source.source}" has no list at "{source.path}"'))
    return found
