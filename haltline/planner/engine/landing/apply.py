"""A valid reply ends as done, as held, or with a fault."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.result_class import class_in, require_accepted
from haltline.planner.attempts import subagent_for
from haltline.planner.engine.landing import verifying
from haltline.planner.engine.landing.commits import commit_after, owe
from haltline.planner.engine.landing.comparing import Referred, require_agreement
from haltline.planner.engine.landing.grounding import look_for_quotes
from haltline.planner.engine.landing.merging import Verdict
from haltline.planner.engine.parts import Engine
from haltline.planner.inputs import lasting
from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.rules.changes import (
    assess_reply,
    proposed_changes,
    require_nothing_ignored,
    require_scope,
    require_work,
)
from haltline.planner.rules.merge_queue import Changes
from haltline.planner.rules.quoting.quotes import Grounding
from haltline.planner.rules.requirements import reason_to_hold, require_rules
from haltline.planner.rules.step import Apply
from haltline.planner.rules.strays import with_grants
from haltline.planner.rules.tests import unasked_tests
from haltline.protocol import events as ev
from haltline.protocol.faults import Faulted
from haltline.protocol.manifest import Manifest, changed
from haltline.protocol.reply.judge import Reply, require_fit
from haltline.protocol.results import Event
from haltline.runs import diffs
from haltline.runs.attempt import Attempt
from haltline.runs.corrections import field_changes
from haltline.runs.history import UnitHistory
from haltline.runs.recorder import Recorder
from haltline.runs.whole_change import whole_change
from haltline.workspace.transaction import Transaction
from haltline.workspace.verify import Run

_VIA: dict[ev.Origin, ev.Via] = {
    "plan": "model",
    "experiment": "experiment",
    "revision": "revision",
    "rework": "rework",
    "fallback": "fallback",
}


async def apply(engine: Engine, unit_id: str, inputs: UnitInputs, step: Apply) -> bool:
    """If the attempt does not pass, its fault is on record, or else that it waits for a second answer."""
    recorder = engine.recorder
    if step.attempt.allowed:
        inputs = inputs._replace(unit=with_grants(inputs.unit, recorder.state.of(unit_id), step.attempt))
    if step.decision or step.owed:  # The reply may come to rest on today's files, which no request has stored.
        recorder.contents.put_json(inputs.material.context_map)
    try:
        await _judge_and_land(engine, unit_id, inputs, step)
    except Faulted as error:
        failure = recorder.redacted_fault(error.fault)
        recorder.record(unit_id, ev.Failed(step.attempt.number, failure, _basis(inputs, step)))
        return False
    except Referred:
        return False
    await commit_after(engine, inputs.unit)
    return True


async def _judge_and_land(engine: Engine, unit_id: str, inputs: UnitInputs, step: Apply) -> None:
    recorder, workspace = engine.recorder, engine.workspace
    unit, keys, attempt = inputs.unit, inputs.unit.brief.keys, step.attempt
    assert attempt.reply
    reply = recorder.contents.verbatim_value(attempt.reply, Reply)
    if step.owed:
        await _check_done_work(engine, inputs, step, reply)
        return
    judged = assess_reply(unit, attempt, reply, recorder.contents)
    grounding = await _record_with_quotes(engine, unit_id, inputs, attempt, reply, judged)
    # Whoever settles strays has not been told what else may be wrong with the reply.
    if not step.decision or (attempt.latest_fault and attempt.latest_fault.kind == "out_of_scope"):
        was_done = recorder.state.of(unit.id).standing_work is not None
        require_nothing_ignored(attempt)
        require_work(unit, reply, judged, is_redo=was_done and attempt.origin != "revision")
    grounding.require()  # also after a decision: a person overrules only what they have been told of
    if engine.plan.judge:
        engine.plan.judge(reply.result)
    else:
        require_accepted(keys.output_schema, reply.result)
    has_lost_its_class = "output_schema.class" in attempt.started.request.manifest and not class_in(keys.output_schema)
    if has_lost_its_class and not step.decision:
        raise Faulted(
            "invalid_schema", "no_class", "a Pydantic class was to judge this result, and the plan now lacks it"
        )
    require_rules(unit, attempt, reply.result)
    if attempt.origin != "trial" and not step.decision:
        require_agreement(recorder, inputs, attempt, reply.result, _basis(inputs, step))

    if attempt.origin == "trial":
        recorder.record(unit_id, ev.Dropped())
    elif not step.decision and (reason := reason_to_hold(unit, reply.result)) is not None:
        workspace.writer.check(judged.changes)
        rule = recorder.redacted(reason, 600)
        recorder.record(unit_id, ev.Held(attempt.number, "approval", _basis(inputs, step), rule=rule))
    elif not unit.writable and not keys.verify:
        history = recorder.state.of(unit_id)
        standing = history.done.changes if history.done and history.state == "done" and step.decision else ()
        recorder.record(unit_id, _done(history, inputs, step, standing, ()))
    else:
        await _land_and_close(engine, inputs, step, reply)


async def _check_done_work(engine: Engine, inputs: UnitInputs, step: Apply, reply: Reply) -> None:
    """Only the means of judging that have changed are used again. A person's word overrules all but `verify`."""
    unit, recorder, attempt = inputs.unit, engine.recorder, step.attempt
    history, judged = recorder.state.of(unit.id), attempt.judged or ev.Judged(attempt.number)
    assert history.done
    if "output_schema.class" in step.owed:
        require_accepted(unit.brief.keys.output_schema, reply.result)
    if "formats" in step.owed and unit.brief.contract.schema:
        require_fit(unit.brief.contract.schema, reply.result)
    if "quoted" in step.owed:
        grounding = await _record_with_quotes(engine, unit.id, inputs, attempt, reply, judged)
        grounding.require()
    if step.owed & {"require", "item.verified"} and history.done.via != "human":
        require_rules(unit, attempt, reply.result)
    if step.owed & {"confidence", "allow_no_change"} and history.done.via != "human":
        require_work(unit, reply, judged, is_redo=bool(history.done.changes))
    if step.owed & {"cross_check", "cross_check.fields"} and history.done.via != "human":
        require_agreement(recorder, inputs, attempt, reply.result, _basis(inputs, step))
    if step.owed & {"verify", "item.verified"} and unit.brief.keys.verify:
        await _land_and_close(engine, inputs, step, reply)
    else:
        recorder.record(unit.id, structs.replace(history.done, basis=_basis(inputs, step), written=()))


