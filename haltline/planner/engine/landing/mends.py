"""A git hook may mend a file, as a formatter does. If `verify` passes on that, it becomes part of the unit's change.

The mend is first taken out of the file, and then lands as any change does, so a kill leaves nothing unverified there.
"""

from collections.abc import Mapping, Sequence

from haltline.briefs.expand import Unit
from haltline.planner.engine.landing import verifying
from haltline.planner.engine.landing.merging import Verdict
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs.judges import Judges
from haltline.protocol import events as ev
from haltline.protocol.faults import Faulted
from haltline.protocol.reply.judge import Reply
from haltline.protocol.wording import some
from haltline.runs.whole_change import whole_change
from haltline.workspace.transaction import Transaction
from haltline.workspace.write import rescue_folder


class Mends:
    """This is made before the hooks run. The caller has the files to itself until it has done with it."""

    def __init__(self, engine: Engine, committing: Sequence[str]) -> None:
        self._engine = engine
        work = engine.recorder.state.with_work()
        steps = [(step, name) for name, each in work.items() if each.owed for step in each.uncommitted]
        steps.sort(key=lambda pair: pair[0].row)
        # A hook may also mend files whose commits are still to come. Each mend goes to the unit that needs it first.
        self._owners = {step.change.path: name for step, name in steps}
        self._owners |= {step.change.path: name for step, name in steps if name in committing}
        last = {step.change.path: step.change.after for step, _ in steps}
        self._before = {
            path: name for path, name in last.items() if name and engine.workspace.files.digest(path) == name
        }

    async def take(self) -> bool:
        """The answer is whether there were any. Faulted is raised if one does not pass, and that one is not kept."""
        found = self._found()
        await self._engine.workspace.writer.write([each.inverse() for changes in found.values() for each in changes])
        self._engine.workspace.files.note_change()
        for unit_id, changes in found.items():
            try:
                await self._land(unit_id, changes)
            except Faulted as error:
                aside = rescue_folder(unit_id)
                self._engine.workspace.writer.rescue([each for left in found.values() for each in left], aside)
                mended = some([change.path for change in changes], 3)
                why = f"a hook changed {mended}. Its version is not kept, and is saved in {aside}, because {error}"
                raise Faulted(error.fault.kind, error.fault.cause, why) from None
        return bool(found)

    def _found(self) -> Mapping[str, list[ev.Change]]:
        files, found = self._engine.workspace.files, dict[str, list[ev.Change]]()
        for path, before in self._before.items():
            if files.digest(path) not in (before, None, "?") and (data := files.read(path, None)) is not None:
                change = ev.Change(path, before, self._engine.recorder.contents.put(data), files.mode(path))
                found.setdefault(self._owners[path], []).append(change)
        return found

    async def _land(self, unit_id: str, changes: Sequence[ev.Change]) -> None:
        engine, recorder = self._engine, self._engine.recorder
        in_place = []
        for unit in self._verifiers(unit_id):
            if await verifying.runs_in_a_copy(engine, unit):
                _require_pass(unit, await verifying.in_a_copy(engine, unit, self._result(unit), tuple(changes), ()))
            else:
                in_place.append(unit)
        engine.workspace.writer.check(changes)
        async with Transaction(engine.workspace, recorder, unit_id, changes, engine.control.notice) as transaction:
            for unit in in_place:
                _require_pass(unit, await verifying.in_place(engine, unit, self._result(unit), transaction))
        done = recorder.state.of(unit_id).done
        assert done
        whole = whole_change([*done.changes, *transaction.changes], recorder.contents)
        recorder.record(unit_id, ev.Mended(whole, transaction.changes))
        await recorder.durable()

    def _verifiers(self, unit_id: str) -> list[Unit]:
        """The unit's own `verify` judges the mend or, if it has none, the checks that have passed its work."""

        def has_passed_verify(unit: Unit) -> bool:
            history = self._engine.recorder.state.of(unit.id)
            runs = history.attempts[history.done.attempt].verifies if history.done else ()
            return bool(unit.brief.keys.verify) and any(run.exit_code == 0 for run in runs)

        unit = self._engine.catalog.find(unit_id)
        if unit is None:
            return []
        if has_passed_verify(unit):
            return [unit.loaded()]
        state, judges = self._engine.recorder.state, Judges(self._engine.inputs).of(unit)
        checks = (each for each in judges if each.brief.is_check and state.state_of(each.id) == "done")
        return [each.loaded() for each in checks if has_passed_verify(each)]

    def _result(self, unit: Unit) -> object:
        recorder = self._engine.recorder
        history = recorder.state.of(unit.id)
        assert history.done
        reply = history.attempts[history.done.attempt].reply
        return recorder.contents.verbatim_value(reply, Reply).result if reply else None


def _require_pass(unit: Unit, verdict: Verdict) -> None:
    if verdict.run.exit_code != 0:
        said = verdict.run.output.strip()[-200:]
        raise Faulted("verify_failed", "exit_code", f"the verify of {unit.id} fails on it. {said}".strip())
    if verdict.objection:
        raise verdict.objection
