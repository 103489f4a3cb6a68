"""A listing has the units of one brief, wherever its items come from."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from msgspec import structs

from haltline.briefs import braces
from haltline.briefs.expand import RowUnits, Unit, check_items, expand, fields_used, groups, single, templates
from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Brief
from haltline.briefs.source import Place, Unreadable
from haltline.briefs.tables import rows
from haltline.planner.inputs import data_files, pieces
from haltline.planner.inputs.data_files import RecordedRows
from haltline.planner.inputs.unverified import Unverified
from haltline.protocol import paths, strict_json
from haltline.protocol.digest import digest_of
from haltline.protocol.errors import Refused
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.protocol.globs import matches
from haltline.protocol.ids import UnitId
from haltline.protocol.reply.judge import Reply
from haltline.protocol.results import Problem
from haltline.runs import row_lists
from haltline.runs.contents import Contents
from haltline.runs.index.paged import PagedState
from haltline.system.spill import Spill
from haltline.workspace.leftovers import is_litter
from haltline.workspace.read import Files

# Rows on record are used in place of a file that has not changed. Raise this when a file would be read differently.
_READING_RULES = 2


@dataclass
class Listing:
    """While its items are not known, a brief stands as one unit under its own id."""

    units: Sequence[Unit]
    known: bool = True
    problems: list[Problem] = field(default_factory=list)
    source: str | None = None  # the digest of its data file, and of how that was read
    warnings: list[Problem] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)  # with `by`, each unit's own in the earlier stage
    is_recorded: bool = False  # its rows are those that the ledger lists, so the index's totals are about these units

    def number(self, unit_id: str) -> int | None:
        if isinstance(self.units, RowUnits):
            return self.units.rows.number(UnitId.parse(unit_id).key)
        return self._numbers.get(unit_id)

    def find(self, unit_id: str) -> Unit | None:
        number = self.number(unit_id)
        if number is None:
            return None
        if isinstance(self.units, RowUnits):
            return self.units.unit(UnitId.parse(unit_id).key)
        return self.units[number]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {unit.id: number for number, unit in enumerate(self.units)}


def has_dynamic_items(brief: Brief) -> bool:
    if brief.follows:
        return has_dynamic_items(brief.follows)
    return isinstance(brief.for_each, ForEachKeys) and bool(brief.needs)


def list_stage(brief: Brief, earlier: Listing | None, state: PagedState) -> Listing:
    """There is no `earlier` listing only if the plan has a mistake."""
    unknown, origin = [single(brief)], brief.at("for_each")
    if earlier is None or not earlier.known:
        return Listing(unknown, known=False)
    if isinstance(earlier.units, RowUnits) and not brief.by:
        shared, source = earlier.units.rows, earlier.source and _source(brief, earlier.source)
        listed = state.listed.get(brief.id)
        if earlier.is_recorded and listed and listed.source == source:
            return Listing(RowUnits(brief, shared), source=source, is_recorded=True)
        each = ((unit.item, None) for unit in earlier.units)
        if problems := check_items(brief, each, origin, lambda *_: None, iter(shared)):
            return Listing(unknown, False, problems)
        return Listing(RowUnits(brief, shared), source=source)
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
    brief: Brief,
    files: Files,
    state: PagedState,
    contents: Contents,
    unverified: Unverified,
    needed: Container[str],
    *,
    needs_are_done: bool,
) -> Listing:
    """`needed` has the briefs that this one needs, directly or through others."""
    source, origin = brief.for_each, brief.at("for_each")
    if source is None:
        return Listing([single(brief)])
    if isinstance(source, str):
        return _list_file(brief, source, files, state, contents)
    unknown = Listing([single(brief)], known=False)
    items: Iterable[tuple[Any, int | None]]
    warnings: list[Problem] = []
    true_items = None
    try:
        if isinstance(source, list):
            items = rows.from_list(source)
        elif source.files:
            found, passed_over = _files(brief, source, files, state, unverified, needed)
            named = pieces.items(files, found, brief) if source.split else found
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
    return Listing(units, warnings=warnings)


def from_ledger(brief: Brief, state: PagedState, contents: Contents) -> Listing:
    listed = state.listed[brief.id]
    assert listed.rows
    units = RowUnits(brief, RecordedRows(brief.id, listed.rows, state, contents))
    return Listing(units, source=listed.source, is_recorded=True)


def _list_file(brief: Brief, path: str, files: Files, state: PagedState, contents: Contents) -> Listing:
    file, listed = data_files.look_at(files.root, path, state), state.listed.get(brief.id)
    source = _source(brief, file.digest) if file else None
    if source and listed and listed.source == source:
        return from_ledger(brief, state, contents)
    found: Spill[bytes] = Spill()
    hold_a_credential = False

    def keep(key: str, packed: bytes) -> None:
        nonlocal hold_a_credential
        found.add(key, packed)
        hold_a_credential = hold_a_credential or row_lists.masked(packed, contents.secrets) != packed

    try:
        problems = check_items(brief, rows.from_file(files.root, brief, fields_used(brief)), Place(path), keep)
    except Unreadable as error:
        problems = [error.problem]
    if problems:
        return Listing([single(brief)], False, problems)
    if hold_a_credential or not (file and data_files.is_unchanged(files.root, path, file)):
        source = None  # what is recorded cannot stand in for the file
    return Listing(RowUnits(brief, found), source=source)


def _source(brief: Brief, rows_digest: str) -> str:
    """The digest covers the rows, and all that bears on how they are read and on whether they are sound."""
    checked = [(key, template) for key, template in templates(brief) if key != "task"]
    how = (PurePath(brief.data_file or "").suffix, brief.sheet, brief.encoding, brief.hidden, brief.keys.key)
    return digest_of(_READING_RULES, rows_digest, how, fields_used(brief), checked)


def _files(
    brief: Brief, source: ForEachKeys, files: Files, state: PagedState, unverified: Unverified, needed: Container[str]
) -> tuple[list[str], list[str]]:
    """An item outlives its file: what the plan's units made is no item, and what they removed still is one.

    Only the briefs that are `needed` prepare its items, so their changes count as a person's would.

    With them comes what the search had to pass over, and each glob that matched nothing.
    """
    place = brief.at("for_each")
    for pattern in (*(source.files or ()), *source.exclude):
        if objection := paths.objection(pattern):
            raise Unreadable(place.problem(f'"{pattern}" in for_each {objection}'))
    first: dict[str, Change] = {}  # the first change that a unit made to each file
    removed: set[str] = set()
    for unit_id, history in state.with_work().items():
        if history.standing_work and UnitId.parse(unit_id).brief not in needed:
            for change in history.standing_work.changes:
                first.setdefault(change.path, change)
            removed.update(change.path for change in history.standing_work.changes if change.after is None)
    made = {path for path, change in first.items() if change.before is None}

    found: set[str] = set()
    passed_over: list[str] = []
    in_vain: list[str] = []
    for pattern in map(paths.tidy, source.files or ()):
        try:
            present, unreachable = files.find(pattern, fresh=True)
        except Faulted as error:
            raise Unreadable(place.problem(str(error))) from None
        matched = (unverified.without(pattern, present) | {path for path in removed if matches(pattern, path)}) - made
        matched = {path for path in matched if path == pattern or not is_litter(path)}
        found |= matched
        passed_over += unreachable
        if not matched and not brief.needs:  # what it needs may make the files, or rightly make none
            in_vain.append(pattern)
    patterns = braces.changed(source.files or (), paths.tidy)
    spare = braces.spare(patterns, patterns, lambda pattern: pattern not in in_vain)
    in_vain = [f'"{pattern}"' for pattern in in_vain if pattern not in spare]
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
        if true is None or structs.replace(true, id=unit.id, row=unit.row) != unit:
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
