"""A command that is at work takes decisions from other processes, and carries each out beside its own work.

The caller sends one `decision`. It is told each `event`, and then one of `settled`, `error` and `ask`. After `ask` it
calls again with the person's consent and the versions of the units, so nothing here waits for a person. A decision goes
on if its caller is gone, and pauses if the caller sends `interrupt`.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import msgspec

from haltline.briefs.plan import Plan
from haltline.commands.consent import callers_route, person
from haltline.commands.deciding.decision import Decision, carry_out
from haltline.planner.engine import preflight
from haltline.planner.engine.channel import Channel, Line
from haltline.planner.engine.control import Control
from haltline.planner.engine.open import open_engine
from haltline.planner.engine.parts import Engine
from haltline.planner.engine.signals import interrupt
from haltline.planner.observers import progress
from haltline.protocol import events as ev
from haltline.protocol.errors import Busy, HaltlineError, PlanError, Refused, trace_of
from haltline.protocol.results import Event, Proposal, Settled, Settlement
from haltline.protocol.routes import Route, who
from haltline.protocol.wording import some
from haltline.workspace.git import require_repository


class Handed(msgspec.Struct):
    decision: Decision
    route: Route
    workspace: str
    plan: str
    edition: dict[str, str]
    confirm: bool | None  # None if the person is to be asked


class _Unconfirmed(Exception):
    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal


@asynccontextmanager
async def open_to_decisions(
    plan: Plan, listener: Callable[[Event], None] | None, *, sends: bool, commit: bool, checks_all: bool
) -> AsyncIterator[Engine]:
    """The channel outlasts the lock, so a caller that comes too late waits, and then finds the workspace free."""
    host = _Host(has_checked_keys=sends)
    channel = Channel(host.serve)
    try:
        async with open_engine(
            plan, listener, interrupt(), sends=sends, commit=commit, checks_all=checks_all, on_lock=channel.open
        ) as engine:
            host.begin(engine)
            try:
                yield engine
            finally:
                if engine.floor.guests:  # The command has broken off, and they must not outlast its ledger.
                    await channel.end_calls()
    finally:
        await channel.close()


class _Host:
    def __init__(self, *, has_checked_keys: bool) -> None:
        self._has_checked_keys = has_checked_keys
        self._has_begun = asyncio.Event()
        self._reporters: dict[Line, Callable[[str, ev.Event], None]] = {}

    def begin(self, engine: Engine) -> None:
        self._engine = engine
        engine.recorder.listen(self._report)
        self._has_begun.set()

    async def serve(self, line: Line) -> None:
        await self._has_begun.wait()
        engine = self._engine
        while not engine.floor.is_open.is_set():
            await engine.floor.is_open.wait()
        if engine.control.is_ending:
            await asyncio.Future()  # until the channel is closed
        with engine.floor.hosting():
            line.send("ready")
            kind, value = await line.receive(is_due=True)
            if kind == "decision":
                line.send(*await self._answer(line, value))
            await line.close()

    async def _answer(self, line: Line, value: Any) -> tuple[str, Any]:
        try:
            return "settled", msgspec.to_builtins(await self._take(line, msgspec.convert(value, Handed)))
        except _Unconfirmed as asking:
            units, versions = self._engine.catalog.in_order(asking.proposal.units), self._engine.inputs.versions
            return "ask", msgspec.to_builtins([asking.proposal, {unit.id: versions.of(unit) for unit in units}])
        except HaltlineError as error:
            problems = error.problems if isinstance(error, PlanError | Refused) else []
            return "error", [type(error).__name__, str(error), msgspec.to_builtins(problems)]
        except Exception as error:  # A bug in a decision is no reason to end the run.
            return "error", ["", self._engine.recorder.contents.secrets.mask(trace_of(error)), []]

    async def _take(self, line: Line, handed: Handed) -> Settled | Settlement:
        host, decision = self._engine, handed.decision
        if (handed.workspace, handed.plan) != (str(host.plan.root), host.plan.name):
            raise Busy(f"a run of {host.plan.name} is writing this workspace, and cannot decide for {handed.plan}")
        if decision.sends and not self._has_checked_keys:
            preflight.require_sound(preflight.find_problems(host.catalog, host.environ, sends=True))
        if decision.commit:
            require_repository(host.plan.root)

        def confirm(proposal: Proposal) -> bool:
            raise _Unconfirmed(proposal)

        def tell(event: Event) -> None:
            if not line.is_behind:
                line.send("event", msgspec.to_builtins(event))

        def tell_both(event: Event) -> None:
            tell(event)
            if event.unit:
                host.control.emit(event)

        interrupted = asyncio.Event()
        control = Control(interrupted, tell_both, host.recorder.contents.secrets)
        workspace = replace(host.workspace, commits=host.workspace.commits or decision.commit)
        guest = replace(host, control=control, workspace=workspace, is_guest=True)
        report = progress.reporter(host.recorder.state, host.recorder.contents, tell)
        self._reporters[line] = lambda unit_id, event: report(unit_id, event) if unit_id in control.targets else None

        async def pause_when(asked: Callable[[], Any]) -> None:
            await asked()
            interrupted.set()
            control.wake.set()

        async def caller_interrupts() -> None:
            if not (await line.receive())[0]:
                await asyncio.Future()

        watches = [asyncio.create_task(pause_when(each)) for each in (caller_interrupts, host.control.interrupted)]
        routed = callers_route.set(handed.route)
        try:
            settled = await carry_out(
                guest, decision, confirm if handed.confirm is None else handed.confirm, handed.edition
            )
        finally:
            callers_route.reset(routed)
            del self._reporters[line]
            for watch in watches:
                watch.cancel()
        if units := settled.units if isinstance(settled, Settled) else settled.carried_out:
            named = some([unit.id for unit in units], 3)
            host.control.notice(f"{who(person(), handed.route)} used {decision.command} on {named}.")
        return settled

    def _report(self, unit_id: str, event: ev.Event) -> None:
        for report in self._reporters.values():
            report(unit_id, event)