async def _record_with_quotes(
    engine: Engine, unit_id: str, inputs: UnitInputs, attempt: Attempt, reply: Reply, judged: ev.Judged
) -> Grounding:
    grounding = await look_for_quotes(engine, inputs.material, attempt, reply.result)
    judged = structs.replace(judged, quotes=grounding.quotes, nearest=grounding.nearest)
    if attempt.amends and inputs.unit.writable:
        judged = structs.replace(judged, quotes=_quotes_that_stay(engine.recorder, unit_id, attempt, reply))
    if judged != attempt.judged:
        engine.recorder.record(unit_id, judged)
    return grounding


def _quotes_that_stay(recorder: Recorder, unit_id: str, correction: Attempt, reply: Reply) -> tuple[ev.Quote, ...]:
    """The files hold the unit's own change by now, which must not vouch for its result."""
    assert correction.corrects is not None
    earlier = recorder.state.of(unit_id).attempts[correction.corrects]
    assert earlier.reply
    changes = field_changes(recorder.contents.verbatim_value(earlier.reply, Reply).result, reply.result)
    places = tuple(f"{change.pointer}/" for change in changes)
    quotes = earlier.judged.quotes if earlier.judged else ()
    return tuple(quote for quote in quotes if not f"{quote.pointer}/".startswith(places))


async def _land_and_close(engine: Engine, inputs: UnitInputs, step: Apply, reply: Reply) -> None:
    unit = inputs.unit
    if _runs_verify(unit, step) and await verifying.runs_in_a_copy(engine, unit):
        async with engine.workspace.one_at_a_time if unit.brief.verifies_alone(in_a_copy=True) else nullcontext():
            await _verify_then_land(engine, inputs, step, reply)
    else:
        await _land_then_verify(engine, inputs, step, reply)


async def _land_then_verify(engine: Engine, inputs: UnitInputs, step: Apply, reply: Reply) -> None:
    """The files are changed in place, and Faulted is raised once they are back."""
    recorder, workspace, unit = engine.recorder, engine.workspace, inputs.unit
    lock = workspace.lock.exclusive() if unit.brief.verifies_alone(in_a_copy=False) else workspace.lock.shared()

    def writing(changes: Changes) -> Transaction:
        return Transaction(workspace, recorder, unit.id, changes, engine.control.notice)

    async def only_tried(changes: Changes) -> Verdict:
        async with writing(changes) as trial:
            trial.give_up()
            return await verifying.in_place(engine, unit, reply.result, trial)

    async with engine.merge_queue.in_place(unit.id), lock:
        engine.control.raise_if_failed()  # another unit may have been unable to put its files back
        to_write, already_there = _proposal(engine, unit, step)
        changes, tests = to_write, None
        async with writing(to_write) as transaction:
            if _runs_verify(unit, step):
                engine.control.emit(Event("verifying", unit.id))
                verdict = await verifying.in_place(engine, unit, reply.result, transaction)
                _require_pass(recorder, unit, step, to_write, verdict)
                changes = verdict.changes
                if tests := _unasked_tests(engine, unit, step, changes):
                    transaction.give_up()
        if tests:
            if _holds(engine, inputs, step, await _with_old_tests(verdict, tests, only_tried)):
                return
            async with writing(changes):
                pass
        await _close(engine, inputs, step, already_there, changes)


