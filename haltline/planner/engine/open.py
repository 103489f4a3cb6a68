"""A command that writes takes the lock, recovers from a crash, checks the plan, and ends cleanly however it ends."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from haltline.briefs.connections.credentials import secrets_of, without_credentials
from haltline.briefs.plan import Plan
from haltline.planner.attempts.workplace import recover_agents_work
from haltline.planner.engine import preflight, recovery
from haltline.planner.engine.batches.batches import Batches
from haltline.planner.engine.batches.outbox import Outbox
from haltline.planner.engine.control import Control
from haltline.planner.engine.outcomes import Outcomes
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.restore import clear_up_after_verify, restore_files
from haltline.planner.engine.sending import workers
from haltline.planner.engine.sending.budget import Budget
from haltline.planner.engine.sending.pacing import Pace
from haltline.planner.inputs import data_files
from haltline.planner.inputs.assignments import Assignments
from haltline.planner.inputs.borrowed import wanted_by
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.facts import Inputs, reading_inputs
from haltline.planner.inputs.outline import record_outline
from haltline.planner.observers import progress, telemetry
from haltline.planner.observers.notify import Notifier
from haltline.protocol import events as ev
from haltline.protocol.errors import StorageError
from haltline.protocol.ports import Sender
from haltline.protocol.results import Event
from haltline.protocol.secrets import Secrets, suggests_a_secret
from haltline.protocol.wording import some
from haltline.runs import upgrade
from haltline.runs.contents import Contents
from haltline.runs.index import paged
from haltline.runs.recorder import Recorder
from haltline.runs.state import PLAN
from haltline.runs.storage import ledger as ledgers
from haltline.runs.storage.ledger import Ledger
from haltline.subagents.senders.direct import Direct
from haltline.subagents.tools.toolbox import Toolbox
from haltline.system.branches import Branch, branch_at, checkout_of
from haltline.workspace.branches import worktree
from haltline.workspace.git import Committer, require_repository
from haltline.workspace.parts import Workspace
from haltline.workspace.read import Files
from haltline.workspace.trees.in_place import Safe
from haltline.workspace.write import Writer


@asynccontextmanager
async def open_engine(
    plan: Plan,
    listener: Callable[[Event], None] | None,
    interrupt: asyncio.Event,
    *,
    sends: bool,
    commit: bool = False,
    in_memory: bool = False,
    checks_all: bool = True,
    is_a_try: bool = False,
    on_lock: Callable[[Path], None] | None = None,
) -> AsyncIterator[Engine]:
    """Unless the command `sends` the plan's requests, it does not need what they need, such as keys.

    A ledger that is just as its last writer left it is read through only if the command `checks_all`, and only once
    there is something to do.
    A command that only `is_a_try` leaves the plan's inputs and items on record as they were.
    """
    environ = plan.environment(os.environ)
    if plan.is_broken:  # all of its mistakes are reported at once, and nothing is written
        with ledgers.for_reading(plan.root) as ledger, reading_inputs(plan, ledger) as inputs:
            preflight.require_sound(preflight.find_problems(inputs.catalog, environ, sends=sends))
    branch = branch_at(plan.root)
    if commit := commit or bool(branch and not is_a_try):
        require_repository(plan.root)
    secrets = secrets_of(plan, environ)
    control = Control(interrupt, progress.shielded(listener), secrets)
    async with AsyncExitStack() as stack:
        opening = ledgers.in_memory() if in_memory else ledgers.for_writing(plan.root)
        ledger = stack.enter_context(opening)
        if branch:
            _hold(branch, plan, control, stack, commits=commit)
        if on_lock:
            try:
                on_lock(plan.root / ledgers.HOME)
            except OSError as error:
                control.notice(f"warning: this command cannot take decisions while it works ({error})")
        state = stack.enter_context(paged.for_writing(ledger, plan.name))
        recorder = Recorder(ledger, state, plan.name, secrets, owes_audit=checks_all)
        stack.callback(_save_index, plan, recorder)
        recorder.on_loss = interrupt.set  # as after a first Ctrl-C: nothing leaves, and what is in flight is kept
        stack.push(lambda error_type, *_: _last_commit(recorder, after_error=error_type is not None))
        workspace = _workspace(plan, environ, recorder.contents, commit)
        stack.callback(workspace.safe.close)
        _recover_other_plan(ledger, plan.name, workspace.writer, secrets, control.notice)
        if not in_memory:
            recover_agents_work(recorder, plan.name, plan.root)
            clear_up_after_verify(plan.root, control.notice)
        halted_by_recovery = restore_files(recorder, workspace.writer, control.notice)

        catalog = Catalog(plan, recorder.state, recorder.contents, workspace.files)
        recorder.listen(catalog.on_event)
        problems = preflight.find_problems(catalog, environ, sends=sends)
        preflight.require_sound(problems)
        if sends:
            for problem in problems:
                control.notice(f"warning: {problem.one_line}")

        direct = Direct(plan.providers, environ, secrets, str(checkout_of(plan.root)), control.emit, stack)
        sender: Sender = direct
        toolbox = Toolbox(plan.servers, environ, str(plan.root), stack)
        budget = Budget(plan, recorder)
        outcomes = Outcomes(recorder, budget, control)
        await _attach_observers(plan, environ, recorder, control, outcomes, stack)
        given = recorder.contents.put_value(dict(plan.given)) if plan.given else None
        recorder.record(PLAN, ev.Opened(plan.path, ledger.inputs(plan.name) if is_a_try else given))
        stack.callback(_close, recorder)
        if plan.temporal:
            sender = await workers.rejoin(plan, environ, secrets, outcomes, control)
        recovery.close_lost(recorder.state, recorder.record, spare_workers=False)
        recovery.hold_what_was_put_back(recorder.state, workspace.files, recorder.record)
        catalog.list_again(*plan.briefs.values())
        inputs = Inputs(catalog)
        inputs.freshness.on_restated = recorder.supposed.__setitem__
        if not is_a_try:
            record_outline(catalog, recorder)
            _restate_old_attempts(inputs, recorder)
        recorder.commit()
        yield Engine(
            plan=plan,
            environ=environ,
            recorder=recorder,
            workspace=workspace,
            catalog=catalog,
            inputs=inputs,
            assignments=Assignments(catalog),
            control=control,
            budget=budget,
            paces={name: Pace(provider, plan.retry) for name, provider in plan.providers.items()},
            sender=sender,
            deferred=Batches(plan, environ, Outbox(direct.batches, recorder, control, outcomes)),
            outcomes=outcomes,
            toolbox=toolbox,
            halted_by_recovery=halted_by_recovery,
        )


def _hold(branch: Branch, plan: Plan, control: Control, stack: AsyncExitStack, *, commits: bool) -> None:
    wanted = wanted_by(plan)
    if edited := stack.enter_context(worktree.holding(branch, wanted, commits=commits)):
        control.notice(f"warning: the branch does not have your edits of {some(edited, 3)}, which are not committed")


def _workspace(plan: Plan, environ: Mapping[str, str], contents: Contents, commit: bool) -> Workspace:
    files, child_environ = Files(plan.root, plan.keys.env_file, plan.named_files), without_credentials(plan, os.environ)
    named = {name: environ[name] for name in plan.sandbox_variables if name in environ}
    writer, committer = Writer(files, contents), Committer(plan.root, child_environ)
    workspace = Workspace(files, writer, committer, Safe(files.root), contents.secrets, child_environ, named, commit)
    for name in filter(suggests_a_secret, named):
        contents.secrets.mask_too(name, named[name].strip())
    if any(brief.has_tools for brief in plan.briefs.values()):
        workspace.withheld_from(None)  # a tool's result may hold their secrets too
    return workspace


def _restate_old_attempts(inputs: Inputs, recorder: Recorder) -> None:
    old = [unit_id for unit_id, _ in recorder.state.units_where(lambda standing: standing.lacks_manifest)]
    for number, unit_id in enumerate(old, 1):
        unit, history = inputs.catalog.find(unit_id), recorder.state.of(unit_id)
        if unit and upgrade.can_be_recorded(history):
            for event in upgrade.restated(unit, history, inputs.showing):
                recorder.record(unit_id, event)
        if number % paged.SAVE_EVERY == 0:
            recorder.commit()


def _recover_other_plan(
    ledger: Ledger, own_name: str, writer: Writer, secrets: Secrets, notice: Callable[[str], None]
) -> None:
    """Another plan's crash may have left files half changed."""
    name, is_unclosed = ledger.last_writer() or (own_name, False)
    if not is_unclosed or name == own_name:
        return
    with paged.for_writing(ledger, name) as state:
        recorder = Recorder(ledger, state, name, secrets)
        recover_agents_work(recorder, name, writer.root)
        restore_files(recorder, writer, notice)
        recovery.close_lost(recorder.state, recorder.record, spare_workers=True)
        recorder.record(PLAN, ev.Closed())
        recorder.commit()
        recorder.save_index()


