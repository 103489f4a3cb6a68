"""Before a check's failure goes back to several authors, the check runs on parts of their work, to see whose it is.

Changes are only ever taken out in private copies. So Ctrl-C or a kill has nothing to put back, and loses only the runs.
"""

import asyncio
import os
from collections.abc import Sequence

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.planner.engine.landing import verifying
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.sending.descriptors import affordable_concurrency
from haltline.planner.inputs.feedback import rework_loop
from haltline.planner.rules import bisecting
from haltline.planner.rules.advising.diagnosis import who_broke_it
from haltline.planner.rules.bisecting import Kept
from haltline.planner.rules.rework import Loop
from haltline.protocol import events as ev
from haltline.protocol.digest import digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Event
from haltline.protocol.wording import many
from haltline.runs.whole_change import moved_onto
from haltline.system.waiting import to_the_end
from haltline.workspace.verify import Run


async def find_who_broke(engine: Engine, check: Unit, *, resend: bool) -> None:
    """Nothing happens unless the unit is a check whose next round waits for this."""
    if not (check.brief.is_check and check.brief.keys.rework) or engine.control.is_ending:
        return
    loop = rework_loop(engine.inputs, check, resend=resend)
    if not (loop and loop.suspects):
        return
    searching = asyncio.create_task(_record_blame(engine, check.loaded(), loop))
    interrupted = asyncio.create_task(engine.control.interrupted())
    try:
        await asyncio.wait([searching, interrupted], return_when=asyncio.FIRST_COMPLETED)
    finally:
        searching.cancel()
        interrupted.cancel()
        await to_the_end(asyncio.wait([searching, interrupted]))
    if not searching.cancelled():
        searching.result()


async def _record_blame(engine: Engine, check: Unit, loop: Loop) -> None:
    recorder, workspace = engine.recorder, engine.workspace
    history = recorder.state.of(check.id)
    assert history.current
    number, earlier = history.current.number, history.blame
    # Every run must start from the same files, so nothing lands meanwhile, and no other verify runs.
    async with engine.merge_queue.in_place(check.id), workspace.lock.exclusive():
        work = _Work(engine, loop.suspects)
        blame = ev.Blamed(number, loop.round.briefs, loop.round.work, work.digest(), "no_copy")
        if earlier and earlier.guilty and _subject(earlier) == _subject(blame):
            blame = structs.replace(earlier, attempt=number)
        else:
            blame = await _look_into(engine, check, work, blame, history.current.verifies[-1:])
    recorder.record(check.id, blame)
    await recorder.durable()
    if not blame.is_nobodys:  # which the run's summary says
        engine.control.notice(f"{check.id}: {who_broke_it(blame)}")


def _subject(blame: ev.Blamed) -> tuple[str, str, str]:
    return blame.briefs, blame.work, blame.files


async def _look_into(
    engine: Engine, check: Unit, work: "_Work", blame: ev.Blamed, failures: Sequence[ev.Verified]
) -> ev.Blamed:
    contents = engine.recorder.contents
    did_not_start = any(
        bisecting.could_not_start(each.exit_code, contents.sealed_text(each.output)) for each in failures
    )
    without_a_copy = structs.replace(blame, finding="cannot_start" if did_not_start else "no_copy")
    if not await verifying.runs_in_a_copy(engine, check):
        return without_a_copy
    if not work.changes:
        return structs.replace(blame, finding="cannot_start" if did_not_start else "fails_without")
    engine.control.notice(f"{check.id} is run without the changes of {many(len(work.changes), 'unit')}, at no cost.")
    runs = _Runs(engine, check, work)
    try:
        finding, guilty = await runs.follow(bisecting.search(work.bases()))
    except Faulted:  # A file has become a link or a folder, say.
        return without_a_copy
    bare = runs.failed.get(frozenset())
    # The units may have been the ones to write the program that it runs, so it must have failed to start both times.
    if bare and did_not_start and bisecting.could_not_start(bare.exit_code, bare.output):
        finding = "cannot_start"
    found = []
    for unit_id in filter(guilty.__contains__, work.changes):
        failed, partners = guilty[unit_id]
        own = runs.failed.get(failed)
        found.append(ev.Guilty(unit_id, contents.put_text(own.output) if own else None, partners))
    return structs.replace(blame, finding=finding, guilty=tuple(found), runs=runs.count)


