"""The units of each brief, wherever its items come from."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from haltline.briefs.expand import Unit, expand, fields_used, groups, single
from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Brief
from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables import rows
from haltline.planner.inputs import pieces
from haltline.planner.inputs.unverified import Unverified
from haltline.planner.rules.globs import matches
from haltline.planner.workspace.read import Files
from haltline.protocol import paths, strict_json
from haltline.protocol.digest import digest_of
from haltline.protocol.errors import Refused, is_machine_trouble
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import UnitId
from haltline.protocol.reply.judge import Reply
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
    warnings: list[Problem] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)  # with `by`, each unit's own in the earlier stage


def has_dynamic_items(brief: Brief) -> bool:
    """Whether the items can change while the plan runs."""
    if brief.follows:
        return has_dynamic_items(brief.follows)
    return isinstance(brief.for_each, ForEachKeys) and bool(brief.needs)


def list_stage(brief: Brief, earlier: Listing | None) -> Listing:
    """The units of a brief with `after`. There is no `earlier` listing only if the plan has a mistake."""
    unknown, origin = [single(brief)], brief.at("for_each")
    if earlier is None or not earlier.known:
        return Listing(unknown, known=False)
    if brief.by:
        found, problems = groups(brief, earlier.units)
        items, keys = (item for item, _ in found.values()), list(found)
    else:
        found, problems = {}, []
        items, keys = (unit.item for unit in earlier.units), [UnitId.parse(unit.id).key for unit in earlier.units]
    units, more = expand(brief, ((item, None) for item in items), origin, keys)
    if problems or more:
        return Listing(unknown, False, problems + more)
    return Listing(units, groups={str(UnitId(brief.id, key)): members for key, (_, members) in found.items()})


def list_units(
    brief: Brief, files: Files, state: State, contents: Contents, unverified: Unverified, *, needs_are_done: bool
) -> Listing:
    source, origin = brief.for_each, brief.at("for_each")
    if source is None:
        return Listing([single(brief)])
    unknown = Listing([single(brief)], known=False)
    stamp = _stamp(brief, files)  # before the rows are read, so that a change meanwhile cannot hide behind it
    items: Iterable[tuple[Any, int | None]]
    warnings: list[Problem] = []
    true_items = None
    try:
        if isinstance(source, list):
            items = rows.from_list(source)
        elif isinstance(source, str):
            items, origin = rows.from_file(files.root, brief, fields_used(brief)), Place(source)
        elif source.files:
            found, passed_over = _files(brief, source, files, state, unverified)
            named = pieces.items(files, found, source.split) if source.split else found
            items = [(item, None) for item in named]
            unknown.warnings = warnings = [
                origin.problem(f"{why}, so it gives no items", warning=True) for why in passed_over
            ]
            if not items and not needs_are_done:
                return unknown
        else:
            history = state.of(source.source or "")
            reply = history.attempts[history.done.attempt].reply if history.done else None
            if reply is None:
                return unknown
            sealed = contents.sealed_reply(reply).result
            items = [(item, None) for item in _from_result(sealed, source, origin)]
            if (result := _true_result(contents, reply)) != sealed:
                true_items = _from_result(result, source, origin)
        units, problems = expand(brief, items, origin)
        if true_items and not problems:
            units = _with_true_items(units, true_items, origin)
    except Unreadable as error:
        units, problems = [], [error.problem]
    if problems:
        return Listing(unknown.units, False, problems, warnings=warnings)
    return Listing(units, source=stamp, warnings=warnings)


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
            how = [brief.sheet, brief.encoding] if brief.sheet or brief.encoding else []
            return digest_of(hashlib.file_digest(rows, "sha256").hexdigest(), fields_used(brief), brief.keys.key, *how)
    except (OSError, ValueError) as error:
        if is_machine_trouble(error):
            raise
        return None


def _files(
    brief: Brief, source: ForEachKeys, files: Files, state: State, unverified: Unverified
) -> tuple[list[str], list[str]]:
    """As the brief found them: without the files that it made, and with those that it removed.

    With them comes what the search had to pass over, and each glob that matched nothing.
    """
    place = brief.at("for_each")
    for pattern in (*(source.files or ()), *source.exclude):
        if objection := paths.objection(pattern):
            raise Unreadable(place.problem(f'"{pattern}" in for_each {objection}'))
    changes: list[Change] = []
    for unit_id, history in state.units.items():
        if unit_id.startswith(f"{brief.id}:"):
            changes += history.standing_work.changes if history.standing_work else ()
    made = {change.path for change in changes if change.before is None}
    removed = {change.path for change in changes if change.after is None}

    found: set[str] = set()
    passed_over: list[str] = []
    in_vain: list[str] = []
    for pattern in map(paths.tidy, source.files or ()):
        try:
            present, unreachable = files.find(pattern, fresh=True)
        except Faulted as error:
            raise Unreadable(place.problem(str(error))) from None
        matched = (unverified.without(pattern, present) | {path for path in removed if matches(pattern, path)}) - made
        found |= matched
        passed_over += unreachable
        if not matched and not brief.needs:  # what it needs may make the files, or rightly make none
            in_vain.append(f'"{pattern}"')
    if in_vain and not found:
        hint = passed_over[0] if passed_over else "paths start at the workspace"
        raise Unreadable(place.problem(f"no file matches {' or '.join(in_vain)}", hint))

    excluded = [paths.tidy(pattern) for pattern in source.exclude]
    kept = sorted(path for path in found if not any(matches(pattern, path) for pattern in excluded))
    if not kept and not brief.needs:
        raise Unreadable(place.problem('"exclude" leaves out every file that "files" matches'))
    return kept, [*dict.fromkeys(passed_over), *(f"no file matches {pattern}" for pattern in in_vain)]


def _true_result(contents: Contents, reply: str) -> Any:
    try:
        return contents.verbatim_value(reply, Reply).result
    except Refused:
        # The credential is no longer at hand. The units can still be listed, but not sent: their prompts quote this
        # reply, which is refused in the same way.
        return contents.sealed_reply(reply).result


def _with_true_items(masked: list[Unit], items: list[Any], place: Place) -> list[Unit]:
    """Ids and paths are stored and shown as they are, so ids stay masked, and a path may hold no credential."""
    units = []
    for unit, item in zip(masked, items, strict=True):
        true = next(iter(expand(unit.brief, [(item, None)], place)[0]), None)
        if true is None or (true.allowed, true.context, true.browse) != (unit.allowed, unit.context, unit.browse):
            raise Unreadable(place.problem(f"the item of {unit.id} would put a credential into a path"))
        units.append(structs.replace(true, id=unit.id))
    return units


def _from_result(result: Any, source: ForEachKeys, place: Place) -> list[Any]:
    try:
        found = strict_json.follow(result, source.path)
    except LookupError:
        found = None
    if not isinstance(found, list):
        raise Unreadable(place.problem(f'the result of "{source.source}" has no list at "{source.path}"'))
    return found
