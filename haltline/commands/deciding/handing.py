"""A decision takes the workspace if that is free, and is otherwise handed to the planner that has it.

Once it has been sent it is never sent again, unless the planner has answered with a question. That is why it is carried
out once or not at all, whichever side is killed.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel

from haltline.briefs.plan import Plan
from haltline.commands.consent import Confirm, require_consent, route
from haltline.commands.deciding.decision import Decision, carry_out, edition_of
from haltline.commands.deciding.hosting import Handed, open_to_decisions
from haltline.planner.engine import channel
from haltline.planner.engine.signals import interrupt
from haltline.planner.observers.progress import shielded
from haltline.protocol.errors import Busy, PlanError, Refused, StorageError, Unreachable
from haltline.protocol.results import Event, FieldProblem, Problem, Proposal, Settled, Settlement
from haltline.runs.storage import lock
from haltline.runs.storage.ledger import HOME

T = TypeVar("T", Settled, Settlement)

_ERRORS = {each.__name__: each for each in (Busy, StorageError, Unreachable)}
_REFUSALS = 3  # of the lock with no planner to call, since one may be just beginning
_LOST = (
    "the run ended before it had told the outcome. The decision is on record once or not at all, and was not sent "
    "again. See which with: haltline status"
)


async def decide(
    plan: Plan, decision: Decision, confirm: Confirm, listener: Callable[[Event], None] | None, gives: type[T]
) -> T:
    emit, home, refusals = shielded(listener), plan.root / HOME, 0
    decision, has_asked = replace(decision, arguments=_as_json(decision.arguments)), False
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
                outcome = await carry_out(engine, decision, confirm)
                assert isinstance(outcome, gives)
                return outcome
            stack.push_async_callback(line.close)
            if not has_asked:
                emit(Event("notice", text="A run holds this workspace, so the decision goes to it."))
            refusals = 0
            kind, value = await _hand_over(line, plan, decision, confirm, emit)
        if kind == "settled":
            return msgspec.convert(value, gives)
        if kind == "error":
            raise _error(*value)
        if kind == "ask":
            proposal, seen = msgspec.convert(value, tuple[Proposal, dict[str, str]])
            require_consent(confirm, proposal)
            # The consent is to these units as they stood when it was asked for.
            decision = replace(decision, selection=replace(decision.selection, seen=seen))
            confirm = has_asked = True


async def _hand_over(
    line: channel.Line, plan: Plan, decision: Decision, confirm: Confirm, emit: Callable[[Event], None]
) -> tuple[str, Any]:
    """The kind of the answer is empty if the planner ended without having taken the decision."""
    asks = confirm if isinstance(confirm, bool) else None
    handed = msgspec.to_builtins(Handed(decision, route(), str(plan.root), plan.name, edition_of(plan), asks))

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


def _as_json(arguments: dict[str, Any]) -> Any:
    """A date, a decimal or an instance of a Pydantic class stands for what it would be in a reply."""
    try:
        return json.loads(json.dumps(arguments, allow_nan=False, default=_plain))
    except (TypeError, ValueError) as error:
        raise Refused(f"a decision can hold only what JSON can ({error})") from None


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} is no such value")


def _error(name: str, message: str, problems: list[Any]) -> Exception:
    if name == Refused.__name__:
        return Refused(message, msgspec.convert(problems, list[FieldProblem]))
    if problems:
        return PlanError(msgspec.convert(problems, list[Problem]))
    return _ERRORS[name](message) if name in _ERRORS else RuntimeError(f"the run met a bug:\n{message}")
