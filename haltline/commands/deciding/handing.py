"""A decision takes the workspace if that is free, and is otherwise handed to the planner that has it.

Once it has been sent it is never sent again, unless the planner has answered with a question. That is why it is carried
out once or not at all, whichever side is killed.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

import msgspec

from haltline.briefs.plan import Plan
from haltline.commands.consent import Confirm, require_consent
from haltline.commands.deciding.decision import Agreed, Decision, carry_out, edition_of
from haltline.commands.deciding.hosting import Handed, open_to_decisions
from haltline.planner.engine import channel
from haltline.planner.engine.signals import interrupt
from haltline.planner.observers.progress import shielded
from haltline.protocol.errors import Busy, PlanError, Refused, StorageError, Unreachable
from haltline.protocol.results import Event, Problem, Proposal, Settled
from haltline.runs.storage import lock
from haltline.runs.storage.ledger import HOME

_ERRORS = {each.__name__: each for each in (Busy, Refused, StorageError, Unreachable)}
_REFUSALS = 3  # of the lock with no planner to call, since one may be just beginning
_LOST = (
    "the run ended before it had told the outcome. The decision is on record once or not at all, and was not sent "
    "again. See which with: haltline status"
)


async def decide(plan: Plan, decision: Decision, confirm: Confirm, listener: Callable[[Event], None] | None) -> Settled:
    emit, home, refusals = shielded(listener), plan.root / HOME, 0
    while True:
        line = await channel.call(home) if lock.is_held(home) and not plan.is_broken else None
        async with AsyncExitStack() as stack:
            if line is None:
                sends, commit = decision.sends, decision.commit
                opening = open_to_decisions(plan, listener, sends=sends, commit=commit, checks_all=False)
                try:
                    engine = await stack.enter_async_context(opening)
                except Busy:
                    refusals += 1
                    if refusals == _REFUSALS:
                        raise
                    continue
                return await carry_out(engine, decision, confirm)
            stack.push_async_callback(line.close)
            if decision.agreed is None:
                emit(Event("notice", text="A run holds this workspace, so the decision goes to it."))
            refusals = 0
            kind, value = await _hand_over(line, plan, decision, confirm, emit)
        if kind == "settled":
            return msgspec.convert(value, Settled)
        if kind == "error":
            raise _error(*value)
        if kind == "ask":
            proposal, agreed = msgspec.convert(value, tuple[Proposal, Agreed])
            require_consent(confirm, proposal)
            decision = replace(decision, agreed=agreed)


async def _hand_over(
    line: channel.Line, plan: Plan, decision: Decision, confirm: Confirm, emit: Callable[[Event], None]
) -> tuple[str, Any]:
    """The kind of the answer is empty if the planner ended without having taken the decision."""
    asks = confirm if isinstance(confirm, bool) else None
    handed = msgspec.to_builtins(
        Handed(replace(decision, arguments={}), str(plan.root), plan.name, edition_of(plan), asks)
    )
    try:
        handed["decision"]["arguments"] = json.loads(json.dumps(decision.arguments))
    except (TypeError, ValueError) as error:
        raise Refused(f"a decision can hold only what JSON can ({error})") from None

    interrupted, ready = asyncio.create_task(interrupt().wait()), asyncio.create_task(line.receive())
    try:
        await asyncio.wait([interrupted, ready], return_when=asyncio.FIRST_COMPLETED)
        if interrupted.done():
            raise asyncio.CancelledError  # Nothing has been asked, so there is nothing to finish.
        if ready.result()[0] != "ready":
            return "", None
        line.send("decision", handed)
        interrupted.add_done_callback(lambda task: None if task.cancelled() else line.send("interrupt"))
        while True:
            kind, value = await line.receive()
            if not kind:
                raise StorageError(_LOST)
            if kind != "event":
                return kind, value
            emit(msgspec.convert(value, Event))
    finally:
        interrupted.cancel()
        ready.cancel()


def _error(name: str, message: str, problems: list[Any]) -> Exception:
    if problems:
        return PlanError(msgspec.convert(problems, list[Problem]))
    return _ERRORS[name](message) if name in _ERRORS else RuntimeError(f"the run met a bug:\n{message}")
