"""`verify` runs once, in a private copy or on the real files, and what it did to them is read afterwards."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from haltline.briefs.expand import Unit
from haltline.planner.engine.landing.merging import Verdict
from haltline.planner.engine.parts import Engine
from haltline.planner.rules.merge_queue import Changes
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.protocol.wording import some
from haltline.runs import diffs
from haltline.system.waiting import off_the_loop, to_the_end
from haltline.workspace.git_settings import GitSettings
from haltline.workspace.sandbox.support import support
from haltline.workspace.transaction import Transaction
from haltline.workspace.trees import installed
from haltline.workspace.trees.changes import ChangeReader, Reading
from haltline.workspace.trees.copies import Overlay, Start, versions_of
from haltline.workspace.trees.in_place import InPlace
from haltline.workspace.trees.scan import Scope
from haltline.workspace.trees.tree import VERIFY, Tree, as_storage_error, new_folder, remove
from haltline.workspace.verify import verify
from haltline.workspace.write import rescue_folder


async def runs_in_a_copy(engine: Engine, unit: Unit) -> bool:
    root = engine.workspace.files.root
    return unit.brief.wants_a_copy and not (await off_the_loop(lambda: support(root))).why_no_copies


async def in_a_copy(engine: Engine, unit: Unit, result: Any, beneath: Changes, own: Changes) -> Verdict:
    """Only the allowed files come out, and only after a pass."""
    workspace, contents = engine.workspace, engine.recorder.contents
    files, versions = workspace.files, versions_of(workspace.files, contents, [*beneath, *own])

    def make(folder: Path) -> Overlay:
        packages = installed.find(files.root, engine.plan.name, unit.id) if unit.brief.agent else None
        copy = Overlay(files.root, folder, Start(_withheld(engine, unit)), packages)
        copy.make(versions)
        return copy

    async with _scratch_folder(files.root) as folder:
        with as_storage_error("make a private copy"):
            copy = await off_the_loop(lambda: make(folder))
        run = await verify(workspace, unit, result, copy)
        if run.exit_code != 0 or not unit.writable:
            return Verdict(run, own)
        reading, found = await _read(engine, copy, _scope(unit, own, has_strays=False))
    if reading.edited_meanwhile:
        path = reading.edited_meanwhile[0]
        raise Faulted("bad_edit", "changed_meanwhile", f"{path} was edited while verify changed it in a copy")
    side_effects = _store_side_effects(engine, unit, copy, reading, found)
    return Verdict(run, diffs.combined(own, side_effects), reading.objection)


async def in_place(engine: Engine, unit: Unit, result: Any, transaction: Transaction) -> Verdict:
    """The transaction is told what became of the allowed files however this ends, so that it can put them back."""
    workspace, files = engine.workspace, engine.workspace.files
    is_confined = unit.brief.verify_sandbox is not None
    scope = _scope(unit, transaction.changes, has_strays=is_confined)

    def make(folder: Path) -> tuple[InPlace, GitSettings | None]:
        tree = InPlace(files.root, folder, _withheld(engine, unit))
        tree.make(files, scope, workspace.safe, {change.path for change in transaction.changes})
        return tree, GitSettings(files.root) if is_confined and not support(files.root).way else None

    async def take_stock() -> Faulted | None:
        files.note_change()
        if not files.root.is_dir():
            engine.recorder.ledger.check()  # which says that the workspace was moved, and how to go on
        aside = rescue_folder(unit.id)
        with as_storage_error("put back git's settings"):  # first, since git is about to be asked
            put_back = git_settings.put_back(files.root / aside) if git_settings else []
        reading, found = await _read(engine, tree, scope)
        objection = _tell_transaction(engine, unit, tree, transaction, reading, found)
        strays = _strays(engine, unit, tree, reading) if is_confined else []
        return await _report_strays(engine, unit, tree, strays, put_back, aside) or objection

    files.note_change()
    async with _scratch_folder(files.root) as folder:
        with as_storage_error("save the files that verify may change"):
            tree, git_settings = await off_the_loop(lambda: make(folder))
        await engine.recorder.durable()
        try:
            run = await verify(workspace, unit, result, tree)
        finally:
            objection = await to_the_end(take_stock())
    return Verdict(run, transaction.changes, objection)


@asynccontextmanager
async def _scratch_folder(root: Path) -> AsyncIterator[Path]:
    with as_storage_error("make a folder for verify"):
        folder = new_folder(root, VERIFY)
    try:
        yield folder
    finally:
        await off_the_loop(lambda: remove(folder))


def _withheld(engine: Engine, unit: Unit) -> list[str]:
    """Without a sandbox nothing is kept from `verify`, though secrets are still masked in what it prints."""
    withheld = engine.workspace.withheld_from(unit.brief.verify_sandbox)
    return withheld if unit.brief.verify_sandbox else []


def _scope(unit: Unit, own: Changes, *, has_strays: bool) -> Scope:
    scope = Scope("verify", unit.writable, unit.protected, has_strays=has_strays)
    scope.also_name(change.path for change in own)
    return scope


async def _read(engine: Engine, tree: Tree, scope: Scope) -> tuple[Reading, dict[str, bytes]]:
    reader = ChangeReader(tree, engine.workspace.files, scope)
    with as_storage_error("read what verify changed"):
        return await off_the_loop(reader.read), reader.unstored


def _store_side_effects(engine: Engine, unit: Unit, tree: Tree, reading: Reading, found: dict[str, bytes]) -> Changes:
    changes = tuple(change for change in reading.changes if _is_its_own(unit, tree, change.path))
    for change in changes:
        for name in filter(None, (change.before, change.after)):
            engine.recorder.contents.put(found[name])
    return changes


def _is_its_own(unit: Unit, tree: Tree, path: str) -> bool:
    """What has taken the place of a folder of its files counts too, since those cannot be put back behind it."""
    is_on_the_way = any(entry.startswith(f"{path}/") for entry in unit.writable)
    is_withheld = path in tree.withheld and tree.before(path) is not None
    return (unit.may_write(path) or is_on_the_way) and not is_withheld


def _tell_transaction(
    engine: Engine, unit: Unit, tree: Tree, transaction: Transaction, reading: Reading, found: dict[str, bytes]
) -> Faulted | None:
    """The answer is an objection if one of the unit's own files has changed in a way that cannot be recorded."""
    side_effects = _store_side_effects(engine, unit, tree, reading, found)
    left_out = [path for path in reading.left_out if _is_its_own(unit, tree, path)]
    transaction.note(side_effects, [_to_put_back(engine, tree, path) for path in left_out])
    return reading.objection if left_out else None