async def _verify_then_land(engine: Engine, inputs: UnitInputs, step: Apply, reply: Reply) -> None:
    """`verify` runs in a private copy, and the real files change only after a pass that counts."""
    recorder, workspace, unit = engine.recorder, engine.workspace, inputs.unit
    async with workspace.lock.shared():
        to_write, already_there = _proposal(engine, unit, step)

    async def on_top_of(beneath: Changes) -> Verdict:
        engine.control.raise_if_failed()
        engine.control.emit(Event("verifying", unit.id))
        await recorder.durable()
        tried = partial(verifying.in_a_copy, engine, unit, reply.result, beneath)
        verdict = await tried(to_write)
        if verdict.lets_it_land and (tests := _unasked_tests(engine, unit, step, verdict.changes)):
            return await _with_old_tests(verdict, tests, tried)
        return verdict

    async with engine.merge_queue.verified(unit.id, to_write, on_top_of) as verdict, workspace.lock.exclusive():
        engine.control.raise_if_failed()
        _require_pass(recorder, unit, step, to_write, verdict)
        workspace.writer.check([*to_write, *verdict.changes])  # a person may have edited one meanwhile
        if _holds(engine, inputs, step, verdict):
            return
        async with Transaction(workspace, recorder, unit.id, verdict.changes, engine.control.notice):
            engine.merge_queue.landed(unit.id, verdict.changes)
        await _close(engine, inputs, step, already_there, verdict.changes)


def _unasked_tests(engine: Engine, unit: Unit, step: Apply, changes: Changes) -> tuple[str, ...]:
    """A person overrules only what they have been told of, and a test that the unit itself wrote is its to mend."""
    history = engine.recorder.state.of(unit.id)
    is_known = step.attempt.held_for or history.hold in ("undone", "put_back") or step.attempt.origin == "human"
    if step.decision and is_known:
        return ()
    earlier = history.standing_work.changes if history.standing_work else ()
    its_own = {change.path for change in earlier if change.before is None}
    return unasked_tests(unit.writable, (change for change in changes if change.path not in its_own))


async def _with_old_tests(
    verdict: Verdict, tests: tuple[str, ...], tried: Callable[[Changes], Awaitable[Verdict]]
) -> Verdict:
    again = await tried(tuple(change for change in verdict.changes if change.path not in tests))
    return verdict if again.run.exit_code == 0 else replace(verdict, tests=tests, with_old_tests=again.run)


def _holds(engine: Engine, inputs: UnitInputs, step: Apply, verdict: Verdict) -> bool:
    if verdict.with_old_tests is None:
        return False
    recorder, unit = engine.recorder, inputs.unit
    _record_run(recorder, unit, step.attempt, verdict.with_old_tests, "  # with the tests as they were")
    tests = tuple(map(recorder.redacted, verdict.tests))
    recorder.record(unit.id, ev.Held(step.attempt.number, "approval", _basis(inputs, step), tests))
    return True


def _runs_verify(unit: Unit, step: Apply) -> bool:
    return bool(unit.brief.keys.verify) and (not step.decision or step.decision.verify)


def _proposal(engine: Engine, unit: Unit, step: Apply) -> tuple[Changes, Changes]:
    """A person who accepts a reply may already have put some of it in by hand, and that part comes second."""
    workspace = engine.workspace
    to_write: list[ev.Change] = []
    already_there: list[ev.Change] = []
    for proposed in proposed_changes(engine.recorder.state.of(unit.id), step.attempt):
        mode = workspace.files.mode(proposed.path)
        change = structs.replace(proposed, mode=mode or proposed.mode)
        if step.decision and workspace.files.digest(change.path) == change.after and change.new_mode in (None, mode):
            already_there.append(change)
        else:
            to_write.append(change)
    require_scope(unit, to_write)
    workspace.writer.check(to_write)
    return tuple(to_write), tuple(already_there)