async def _attach_observers(
    plan: Plan,
    environ: Mapping[str, str],
    recorder: Recorder,
    control: Control,
    outcomes: Outcomes,
    stack: AsyncExitStack,
) -> None:
    recorder.listen(progress.reporter(recorder.state, recorder.contents, control.emit))
    telemetry.attach(plan, environ, recorder, control.notice, stack)
    if plan.keys.notify:
        notifier = Notifier(plan, environ, recorder, control.notice)
        outcomes.on_out_of_reach = notifier.tell_out_of_reach
        await stack.enter_async_context(notifier)


def _close(recorder: Recorder) -> None:
    recovery.close_lost(recorder.state, recorder.record, spare_workers=True)
    if not recovery.has_open_journal(recorder.state):  # otherwise the next writer, of any plan, must recover
        recorder.record(PLAN, ev.Closed())


def _save_index(plan: Plan, recorder: Recorder) -> None:
    """A data file that was too new at the start to be known by its times is old enough by now."""
    with suppress(OSError):
        for path in {brief.data_file for brief in plan.briefs.values() if brief.data_file}:
            data_files.look_at(plan.root, path, recorder.state)
    recorder.save_index()


def _last_commit(recorder: Recorder, *, after_error: bool) -> None:
    try:
        recorder.commit()
    except StorageError:
        if not after_error:  # otherwise the first error is the one to show
            raise
    if recorder.ledger.loss and not after_error:
        raise recorder.ledger.loss
