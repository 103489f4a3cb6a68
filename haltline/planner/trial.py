"""A planned measurement: the same unit, many times, for each model or limit. It applies nothing."""

import asyncio
import secrets
from collections.abc import Sequence
from itertools import product

from haltline.briefs.expand import Unit
from haltline.planner import assign, choose, rules
from haltline.planner.choose import Confirm, Selection
from haltline.planner.decisions import usable_model, why_unsendable
from haltline.planner.loop import cancel_all
from haltline.planner.rules import Mode, Send, Wish
from haltline.planner.run import Run
from haltline.planner.runner import reach_workers
from haltline.planner.unit import advance
from haltline.protocol.errors import Refused
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Event, Proposal, Rate, Trial
from haltline.runs.evidence import spend
from haltline.runs.state import TRIAL
from haltline.runs.stats import rate


async def trial(
    run: Run, name: str, models: Sequence[str], limits: Sequence[int], repeat: int, confirm: Confirm
) -> Trial:
    unit, *more = choose.choose(run.board, Selection(name), lambda unit: why_unsendable(run, unit))
    if more:
        raise Refused(f"a trial is of one unit, such as {unit.id}")
    await _require_read_only(run, unit)
    now, approval = assign.situation(run.board, unit), choose.approval("trial", {})
    arms = {
        f"{model}{f' max_tokens={limit}' if limit else ''}": Wish("trial", approval, model, limit or None)
        for model, limit in product([usable_model(run, m) for m in models or unit.brief.models[:1]], limits or [0])
    }
    steps = [Send("trial", rules.varied(now.facts.request, wish.model, wish.max_tokens)) for wish in arms.values()]
    costs = [choose.worst_case(run.board, run.prices, now, step) for step in steps] * repeat
    notes = ["Nothing is applied and verify does not run, so this measures the replies alone."]
    notes += ["With tools, each further turn is another request."] * unit.brief.has_tools
    for wish in arms.values():
        await reach_workers(run, [unit], wish.model)
    action = f"A trial, {repeat} times each, of {' and '.join(arms)}"
    choose.require_consent(confirm, Proposal(action, [unit.id], len(costs), choose.total(costs), notes))

    # The arms take turns, so that a spent budget or a provider's bad minute falls on all of them alike.
    label = f"{TRIAL}{secrets.token_hex(3)}"
    tries = {f"{label}/{n + 1}": arm for n, (_, arm) in enumerate(product(range(repeat), arms))}
    left = iter(tries.items())
    run.emit(Event("total", count=len(tries)))

    async def work() -> None:
        for each, arm in left:
            await advance(run, unit, Mode(), arms[arm], lambda: not run.stopped, each)
            made = run.board.state.of(each).attempts
            if made and (made[0].fault or made[0].reply):
                run.emit(Event("measured", each, f"{arm}: {made[0].fault.kind if made[0].fault else 'valid'}"))
            run.emit(Event("left", each))

    workers = {asyncio.create_task(work()) for _ in range(run.plan.keys.concurrency)}
    try:
        await asyncio.gather(*workers)
    finally:
        await cancel_all(workers)
    made = [(arm, attempt) for each, arm in tries.items() for attempt in run.board.state.of(each).attempts]
    ended = {arm: [a for of, a in made if of == arm and (a.fault or a.reply)] for arm in arms}
    rows = [rate(arm, attempts) for arm, attempts in ended.items() if attempts]
    conclusive, conclusion = _conclude(rows)
    total = spend(each for _, attempt in made for each in attempt.tries)
    return Trial(unit.id, rows, conclusive, " ".join([*run.notes, conclusion]), total, run.stopped)


async def _require_read_only(run: Run, unit: Unit) -> None:
    try:
        tools = await run.toolbox.offer(unit.brief.keys.tools)
    except Faulted as error:
        raise Refused(run.clean(str(error))) from None
    if risky := [tool.label for tool in tools if not tool.read_only]:
        raise Refused(f"a trial would repeat calls of tools that are not marked read-only: {', '.join(risky)}")


def _conclude(rows: list[Rate]) -> tuple[bool, str]:
    if len(rows) < 2:
        return False, "There is nothing to compare: give a second --model or --max-tokens."
    best, *others = sorted(rows, key=lambda row: row.halt_rate)
    if close := [row.group for row in others if row.interval[0] <= best.interval[1]]:
        return False, f"The intervals of {best.group} and {' and '.join(close)} overlap too much to conclude."
    return True, f"{best.group} halts least on this unit: its interval overlaps no other."
