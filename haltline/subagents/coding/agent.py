"""An attempt by a coding agent starts it behind the relay, watches it, and says how it ended.

The order at the end matters. The gate is closed first, so that nothing more leaves. Then the agent is killed, so that
it does nothing more. Only then are the requests that are out waited for: they are paid for, so their answers go on
record, and a fault in one of them still counts.
"""

import asyncio
import socket
from contextlib import AsyncExitStack

import msgspec

from haltline.protocol import redact
from haltline.protocol.config import Provider
from haltline.protocol.dialects.agents import fitting_for
from haltline.protocol.faults import Fault, Faulted, fault
from haltline.protocol.messages import Assignment, Report
from haltline.protocol.ports import Gate
from haltline.protocol.reply.judge import Reply, judge
from haltline.protocol.secrets import Secrets
from haltline.subagents.coding import adapters
from haltline.subagents.coding.relay import Relay
from haltline.subagents.coding.workplace import Ended, Launch, Start, Workplace

_SUMMARY_CHARS = 8000


class AgentRun:
    def __init__(self, workplace: Workplace, assignment: Assignment, provider: Provider, gate: Gate) -> None:
        assert assignment.agent
        self._workplace, self._gate = workplace, gate
        self._agent, self._request = assignment.agent, assignment.request
        self._earlier = assignment.earlier
        self._fitting = fitting_for(self._agent.name, provider)
        self._relay = Relay(assignment, self._fitting, gate, self._before_request)
        self._serving = AsyncExitStack()
        self._has_asked = False

    async def make(self) -> Report:
        async with self._serving:
            ending = await self._run()
        output = self._workplace.output()
        if stop := self._relay.report:  # it is why the agent ended as it did
            return msgspec.structs.replace(stop, output=output)
        if ending is None:
            return Report(paused=True, output=output)
        if isinstance(ending, Fault):
            return Report(ending, output=output)
        return self._conclude(ending, output)

    async def _run(self) -> Ended | Fault | None:
        """The agent is gone when this returns. None means that the relay or Ctrl-C stopped it."""
        running = asyncio.create_task(self._workplace.run(self._launch, adapters.needs(self._agent)))
        hung = asyncio.create_task(self._until_hung())
        stopped = asyncio.create_task(self._relay.stopped.wait())
        paused = asyncio.create_task(self._gate.paused())
        tasks = (running, hung, stopped, paused)
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._relay.close()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        try:
            ended = None if running.cancelled() else running.result()
        except Faulted as error:
            return error.fault
        if running in done:
            return ended
        return hung.result() if hung in done else None

    async def _launch(self, listening: socket.socket) -> Launch:
        await self._serving.enter_async_context(self._relay.serving(listening))
        home, prompt = self._workplace.home, self._request.prompt
        file = home / "prompt.md"
        text = "\n\n".join(part for part in (prompt.system, prompt.shared, prompt.own) if part)
        file.write_text(text, encoding="utf-8", errors="replace")
        base_url = self._relay.base_url(listening)
        start = Start(self._request, base_url, self._relay.token, home, file, self._fitting.takes_newest, self._earlier)
        return adapters.launch(self._agent, start)

    async def _before_request(self) -> None:
        self._has_asked = True
        await self._workplace.save()

    async def _until_hung(self) -> Fault:
        timeout = self._request.timeout
        while (left := timeout - self._relay.idle_for()) > 0:
            await asyncio.sleep(left)
        return fault("agent_failed", "hung", f"the agent neither asked the model nor ended for {timeout:g} s (timeout)")

    def _conclude(self, ended: Ended, output: str) -> Report:
        if ended.exit_code != 0:
            return Report(_exit_fault(ended.exit_code), output=output)
        if not self._has_asked:  # no model did the work, or one did that is neither on record nor in the budget
            message = "the agent ended without a request to the relay; check that it uses the address it is given"
            return Report(fault("agent_failed", "no_request", message), output=output)
        contract = self._request.contract
        if not contract.has_fields:
            summary = _shortened(ended.stdout.strip() or self._relay.last_text.strip())
            return Report(reply=msgspec.json.encode(Reply(summary)).decode(), output=output)
        try:
            return Report(reply=self._relay.reply or judge(ended.stdout, contract), output=output)
        except Faulted as error:
            token = Secrets({"HALTLINE_API_KEY": self._relay.token})
            failure = msgspec.structs.replace(error.fault, message=redact.line(error.fault.message, token))
            sample, _ = redact.sample(ended.stdout, token, error.offset)
            return Report(failure, output=sample or output)


def _exit_fault(code: int) -> Fault:
    """A sandbox, like a shell, reports a signal as 128 and its number."""
    number = -code if code < 0 else code - 128
    if 0 < number < 32:
        return fault("agent_failed", "crashed", f"the agent was ended by signal {number}")
    return fault("agent_failed", "exit_code", f"the agent exited with code {code}")


def _shortened(text: str) -> str:
    """Some agents print their whole log."""
    if len(text) <= _SUMMARY_CHARS:
        return text
    half = _SUMMARY_CHARS // 2
    return f"{text[:half]}\n... {len(text) - _SUMMARY_CHARS:,} characters left out ...\n{text[-half:]}"
