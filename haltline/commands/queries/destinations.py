"""Every file that `export` or `report` writes is first checked here, so that it takes the place of nothing needed.

The exported plan's own files are never written, whoever made them. Any other file may be replaced if haltline wrote it
and it has not changed since. A person's file may be replaced only if it was named, and no plan here can reach it.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from haltline.briefs import slots
from haltline.briefs.expand import has_item_in_paths
from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Plan
from haltline.commands.given import load_with_inputs
from haltline.commands.queries.query import PlanReader
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.outline import paths_of
from haltline.protocol import paths
from haltline.protocol.digest import digest
from haltline.protocol.drafts import is_draft
from haltline.protocol.errors import PlanError, Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.globs import matches
from haltline.runs.index import paged
from haltline.runs.index.paged import PagedState
from haltline.runs.storage.names import HOME
from haltline.workspace.read import Files

_RECEIPTS = f"{HOME}/written"  # It has a file for each path that was written, with the digest of what was put there.
_REPORT = re.compile(rb"<!doctype html>.*<title>[^<]*: haltline report</title>", re.DOTALL)


class Target:
    """The file that is to be written is recognised under any of its names."""

    def __init__(self, root: Path, file: Path) -> None:
        self._root, self.real = root, Path(os.path.realpath(file))
        self.exists = os.path.isfile(file)  # noqa: PTH113 (This one never raises.)
        spellings = (self.real, Path(os.path.abspath(file)))  # noqa: PTH100
        self.names = [each.relative_to(root).as_posix() for each in spellings if each.is_relative_to(root)]
        self.receipt = root / _RECEIPTS / digest(os.fsencode(os.path.relpath(self.real, root)))

    def is_at(self, path: str) -> bool:
        with suppress(OSError, ValueError):
            if self.exists:
                return self.real.samefile(self._root / path)
            return Path(os.path.realpath(self._root / path)) == self.real
        return False

    def is_among(self, pattern: str, files: Files) -> bool:
        """A file that is not there yet is among them if it would be found once it is written."""
        if self.is_at(pattern):
            return True
        if paths.objection(pattern):
            return False
        if self.exists:
            return any(map(self.is_at, files.matching(pattern)))
        # A glob finds an ignored file that it names, though not in an ignored folder.
        names_files = paths.is_glob(pattern) and bool(pattern.rpartition("/")[2].strip("*"))
        for name in self.names:
            judged = paths.folders_above(name)[-1] if names_files else name
            if matches(pattern, name) and not files.is_ignored(judged, [paths.fixed_part(pattern)]):
                return True
        return False

    def is_haltlines(self) -> bool:
        """A report is known by its title too, since it may come from an earlier release or another checkout."""
        with suppress(OSError), self.real.open("rb") as stream:
            return bool(_REPORT.match(stream.read(2000))) or self.receipt.read_text() == self._digest()
        return False

    def keep_receipt(self) -> None:
        """Without one, the next command only takes more care, so a workspace that is read-only is no error."""
        with suppress(OSError):
            if self.real.is_file():
                home = self._root / HOME
                if not home.exists():
                    home.mkdir(mode=0o700)
                    (home / ".gitignore").write_text("*\n")
                self.receipt.parent.mkdir(exist_ok=True)
                self.receipt.write_text(self._digest())

    def _digest(self) -> str:
        with self.real.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()


def require_free(reader: PlanReader, root: Path, file: Path, *, is_named: bool) -> Target:
    """The file `is_named` if the person chose its name."""
    target = Target(root, file)
    try:
        why = _why_never(reader, root, target)
        if not why and target.exists and target.real.stat().st_size and not target.is_haltlines():
            why = _why_not_this_one(reader, root, target) if is_named else "the file that is there is not haltline's"
    except Faulted as error:
        why = f"the plan's files cannot be listed: {error}"
    if why:
        raise Refused(f"{file} was not written, because {why}. Name another file with --output")
    return target


def _why_never(reader: PlanReader, root: Path, target: Target) -> str | None:
    kept = [str(file) for file in (root / HOME).glob("*")]
    if target.real.is_relative_to((root / HOME).resolve()) or any(map(target.is_at, kept)):
        return f"{HOME}/ holds the ledger"
    if any(map(target.is_at, _work(reader.state))):
        return f"it holds the work of a unit of {reader.name}"
    named: Iterator[str]
    if reader.inputs is None:
        named = (path for path in _recorded_paths(reader.state) if not slots.ITEM.search(path))
    else:
        named = _named_paths(reader.inputs.catalog)
    if any(map(target.is_at, named)):
        return f"{reader.name} reads it"
    briefs = reader.inputs.catalog.plan.briefs.values() if reader.inputs else ()
    if any(name in brief.plan_files for brief in briefs for name in target.names):
        return f"it would be taken for a part of {reader.name}"
    if reader.inputs and (pattern := _input_pattern(reader.inputs.catalog, target)):
        return f'{reader.name} takes what is in "{pattern}" as its input'
    return None


def _named_paths(catalog: Catalog) -> Iterator[str]:
    plan = catalog.plan
    yield from _all_paths(plan)
    for brief in filter(has_item_in_paths, plan.briefs.values()):
        for unit in catalog.listing(brief).units:
            yield from (*unit.allowed, *unit.context)


def _input_pattern(catalog: Catalog, target: Target) -> str | None:
    """A file among these would be sent to a model, as an item or beside one, and could make all results stale."""
    for brief in catalog.plan.briefs.values():
        patterns = [path for path in brief.keys.context_files if not slots.ITEM.search(path)]
        if isinstance(brief.for_each, ForEachKeys):
            excluded = map(paths.tidy, brief.for_each.exclude)
            if not any(matches(pattern, name) for pattern in excluded for name in target.names):
                patterns += map(paths.tidy, brief.for_each.files or ())
        for pattern in patterns:
            if target.is_among(pattern, catalog.files):
                return pattern
    return None


def _why_not_this_one(reader: PlanReader, root: Path, target: Target) -> str | None:
    if reader.problem:
        return f"a file is there that {reader.name} may read, which cannot be told while it has a mistake"
    files = Files(root)
    for name, patterns in _reach_of_each_plan(reader, root):
        for pattern in dict.fromkeys(patterns):
            if target.is_among(_as_a_glob(pattern), files):
                return f"{name} can read the file that is there"
    return None


def _reach_of_each_plan(reader: PlanReader, root: Path) -> Iterator[tuple[str, list[str]]]:
    if reader.inputs:  # The paths that its rows fill in have been looked at one by one.
        reach = _all_paths(reader.inputs.catalog.plan)
        yield reader.name, [path for path in reach if not slots.ITEM.search(path) or path.endswith("/")]
    for name, path in reader.ledger.plans().items():
        if is_draft(name) or (reader.inputs and name == reader.name):
            continue
        with paged.for_reading(reader.ledger, name) as state:
            reach = [*_work(state), *_recorded_paths(state)]
        if path:
            with suppress(PlanError):
                reach += [path, *_all_paths(load_with_inputs(root, path))]
        yield name, reach


def _all_paths(plan: Plan) -> list[str]:
    return [path for brief in plan.briefs.values() for path in paths_of(plan, brief)]


def _recorded_paths(state: PagedState) -> list[str]:
    return [path for brief in state.outline for path in brief.paths]


def _work(state: PagedState) -> Iterator[str]:
    for history in state.with_work().values():
        if history.standing_work:
            yield from (change.path for change in history.standing_work.changes)


def _as_a_glob(template: str) -> str:
    """A row's value can hold folders of its own, so all that is known is the folder before it and the end after it."""
    found = list(slots.ITEM.finditer(template))
    if not found:
        return template
    end = template[found[-1].end() :]
    return paths.tidy(f"{paths.fixed_part(template)}**/*{'' if '/' in end else end}")