class _Work:
    """It knows the authors' changes, and how the files would be without some of them."""

    def __init__(self, engine: Engine, authors: Sequence[str]) -> None:
        self._catalog, self._files, self._contents = engine.catalog, engine.workspace.files, engine.recorder.contents
        self._units = self._catalog.in_order(authors)
        histories = {unit.id: engine.recorder.state.of(unit.id) for unit in self._units}
        self.changes = {name: each.done.changes for name, each in histories.items() if each.done and each.done.changes}
        self._latest_first = sorted(self.changes, key=lambda name: histories[name].done_row, reverse=True)
        paths = {change.path for changes in self.changes.values() for change in changes}
        self._now = {path: self._files.digest(path) for path in sorted(paths)}

    def digest(self) -> str:
        return digest_of(list(self._now.items()))

    def bases(self) -> dict[str, Kept]:
        """A unit builds on those that it needs, and on one that made or deleted a file which it then changed."""
        found: dict[str, Kept] = {}
        needed: dict[str, Kept] = {}
        writers: dict[str, list[tuple[str, bool]]] = {}  # by path, each with whether it made or deleted the file
        for unit in (unit for unit in self._units if unit.id in self.changes):
            direct = set(self._needed_by(unit, needed))
            for change in self.changes[unit.id]:
                is_whole = change.before is None or change.after is None
                earlier = writers.setdefault(change.path, [])
                direct.update(name for name, was_whole in earlier if was_whole or is_whole)
                earlier.append((unit.id, is_whole))
            direct &= found.keys()
            found[unit.id] = frozenset(direct).union(*(found[name] for name in direct))
        return found

    def _needed_by(self, unit: Unit, known: dict[str, Kept]) -> Kept:
        key = unit.id if unit.brief.row_needs else unit.brief.id
        if key not in known:
            ids = [each for name in unit.brief.needs for each in self._catalog.own_units(unit, name)]
            known[key] = frozenset(ids).union(*(self._needed_by(each, known) for each in self._catalog.in_order(ids)))
        return known[key]

    def leaving_only(self, kept: Kept) -> tuple[ev.Change, ...]:
        """The steps take the other units' changes out. Lines that anybody else has written since stay."""
        now, steps = dict(self._now), []
        for change in (each for name in self._latest_first if name not in kept for each in self.changes[name]):
            found, step = now[change.path], change
            if found != change.after and change.before is not None:
                if found and found == self._now[change.path]:  # A person's version is not on record yet.
                    found = self._contents.put(self._files.read(change.path, None) or b"")
                if (moved := moved_onto(change, found, self._contents)) is None:
                    continue
                step = moved
            steps.append(step.inverse())
            now[change.path] = step.before
        return tuple(steps)


class _Runs:
    def __init__(self, engine: Engine, check: Unit, work: _Work) -> None:
        self.failed: dict[Kept, Run] = {}
        self.count = 0
        self._engine, self._check, self._work = engine, check, work
        # More runs than cores would only bring each nearer to its time limit.
        at_once = min(affordable_concurrency(engine.plan), os.cpu_count() or 1)
        self._room = asyncio.Semaphore(1 if check.brief.verifies_alone(in_a_copy=True) else at_once)

    async def follow(self, search: bisecting.Asking[bisecting.Result]) -> bisecting.Result:
        sets = next(search)
        while True:
            tasks = [asyncio.create_task(self._passes(kept)) for kept in sets]
            try:
                passes = await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
                await to_the_end(asyncio.wait(tasks))
            try:
                sets = search.send(passes)
            except StopIteration as end:
                result: bisecting.Result = end.value
                return result

    async def _passes(self, kept: Kept) -> bool:
        async with self._room:
            self.count += 1
            self._engine.control.emit(Event("verifying", self._check.id))
            verdict = await verifying.in_a_copy(self._engine, self._check, None, self._work.leaving_only(kept), ())
        if verdict.run.exit_code != 0:
            self.failed[kept] = verdict.run
        return verdict.run.exit_code == 0
