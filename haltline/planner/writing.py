"""Opening a workspace to write it: the lock, recovery, the last checks, and a clean end however it ends."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from haltline.briefs.credentials import secrets_of
from haltline.briefs.plan import Plan
from haltline.planner import git, outline, preflight, progress, recovery, telemetry
from haltline.planner.board import Board
from haltline.planner.files import Files
from haltline.planner.gate import received
from haltline.planner.notify import Notifier
from haltline.planner.prices import Prices
from haltline.planner.recorder import Recorder
from haltline.planner.run import Run
from haltline.planner.workspace import Workspace
from haltline.protocol import events as ev
from haltline.protocol.errors import StorageError
from haltline.protocol.ports import Sender
from haltline.protocol.results import Event
from haltline.runs import ledger as ledgers
from haltline.runs.contents import Contents
from haltline.runs.ledger import Ledger
from haltline.runs.state import State
from haltline.subagents.senders.direct import Direct
from haltline.subagents.tools.toolbox import Toolbox


@asynccontextmanager
async def writing(
    plan: Plan,
    listener: Callable[[Event], None] | None,
    interrupt: asyncio.Event,
    *,
    sends: bool,
    commit: bool = False,
    in_memory: bool = False,
) -> AsyncIterator[Run]:
    emit = progress.shielded(listener)
    environ = dict(os.environ)
    secrets = secrets_of(plan, environ)
    if plan.is_broken:
        with ledgers.for_reading(plan.root) as ledger:
            board = Board(plan, State(ledger.read(plan.name)), Contents(ledger, secrets))
            preflight.require_sound(preflight.find_problems(board, environ, sends=sends))
    if commit:
        git.require_repository(plan.root)
    async with AsyncExitStack() as stack:
        ledger = stack.enter_context(ledgers.in_memory() if in_memory else ledgers.for_writing(plan.root))
        contents = Contents(ledger, secrets)
        workspace = Workspace(Files(plan.root), contents)
        _recover_other_plan(ledger, plan.name, workspace)
        state = State(ledger.read(plan.name))
        record = Recorder(ledger, plan.name, state)
        stack.push(lambda failed, *_: _last_commit(record, failed is not None))
        left_alone = recovery.restore_files(state, workspace, record)

        board = Board(plan, state, contents)
        problems = preflight.find_problems(board, environ, sends=sends)
        preflight.require_sound(problems)
        root = str(plan.root)
        sender: Sender = Direct(plan.providers, environ, secrets, root, emit, stack)
        toolbox = Toolbox(plan.servers, environ, root, stack)
        run = Run(plan, ledger, board, record, workspace, sender, toolbox, Prices(plan), environ, emit, interrupt)
        run.left_alone, run.commit = left_alone, commit
        for problem in problems if sends else ():
            run.notice(f"warning: {problem.place}: {problem.message}" + f"; {problem.hint}" * bool(problem.hint))
        record.listeners.append(progress.reporter(run))
        await telemetry.attach(run, stack)
        if plan.keys.notify:
            await stack.enter_async_context(Notifier(run))

        record("", ev.Opened(plan.path))
        stack.callback(_close, run)
        if plan.temporal:
            await _use_workers(run)
        recovery.close_lost(state, record)
        recovery.hold_what_was_put_back(state, board.files, record)
        for brief in plan.briefs.values():
            board.refresh(brief)
        outline.record_outline(run)
        record.commit()
        yield run


async def _use_workers(run: Run) -> None:
    """Also collects what the workers have finished since the last planner ended."""
    from haltline.subagents.senders.temporal.planner_side import Remote

    assert run.plan.temporal
    remote = run.sender = Remote(run.plan.temporal, run.plan.providers, run.environ, run.board.contents.secrets)

    async def collect(name: str, model: str, ticket: str) -> None:
        provider, _, rest = model.partition("/")
        answer = await remote.collect(provider, ticket)
        cost = run.prices.cost(provider, rest, answer.usage) if provider in run.plan.providers else None
        run.record(name, received(answer, cost, run.board.contents))

    out = [(name, unit.open) for name, unit in run.board.state.units.items() if unit.open and unit.open.request_is_out]
    if out := [(name, attempt) for name, attempt in out if attempt.tries[-1].sent.remote]:
        run.notice(f"Collecting {len(out)} request{'s' * (len(out) > 1)} that the workers had when the last run ended.")
        await remote.connect()
        await asyncio.gather(*(collect(n, a.started.request.model or "", a.tries[-1].sent.ticket) for n, a in out))


def _recover_other_plan(ledger: Ledger, own: str, workspace: Workspace) -> None:
    """Another plan's crash may have left files half changed."""
    name, unclosed = ledger.last_writer() or (own, False)
    if unclosed and name != own:
        state = State(ledger.read(name))
        record = Recorder(ledger, name, state)
        recovery.restore_files(state, workspace, record)
        recovery.close_lost(state, record, collectable=True)
        record("", ev.Closed())
        record.commit()


def _close(run: Run) -> None:
    state = run.board.state
    recovery.close_lost(state, run.record, collectable=True)
    if not any(unit.journal for unit in state.units.values()):  # else the next writer, of any plan, must recover
        run.record("", ev.Closed())


def _last_commit(record: Recorder, failed: bool) -> None:
    try:
        record.commit()
    except StorageError:
        if not failed:  # otherwise the first error is the one to show
            raise
