"""These public functions load a plan, send its work, and take a person's decisions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec

from haltline.api import opening
from haltline.api.command_line import aadvance, plan_for_task
from haltline.api.opening import Confirm, Inputs, Listener, Location, Plan, Seen, Source, Units
from haltline.protocol import results
from haltline.protocol.errors import PlanError, Refused
from haltline.protocol.results import Settled, Settlement, Status, Verdict
from haltline.protocol.suggested import takes_branch

if TYPE_CHECKING:
    from pydantic import BaseModel

    from haltline.protocol.config import AgentName

M = TypeVar("M", bound="BaseModel")


@takes_branch
def load(
    source: Location | Mapping[str, Any] = "plan.yaml",
    *,
    workspace: Location = ".",
    branch: str | None = None,
    inputs: Inputs = None,
) -> Plan:
    """`load` reads a plan from a file, or builds one from a mapping with the same keys. It raises PlanError."""
    plan = opening.loaded(source, workspace, inputs, may_begin=True)
    if plan.is_broken:
        raise PlanError(plan.problems)
    return Plan(plan, inputs)


@takes_branch
async def arun(
    plan: Source = "plan.yaml",
    *,
    workspace: Location = ".",
    branch: str | None = None,
    inputs: Inputs = None,
    only: Sequence[str] = (),
    limit: int | None = None,
    redo: Sequence[str] = (),
    fresh: bool = False,
    resend: bool = False,
    keep_going: bool = False,
    detach: bool = False,
    commit: bool = False,
    squash: bool = False,
    confirm: Confirm = False,
    on_event: Listener = None,
) -> Status:
    """A run finishes what is not done, and redoes what is stale. To redo more than ten units needs `confirm`.

    With `detach` it does not wait for batches, and `batches` in the status says how many are still out.
    """
    return await _advance_and_list(
        plan,
        workspace,
        redo_stale=True,
        inputs=inputs,
        only=only,
        limit=limit,
        redo=redo,
        fresh=fresh,
        resend=resend,
        keep_going=keep_going,
        detach=detach,
        commit=commit,
        squash=squash,
        confirm=confirm,
        on_event=on_event,
    )


@takes_branch
async def aresume(
    plan: Source = None,
    *,
    workspace: Location = ".",
    branch: str | None = None,
    inputs: Inputs = None,
    only: Sequence[str] = (),
    limit: int | None = None,
    redo: Sequence[str] = (),
    resend: bool = False,
    keep_going: bool = False,
    detach: bool = False,
    commit: bool = False,
    squash: bool = False,
    confirm: Confirm = False,
    on_event: Listener = None,
) -> Status:
    """A resume finishes what is not done, as far as the stop rule allows. Done units are not paid for again."""
    return await _advance_and_list(
        plan,
        workspace,
        redo_stale=False,
        inputs=inputs,
        only=only,
        limit=limit,
        redo=redo,
        resend=resend,
        keep_going=keep_going,
        detach=detach,
        commit=commit,
        squash=squash,
        confirm=confirm,
        on_event=on_event,
    )


async def _advance_and_list(plan: Source, workspace: Location, **options: Any) -> Status:
    units: list[results.Unit] = []
    found = await aadvance(plan, workspace, on_unit=units.append, **options)
    return msgspec.structs.replace(found.status, units=units)


@takes_branch
async def ado(
    task: str,
    *,
    agent: AgentName | None = None,
    model: str | None = None,
    verify: str | None = None,
    files: Sequence[str] = (),
    review: bool = False,
    plan: Location | None = None,
    workspace: Location = ".",
    branch: str | None = None,
    fresh: bool = False,
    resend: bool = False,
    commit: bool = False,
    squash: bool = False,
    confirm: Confirm = True,
    on_event: Listener = None,
) -> Status:
    """A task becomes a plan of one brief, which is kept and run. `plan` lends it providers and a budget."""
    options: dict[str, Any] = {"agent": agent, "model": model, "verify": verify, "files": files, "review": review}
    shared: dict[str, Any] = {"fresh": fresh, "commit": commit or squash}
    file = plan_for_task(task, plan, workspace, confirm, on_event, **shared, **options)
    return await arun(
        file, workspace=workspace, branch=branch, resend=resend, squash=squash, on_event=on_event, **shared
    )


@takes_branch
async def aexperiment(
    unit: Units = None,
    *,
    reason: str,
    model: str | None = None,
    max_tokens: int | None = None,
    seen: Seen = None,
    kind: str | None = None,
    cause: str | None = None,
    plan: Source = None,
    workspace: Location = ".",
    branch: str | None = None,
    commit: bool = False,
    confirm: Confirm = True,
    on_event: Listener = None,
) -> Settled:
    """An experiment makes one attempt at each chosen halted unit, changing the model, the limit, or nothing."""
    arguments = {"reason": reason, "model": model, "max_tokens": max_tokens}
    selection, checked = opening.selection_of(unit, kind, cause, seen), opening.loaded(plan, workspace)
    return await opening.carry_out(
        "experiment", selection, arguments, checked, confirm, on_event, Settled, commit=commit
    )


@takes_branch
async def arevise(
    unit: Units = None,
    *,
    note: str | None = None,
    seen: Seen = None,
    kind: str | None = None,
    cause: str | None = None,
    plan: Source = None,
    workspace: Location = ".",
    branch: str | None = None,
    commit: bool = False,
    confirm: Confirm = True,
    on_event: Listener = None,
) -> Settled:
    """A revision makes one attempt that sees the unit's kept reply, what was wrong with it, and the note."""
    selection, checked = opening.selection_of(unit, kind, cause, seen), opening.loaded(plan, workspace)
    return await opening.carry_out(
        "revise", selection, {"note": note}, checked, confirm, on_event, Settled, commit=commit
    )