def _require_pass(recorder: Recorder, unit: Unit, step: Apply, proposed: Changes, verdict: Verdict) -> None:
    """The verdict goes on record, and anything but a pass that leaves a change raises Faulted."""
    keys, code = unit.brief.keys, verdict.run.exit_code
    assert keys.verify
    _record_run(recorder, unit, step.attempt, verdict.run)
    if verdict.objection and (code == 0 or verdict.objection.fault.cause == "stray"):
        raise verdict.objection
    if code is None:
        raise Faulted("verify_failed", "timeout", f"verify did not end within {keys.verify.timeout:g} s")
    if code:
        raise Faulted("verify_failed", "exit_code", f"verify exited with {code}")
    require_scope(unit, verdict.changes)
    if proposed and not verdict.changes and not step.decision and not keys.allow_no_change:
        raise Faulted("no_work", "undone_by_verify", "verify put every file back as it was")


def _record_run(recorder: Recorder, unit: Unit, attempt: Attempt, run: Run, remark: str = "") -> None:
    command, output = recorder.redacted(unit.command or "", 2000), recorder.contents.put_text(run.output)
    withheld = tuple(map(recorder.redacted, run.withheld))
    recorder.record(unit.id, ev.Verified(attempt.number, command + remark, run.exit_code, output, withheld))


async def _close(engine: Engine, inputs: UnitInputs, step: Apply, already_there: Changes, written: Changes) -> None:
    """Done closes the unit's journal."""
    recorder, unit = engine.recorder, inputs.unit
    history = recorder.state.of(unit.id)
    is_by_hand = step.attempt.origin == "human" and not (step.attempt.amends or step.attempt is history.current)
    already = _by_hand(engine, inputs, step.attempt) if is_by_hand else already_there
    changes = own_part = diffs.combined(already, written)
    standing = history.standing_work
    is_a_persons = history.author is not None and history.author.origin == "human"
    # `undo` never takes back a person's edit, so that is no part of what a model does later.
    if standing and (not is_a_persons or (step.attempt.origin == "human" and not is_by_hand)):
        changes = whole_change([*standing.changes, *own_part], recorder.contents)
    recorder.record(unit.id, _done(history, inputs, step, changes, own_part))
    owe(engine, unit.id)
    await recorder.durable()
    subagent_for(unit.brief).landed(engine, unit)


def _by_hand(engine: Engine, inputs: UnitInputs, attempt: Attempt) -> list[ev.Change]:
    """Reviewers read what a person changed since a model last saw the files."""
    recorder, files = engine.recorder, engine.workspace.files
    if not any(each.requests for each in recorder.state.of(inputs.unit.id).live_attempts):
        return []
    seen, now = attempt.started.seen or {}, inputs.material.own
    changes = []
    for path in sorted(seen.keys() | now.texts.keys()):
        is_no_longer_shown = path not in now.texts and files.may_exist(path)  # which is no deletion
        if seen.get(path) != now.digests.get(path) and not is_no_longer_shown:
            after = recorder.contents.put_text(now.texts[path]) if path in now.texts else None
            changes.append(ev.Change(path, seen.get(path), after))
    return changes


def _done(history: UnitHistory, inputs: UnitInputs, step: Apply, changes: Changes, own_part: Changes) -> ev.Done:
    started = step.attempt.started
    via: ev.Via
    if step.owed and history.done:
        via = history.done.via
    elif step.decision or started.waives:
        via = "human"
    elif inputs.unit.brief.is_check:
        via = "check"
    else:
        via = _VIA[started.origin]
    written = own_part if history.done else None
    basis, today = _basis(inputs, step), inputs.facts.request.manifest
    if step.decision and history.state == "done":  # Whoever confirms a result does so for the item as it is today.
        basis = None if today == started.request.manifest else today
    grounds = history.done.grounds if step.owed and history.done else None
    if step.decision and lasting.is_made_from_todays(inputs.unit, changed(basis or started.request.manifest, today)):
        grounds = lasting.grounds(inputs.unit, inputs.material.upstream)
    return ev.Done(step.attempt.number, via, changes, basis=basis, written=written, grounds=grounds)


def _basis(inputs: UnitInputs, step: Apply) -> Manifest | None:
    """None stands for the manifest of the attempt's own request."""
    basis = inputs.facts.request.manifest if step.owed else inputs.facts.today.basis_for(step.attempt)
    return None if basis == step.attempt.started.request.manifest else basis