def _to_put_back(engine: Engine, tree: Tree, path: str) -> Change:
    """No change can say what stands here now. A rollback moves that aside, and puts back the file that was here."""
    was = tree.before(path)
    if was is None or not was.is_a_file:
        return Change(path, None, None)
    return Change(path, engine.recorder.contents.put(tree.content_before(path)), None, was.mode & 0o777)


def _strays(engine: Engine, unit: Unit, tree: Tree, reading: Reading) -> list[str]:
    changed = [*(change.path for change in reading.changes), *reading.left_out]
    return [path for path in changed if _is_a_stray(engine, unit, tree, path)]


def _is_a_stray(engine: Engine, unit: Unit, tree: Tree, path: str) -> bool:
    if _is_its_own(unit, tree, path):
        return False
    if not unit.brief.verifies_alone(in_a_copy=False) and engine.catalog.may_be_written(path):
        return False  # another unit may have landed meanwhile
    with suppress(OSError):  # haltline's own output may be going into a file here
        place, was = tree.root / path, tree.before(path)
        if any(os.path.samestat(place.stat(), os.fstat(stream)) for stream in (1, 2)):
            return False
        if path.endswith(".log") and was and was.is_a_file and place.read_bytes().startswith(tree.content_before(path)):
            return False
    return True


async def _report_strays(
    engine: Engine, unit: Unit, tree: Tree, strays: list[str], put_back: list[str], aside: str
) -> Faulted | None:
    """The strays stay as they are, since a person may have been the one who changed them."""
    if not (strays or put_back):
        return None
    with as_storage_error("save what verify changed"):
        saved = await off_the_loop(lambda: _rescue(tree, strays, aside))
    sentences = []
    if strays:
        sentences.append(f"verify changed {some(strays, 3)}, outside the allowed files")
    if saved:
        where = f"{aside}/{saved[0]}" if len(saved) == 1 else aside
        sentences.append(f"What was there before is saved in {where}")
    if put_back:
        sentences.append(f"verify changed {some(put_back, 3)}. That was put back, and its version is in {aside}")
    message = ". ".join(sentences)
    if saved or put_back:  # a fallback or Ctrl-C may keep the fault from being seen
        engine.control.notes.append(engine.recorder.redacted(f"{unit.id}: {message}.", 600))
    return Faulted("verify_failed", "stray", message)


def _rescue(tree: Tree, strays: list[str], aside: str) -> list[str]:
    """Each stray that was a file gets its old version saved in the folder `aside`. The answer names those."""
    saved = []
    for path in strays:
        if (was := tree.before(path)) and was.is_a_file:
            copy = tree.root / aside / path
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(tree.content_before(path))
            copy.chmod(was.mode & 0o777)
            saved.append(path)
    return saved