@takes_branch
async def aresolve(
    unit: Units,
    choice: Literal["skip", "done", "accept", "second", "continue"],
    *,
    note: str | None = None,
    result: Any = None,
    fields: Mapping[str, Any] | None = None,
    verify: bool = True,
    seen: Seen = None,
    attempt: int | None = None,
    allow: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    kind: str | None = None,
    cause: str | None = None,
    plan: Source = None,
    workspace: Location = ".",
    branch: str | None = None,
    commit: bool = False,
    confirm: Confirm = True,
    on_event: Listener = None,
) -> Settled:
    """A person's word settles the units. With `seen`, a unit that has moved on since is refused.

    "done" takes a whole `result`, or `fields` that change the one that waits or stands.
    "second" takes the second model's answer to a disputed unit, where "accept" takes the first's.
    With `attempt`, a kept reply is accepted only if it is that attempt's.
    `allow` and `drop` name what lands, and what is left out, of the files that it changes outside its scope.
    """
    from haltline.commands.resolve import Resolution

    if choice not in ("skip", "done", "accept", "second", "continue"):
        raise Refused(f'"{choice}" is not one of skip, done, accept, second and continue')
    if (result is not None or fields) and choice != "done":
        raise Refused("--result and --field go only with --done")
    if (attempt or allow or drop) and choice != "accept":
        raise Refused("--attempt, --allow and --drop go only with --accept")
    if not verify and choice not in ("done", "accept", "second"):
        raise Refused("--no-verify goes only with --accept, --second and --done")
    allow, drop = ((each,) if isinstance(each, str) else tuple(map(str, each)) for each in (allow, drop))
    arguments = vars(Resolution(choice, note, result, dict(fields or {}), verify, attempt, allow, drop))
    selection, checked, sends = (
        opening.selection_of(unit, kind, cause, seen),
        opening.loaded(plan, workspace),
        choice == "continue",
    )
    return await opening.carry_out(
        "resolve", selection, arguments, checked, confirm, on_event, Settled, commit=commit, sends=sends
    )


@takes_branch
async def asettle(
    verdicts: Iterable[Verdict],
    *,
    plan: Source = None,
    workspace: Location = ".",
    branch: str | None = None,
    commit: bool = False,
    confirm: Confirm = True,
    on_event: Listener = None,
) -> Settlement:
    """Many verdicts are carried out at once, as `resolve` would each. One that is refused holds back no other."""
    from haltline.commands.select import Selection

    arguments = {"verdicts": [msgspec.structs.asdict(verdict) for verdict in verdicts]}
    checked = opening.loaded(plan, workspace)
    return await opening.carry_out(
        "settle", Selection(None), arguments, checked, confirm, on_event, Settlement, commit=commit, sends=False
    )


@takes_branch
async def atrial(
    unit: str,
    *,
    model: str | Sequence[str] = (),
    max_tokens: int | Sequence[int] = (),
    repeat: int | None = None,
    sample: int | None = None,
    expect: str | Sequence[str] = (),
    compare: bool = False,
    field: str | Sequence[str] = (),
    plan: Source = None,
    workspace: Location = ".",
    branch: str | None = None,
    inputs: Inputs = None,
    confirm: Confirm = True,
    on_event: Listener = None,
) -> results.Trial:
    """A trial gives each model or limit the same work, and measures the replies. It changes no unit.

    With `compare`, today's answers are set against those on record, in each `field` or else as a whole.
    """
    from haltline.commands.trial.command import trial

    limits = [max_tokens] if isinstance(max_tokens, int) else max_tokens
    if any(number is not None and number < 1 for number in (repeat, sample, *limits)):
        raise Refused("repeat, sample and max_tokens must each be at least 1")
    async with opening.writing(plan, workspace, on_event, sends=False, inputs=inputs, is_a_try=True) as engine:
        return await trial(
            engine,
            unit,
            opening.several(model),
            limits,
            repeat,
            confirm,
            sample=sample,
            expect=opening.several(expect),
            compare=compare,
            fields=opening.several(field),
        )


async def aask(
    result_type: type[M],
    task: str,
    *,
    model: str,
    instructions: str = "",
    max_tokens: int = 8192,
    params: Mapping[str, Any] | None = None,
    providers: Mapping[str, Mapping[str, Any]] | None = None,
) -> M:
    """One guarded request gives the result as `result_type`, or raises Halted. Nothing is written to disk."""
    from haltline.commands.ask import ask

    brief = {"model": model, "task": task, "instructions": instructions, "max_tokens": max_tokens, "params": params}
    return await ask(result_type, brief, providers)


run = opening.blocking(arun)
resume = opening.blocking(aresume)
do = opening.blocking(ado)
experiment = opening.blocking(aexperiment)
revise = opening.blocking(arevise)
resolve = opening.blocking(aresolve)
settle = opening.blocking(asettle)
ask = opening.blocking(aask)
trial = opening.blocking(atrial)
