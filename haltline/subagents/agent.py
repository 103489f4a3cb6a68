"""One attempt: turns, transport retries and tool calls, all through the Gate."""

import json
import random
from datetime import datetime, timedelta
from functools import partial

from msgspec import structs

from haltline.protocol.config import Retry
from haltline.protocol.faults import Fault, Faulted, fault
from haltline.protocol.messages import Assignment, Call, Exchange, Report, Request, Round, Tool, ToolResult
from haltline.protocol.ports import Gate, Paused
from haltline.protocol.reply.judge import violation
from haltline.subagents.tools import results as tool_results
from haltline.subagents.tools.toolbox import Toolbox


async def work(assignment: Assignment, gate: Gate, toolbox: Toolbox) -> Report:
    try:
        return Report(await _converse(assignment, gate, toolbox))
    except Faulted as error:
        return Report(error.fault)
    except Paused:
        return Report(paused=True)


def backoff(retry: Retry, tried: int, jitter: float) -> float:
    """Seconds to wait after this many tries. `jitter` runs from 0 to 1."""
    return min(retry.max_delay, retry.base_delay * 2.0 ** min(tried - 1, 60)) * (0.5 + jitter / 2)


async def _converse(assignment: Assignment, gate: Gate, toolbox: Toolbox) -> Fault | None:
    request = assignment.request
    if assignment.tools or assignment.builtin_tools:
        request = structs.replace(request, tools=await toolbox.offer(assignment.tools, assignment.builtin_tools))
    rounds = request.rounds
    while True:
        turns = [number for number, each in enumerate(rounds) if each.turn]
        if len(turns) >= assignment.max_turns:
            return fault("turn_limit", "max_turns", f"the model was still calling tools after {len(turns)} replies")
        if turns and (escalation := await _run_calls(turns[-1], request, assignment, gate, toolbox)):
            return escalation
        answer = await _ask(request, assignment.retry, gate)
        if answer.turn is None:
            return answer.fault
        rounds.append(Round(answer.turn))


async def _ask(request: Request, retry: Retry, gate: Gate) -> Exchange:
    tried = 0
    while True:
        answer, tried = await gate.request(request), tried + 1
        failure = answer.fault
        if failure is None or failure.cause == "deadline":  # the next try would be as long
            return answer
        if failure.kind != "transport_error" and not (retry.gateway and failure.kind == "gateway_error"):
            return answer
        asked = answer.retry_after or 0.0
        if asked > retry.max_delay:
            when = f"{datetime.now().astimezone() + timedelta(seconds=asked):%Y-%m-%d %H:%M:%S %Z}"
            ending = f"it asks for a wait of {asked:,.0f} s, more than max_delay, so resume after {when}"
        elif tried >= retry.attempts:
            ending = f"tried {tried} time{'s' * (tried > 1)}"
        else:
            await gate.wait(max(asked, backoff(retry, tried, random.random())), failure.message)
            continue
        return structs.replace(answer, fault=fault("transport_error", failure.cause, f"{failure.message}; {ending}"))


async def _run_calls(at: int, request: Request, assignment: Assignment, gate: Gate, toolbox: Toolbox) -> Fault | None:
    """Give each call of a round an outcome. One that escalates does not stop the others."""
    this = request.rounds[at]
    assert this.turn
    tools = {tool.name: tool for tool in request.tools}
    escalated: list[tuple[str, ToolResult]] = []
    for index, call in enumerate(this.turn.calls):
        if index in this.results:
            continue
        tool, place = tools.get(call.name), (at, index)
        if tool is None:
            outcome = tool_results.invalid(f'there is no tool "{call.name}"; the tools are: {", ".join(tools)}')
            gate.settle(place, call.name, call, outcome)
        elif objection := _objection(call, tool, request.rounds):
            outcome = objection
            gate.settle(place, tool.label, call, outcome)
        elif tool in assignment.builtin_tools:
            outcome = await gate.call(place, tool.label, call, None)
        else:
            for tried in range(1, assignment.retry.attempts + 1):
                outcome = await gate.call(place, tool.label, call, partial(toolbox.call, tool, call.arguments))
                if tried == assignment.retry.attempts or not tool_results.may_retry(outcome, tool):
                    break
                await gate.wait(backoff(assignment.retry, tried, random.random()), f"{tool.label} failed")
            escalated += [(tool.label, outcome)] * outcome.escalated
        this.results[index] = outcome
    if not escalated:
        return None
    label, first = escalated[0]
    others = f" (and {len(escalated) - 1} more)" * (len(escalated) > 1)
    return fault(
        "tool_error", first.category or "unknown", f"{label} failed{others}: {tool_results.description(first)}"
    )


def _objection(call: Call, tool: Tool, rounds: list[Round]) -> ToolResult | None:
    """Why this call goes back to the model without being made."""
    if not isinstance(call.arguments, dict):
        return tool_results.invalid("the arguments must be a JSON object")
    try:
        broken = violation(json.dumps(tool.schema), call.arguments)
    except ValueError:
        broken = None  # the server's schema is not valid, so only the server can judge
    if broken:
        return tool_results.invalid(f"at /{'/'.join(map(str, broken[0]))}: {broken[2]}")
    for each in rounds:
        for index, outcome in each.results.items():
            earlier = each.turn.calls[index] if each.turn else None
            same = earlier and (earlier.name, earlier.arguments) == (call.name, call.arguments)
            if same and outcome.category == "validation":
                return outcome
    return None
