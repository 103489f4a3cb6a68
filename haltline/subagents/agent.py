"""An attempt at a unit is a conversation with the model, from its first request to a reply or a fault.

`_converse` repeats two steps. It runs the calls of the model's last turn that have no result yet, and then it sends
the conversation so far. The answer is a new turn of tool calls, which goes round again, or a reply or a fault, which
ends the attempt. Calls come first so that a conversation that was stopped part way goes on by the same path as a new
one, and no call that has a result is made again.

Every request, tool call and wait goes through the Gate, where the planner paces, budgets and records it. So this
module stores nothing, and the Gate can end the attempt between any two steps by raising Paused.

Only three things are repeated here: a request that failed in transport (or at a gateway, if the plan says so), one
whose key had expired and has been renewed, and a tool call that failed in a way that is safe to repeat. A bad reply is
never asked for again. It ends the attempt, and the planner or a person decides what follows.
"""

import asyncio
import json
import random
from functools import partial

from msgspec import structs

from haltline.protocol import strict_json
from haltline.protocol.config import Retry
from haltline.protocol.digest import digest
from haltline.protocol.faults import Fault, Faulted, fault
from haltline.protocol.messages import Assignment, Call, Report, Request, Round, Tool, ToolResult
from haltline.protocol.ports import Gate, Paused
from haltline.protocol.reply.violations import validator, violation
from haltline.subagents.repeats import Repeats
from haltline.subagents.retries import backoff, request_with_retries
from haltline.subagents.tools import results as tool_results
from haltline.subagents.tools.toolbox import Toolbox


async def work(assignment: Assignment, gate: Gate, toolbox: Toolbox) -> Report:
    try:
        return Report(await _converse(assignment, gate, toolbox))
    except Faulted as error:
        return Report(error.fault)
    except Paused:
        return Report(paused=True)


async def _converse(assignment: Assignment, gate: Gate, toolbox: Toolbox) -> Fault | None:
    request = assignment.request
    if assignment.tools or assignment.builtin_tools:
        request = structs.replace(request, tools=await toolbox.offer(assignment.tools, assignment.builtin_tools))
    rounds, repeats = request.rounds, Repeats()
    inherited = len(rounds)
    while True:
        turns = [number for number, each in enumerate(rounds) if each.turn]
        if len(turns) >= assignment.max_turns:
            return fault("turn_limit", "max_turns", f"the model was still calling tools after {len(turns)} replies")
        if turns and (escalation := await _run_calls(turns[-1], request, assignment, gate, toolbox)):
            return escalation
        if len(rounds) > inherited:
            repeats = repeats.after(_outcomes(rounds[-1]), assignment.max_repeats)
        answer = await request_with_retries(request, assignment.retry, gate)
        if answer.turn is None:
            return answer.fault
        rounds.append(Round(answer.turn))


def _outcomes(finished: Round) -> list[tuple[Call, object]]:
    assert finished.turn
    return [
        (finished.turn.calls[index], [result.ok, result.output, [digest(each.data) for each in result.media]])
        for index, result in finished.results.items()
    ]


async def _run_calls(
    round_number: int, request: Request, assignment: Assignment, gate: Gate, toolbox: Toolbox
) -> Fault | None:
    """Each call of the round gets a tool result. One that escalates does not stop the others."""
    current = request.rounds[round_number]
    assert current.turn
    tools = {tool.name: tool for tool in request.tools}
    escalated: list[tuple[str, ToolResult]] = []
    for index, call in enumerate(current.turn.calls):
        if index in current.results:
            continue
        tool = tools.get(call.name)
        place = (round_number, index)
        if tool is None:
            result = tool_results.invalid(f'there is no tool "{call.name}"; the tools are: {", ".join(tools)}')
            gate.settle(place, call.name, call, result)
        elif objection := await asyncio.to_thread(_objection, call, tool, request.rounds):
            result = objection
            gate.settle(place, tool.label, call, result)
        elif tool in assignment.builtin_tools:
            result = await gate.call(place, tool.label, call, None)
        else:
            result = await _call_with_retries(place, tool, call, assignment.retry, gate, toolbox)
            if result.escalated:
                escalated.append((tool.label, result))
        current.results[index] = result
    return _escalation(escalated)


async def _call_with_retries(
    place: tuple[int, int], tool: Tool, call: Call, retry: Retry, gate: Gate, toolbox: Toolbox
) -> ToolResult:
    made = 0
    while True:
        result = await gate.call(place, tool.label, call, partial(toolbox.call, tool, call.arguments))
        made += 1
        if made >= retry.attempts or not tool_results.may_retry(result, tool):
            return result
        await gate.wait(backoff(retry, made, random.random()), f"{tool.label} failed")


def _escalation(escalated: list[tuple[str, ToolResult]]) -> Fault | None:
    if not escalated:
        return None
    label, first = escalated[0]
    others = f" (and {len(escalated) - 1} more)" if len(escalated) > 1 else ""
    message = f"{label} failed{others}: {tool_results.description(first)}"
    return fault("tool_error", first.category or "unknown", message)


def _objection(call: Call, tool: Tool, rounds: list[Round]) -> ToolResult | None:
    if not isinstance(call.arguments, dict):
        return tool_results.invalid("the arguments must be a JSON object")
    schema = json.dumps(tool.schema)
    try:
        validator(schema)
    except ValueError:  # the server's schema is not valid, so only the server can judge
        return _earlier_rejection(call, rounds)
    if broken := violation(schema, call.arguments, checks_formats=False):  # a server may take more than they say
        steps, _, message = broken
        return tool_results.invalid(f"at {strict_json.pointer(steps) or '/'}: {message}")
    return _earlier_rejection(call, rounds)


def _earlier_rejection(call: Call, rounds: list[Round]) -> ToolResult | None:
    for each in rounds:
        if each.turn is None:
            continue
        for index, result in each.results.items():
            earlier = each.turn.calls[index]
            if result.category == "validation" and (earlier.name, earlier.arguments) == (call.name, call.arguments):
                return result
    return None
