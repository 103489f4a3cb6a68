"""The API has one function for each command. Each returns a typed result, and never prints.

The names that `haltline` itself exports are the public API. The rest are here for the command line.
The planner is imported inside each function, so that `haltline --help` and `import haltline` stay quick.
"""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from dataclasses import replace
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, overload

import msgspec

from haltline.protocol import results
from haltline.protocol.errors import PlanError, Refused
from haltline.protocol.logs import Log
from haltline.protocol.results import Event, Proposal, Settled, Settlement, Status, Verdict
from haltline.protocol.suggested import advised, chosen_branch, takes_branch, with_branch

if TYPE_CHECKING:
    from pydantic import BaseModel

    from haltline.briefs import plan as plans
    from haltline.commands.blocking import InAThread
    from haltline.commands.queries.query import PlanReader
    from haltline.commands.select import Selection
    from haltline.planner.engine.parts import Engine
    from haltline.protocol.cases import Case, Glance
    from haltline.protocol.changes import ShownFile
    from haltline.protocol.config import AgentName
    from haltline.protocol.drafts import Draft
    from haltline.protocol.forms import Box, Picture
    from haltline.protocol.logs import Conversation
    from haltline.protocol.reports import Description, Figures, Found, Overview, PlanMap, Wanted
    from haltline.protocol.sheets import Reading, Sheet, ShownResult
    from haltline.protocol.summary import PlanSummary

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", Settled, Settlement)
M = TypeVar("M", bound="BaseModel")


class Plan:
    """A Plan has been checked, and is bound to its workspace. `load` makes one."""

    def __init__(self, checked: plans.Plan, inputs: Inputs = None) -> None:
        self._checked = checked
        self._inputs = dict(inputs or {})

    @property
    def name(self) -> str:
        return self._checked.name


Location = str | os.PathLike[str]
Source = Plan | Location | Mapping[str, Any] | None  # None is the plan that was last run in the workspace
Units = str | Sequence[str] | None  # an id or a glob, or several ids
Seen = str | Mapping[str, str] | None  # a unit's version as the person saw it, or that of each unit by its id
Inputs = Mapping[str, str | int | float] | None  # those that are left out keep their last values
Confirm = bool | Callable[[Proposal], bool]
Listener = Callable[[Event], None] | None
UnitSink = Callable[[results.Unit], None] | None  # is given every unit in the plan's order, at the end


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @wraps(function)
    def blocking(*args: P.args, **keys: P.kwargs) -> T:
        listener: Any = keys.get("on_event")
        return wait_for(function(*args, **keys), listener)

    blocking.__name__ = blocking.__qualname__ = function.__name__.removeprefix("a")
    return blocking


@takes_branch
def load(
    source: Location | Mapping[str, Any] = "plan.yaml",
    *,
    workspace: Location = ".",
    branch: str | None = None,
    inputs: Inputs = None,
) -> Plan:
    """`load` reads a plan from a file, or builds one from a mapping with the same keys. It raises PlanError."""
    plan = _plan(source, workspace, inputs, may_begin=True)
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
    units: list[results.Unit] = []
    options: dict[str, Any] = {"only": only, "limit": limit, "redo": redo, "fresh": fresh, "detach": detach}
    options |= {"resend": resend, "keep_going": keep_going, "commit": commit, "confirm": confirm, "inputs": inputs}
    options["squash"] = squash
    found = await aadvance(plan, workspace, redo_stale=True, on_event=on_event, on_unit=units.append, **options)
    return msgspec.structs.replace(found.status, units=units)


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
    units: list[results.Unit] = []
    options: dict[str, Any] = {"only": only, "limit": limit, "redo": redo, "detach": detach}
    options |= {"resend": resend, "keep_going": keep_going, "commit": commit, "confirm": confirm, "inputs": inputs}
    options["squash"] = squash
    found = await aadvance(plan, workspace, redo_stale=False, on_event=on_event, on_unit=units.append, **options)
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
    selection, checked = _selection(unit, kind, cause, seen), _plan(plan, workspace)
    return await _decide("experiment", selection, arguments, checked, confirm, on_event, Settled, commit=commit)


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
    selection, checked = _selection(unit, kind, cause, seen), _plan(plan, workspace)
    return await _decide("revise", selection, {"note": note}, checked, confirm, on_event, Settled, commit=commit)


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
    selection, checked, sends = _selection(unit, kind, cause, seen), _plan(plan, workspace), choice == "continue"
    return await _decide(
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
    checked = _plan(plan, workspace)
    return await _decide(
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
    async with _writing(plan, workspace, on_event, sends=False, inputs=inputs, is_a_try=True) as engine:
        return await trial(
            engine,
            unit,
            _several(model),
            limits,
            repeat,
            confirm,
            sample=sample,
            expect=_several(expect),
            compare=compare,
            fields=_several(field),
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


@takes_branch
def status(
    plan: Source = None, *, summary: bool = False, workspace: Location = ".", branch: str | None = None
) -> Status:
    """A status can be read during a run, and while the plan's file is broken.

    With `summary` its list of units is empty, and `counts` says how many are in each state.
    """
    with _other_branches(plan, workspace) as others, _reading(plan, workspace) as reader:
        found = reader.summary().status if summary else reader.status()
        return msgspec.structs.replace(found, notes=[*others, *found.notes])


@takes_branch
def inspect(
    unit: str, *, plan: Source = None, workspace: Location = ".", branch: str | None = None
) -> results.UnitDetail:
    """The detail holds one unit's evidence, its diagnosis and the next commands."""
    with _reading(plan, workspace) as reader:
        return reader.detail(unit, reader.find(unit))


@takes_branch
def log(unit: str, *, plan: Source = None, workspace: Location = ".", branch: str | None = None) -> Log:
    """The log holds one unit's conversation over all of its attempts, as far as it has come."""
    from haltline.commands.queries.log import whole_log

    with _reading(plan, workspace) as reader:
        return whole_log(reader, unit)


@overload
def diff(unit: str, *, plan: Source = None, workspace: Location = ".", branch: str | None = None) -> results.Diff: ...
@overload
def diff(
    unit: None = None, *, plan: Source = None, workspace: Location = ".", branch: str | None = None
) -> results.PlanDiff: ...
@takes_branch
def diff(
    unit: str | None = None, *, plan: Source = None, workspace: Location = ".", branch: str | None = None
) -> results.Diff | results.PlanDiff:
    """A unit's diff is what it changed, or what its kept reply would change. With no unit, it is the plan's."""
    from haltline.commands.queries.overview import whole_diff

    with _reading(plan, workspace) as reader:
        if unit is None:
            return whole_diff(reader)
        reader.find(unit)
        if found := reader.diff(unit):
            return found
    raise Refused(f"{unit} has no valid reply, so there is no change to show")


@takes_branch
def queue(plan: Source = None, *, workspace: Location = ".", branch: str | None = None) -> results.Queue:
    """The queue holds the open tickets, by priority and grouped by cause."""
    with _reading(plan, workspace) as reader:
        return reader.queue()


@takes_branch
def sample(
    size: int, *, brief: str | None = None, plan: Source = None, workspace: Location = ".", branch: str | None = None
) -> list[results.Ticket]:
    """So many done rows are drawn at random for an audit. A `Verdict` on one counts if it has `audit` set."""
    from haltline.commands.queries.audits import sample

    with _reading(plan, workspace) as reader:
        return sample(reader, size, brief)


@takes_branch
def audits(plan: Source = None, *, workspace: Location = ".", branch: str | None = None) -> list[results.Audit]:
    """Each brief that has been audited has an estimate of how many of its done rows are right."""
    from haltline.commands.queries.audits import audits

    with _reading(plan, workspace) as reader:
        return audits(reader)


@takes_branch
def export(
    plan: Source = None,
    *,
    wide: bool = False,
    columns: str | Sequence[str] | None = None,
    each: str | None = None,
    stale: bool = False,
    workspace: Location = ".",
    branch: str | None = None,
) -> list[dict[str, Any]]:
    """The rows hold plain values under the same keys. There is one for each unit or, with `wide`, each item.

    A row whose result is stale says so, and has that result only with `stale`. `columns` chooses the keys, and `each`
    names a list as BRIEF.FIELD, whose elements become the rows. Both imply `wide`.
    """
    notes: list[str] = []
    with exported(plan, workspace, wide=wide, columns=columns, each=each, stale=stale, on_note=notes.append) as found:
        if isinstance(found, results.Table):
            rows = list(found.rows)
        else:
            rows = [msgspec.json.decode(msgspec.json.encode(row)) for row in found]
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return rows


@takes_branch
def stats(
    plan: Source = None,
    *,
    by: Literal["model", "role", "kind", "brief"] = "model",
    workspace: Location = ".",
    branch: str | None = None,
) -> results.Stats:
    """The figures are of the plan's whole history: how often attempts halted, how they recovered, and the spend."""
    from haltline.commands.queries.audits import audits
    from haltline.runs.stats import stats

    if by not in ("model", "role", "kind", "brief"):
        raise Refused(f'"{by}" is not one of model, role, kind and brief')
    with _reading(plan, workspace) as reader:
        return msgspec.structs.replace(stats(reader.state, by, reader.contents), audits=audits(reader))


def summary(plan: Source, on_unit: UnitSink) -> PlanSummary:
    with _other_branches(plan, ".") as others, _reading(plan) as reader:
        found = reader.summary()
        _list_units(reader, on_unit)
        return replace(found, status=msgspec.structs.replace(found.status, notes=[*others, *found.status.notes]))


def last_request(unit: str, plan: Source) -> dict[str, Any]:
    with _reading(plan) as reader:
        reader.find(unit)
        return reader.last_request(unit)


def follow_log(unit: str, plan: Source) -> Iterator[Log]:
    from haltline.commands.queries.log import follow

    yield from follow(lambda: _reading(plan), _root("."), unit)


def inspect_halted(plan: Source) -> results.Inspection:
    with _reading(plan) as reader:
        at_rest = reader.units_where(lambda standing: standing.state == "halted" and not standing.batch)
        return results.Inspection([reader.detail(name, unit) for name, unit in at_rest])


def suggestions(unit: str | None, plan: Source) -> list[results.Suggestion]:
    with _reading(plan) as reader:
        if unit is None:
            return reader.plan_suggestions(reader.summary().whole)
        found = reader.find(unit)
        return reader.suggestions(reader.view(unit, found), found)


def versions(names: Iterable[str], plan: Source) -> dict[str, str]:
    """The answer is fit to be a decision's `seen`. A brief's id stands for all of its units."""
    with _reading(plan) as reader:
        briefs, found = reader.briefs(), {}
        for name in names:
            for unit_id, unit in reader.roster(name) if name in briefs else [(name, reader.find(name))]:
                found[unit_id] = reader.version(unit_id, unit)
        return found


def wait_for(work: Coroutine[Any, Any, T], listener: Listener) -> T:
    """The work takes Ctrl-C as any blocking function here does."""
    from haltline.commands.blocking import block_on

    return block_on(work, listener)


def in_a_thread(work: Coroutine[Any, Any, T]) -> InAThread[T]:
    from haltline.commands.blocking import InAThread

    return InAThread(work, None)


@takes_branch
async def ago_again(
    units: Units,
    *,
    resend: bool,
    seen: Seen,
    confirm: Confirm,
    plan: Source = None,
    commit: bool = False,
    on_event: Listener = None,
) -> Settled:
    """These halted units go again, as far as the stop rule allows. Unlike `resume`, this works during a run."""
    selection, checked = _selection(units, None, None, seen), _plan(plan, ".")
    return await _decide("resume", selection, {"resend": resend}, checked, confirm, on_event, Settled, commit=commit)


def check(plan: Source, workspace: Location, inputs: Inputs = None) -> results.Check:
    from haltline.commands.queries.check import check

    return check(_plan(plan, workspace, inputs, may_begin=True))


@contextmanager
def exported(
    plan: Source,
    workspace: Location,
    *,
    wide: bool,
    columns: str | Sequence[str] | None,
    each: str | None,
    stale: bool,
    on_note: Callable[[str], None],
) -> Iterator[results.Table | Iterator[results.Row]]:
    """The rows are made as they are read, and the notes on them are given afterwards."""
    from haltline.commands.queries.overview import rows
    from haltline.commands.queries.staleness import Staleness
    from haltline.commands.queries.wide import wide as wide_table

    with _reading(plan, workspace) as reader:
        staleness = Staleness(reader, gives_stale=stale)
        staleness.require_todays_rows()
        notes: list[str] = []
        if wide or columns is not None or each is not None:
            yield wide_table(reader, staleness, only=columns, each=each, on_note=notes.append)
        else:
            yield rows(reader, staleness)
        for note in [*notes, *staleness.notes()]:
            on_note(with_branch(note))


@contextmanager
def writing_to(file: Path | None, plan: Source, workspace: Location = ".", *, is_named: bool = True) -> Iterator[None]:
    """The block may write the file, unless this raises Refused. None is standard output."""
    from haltline.commands.queries import destinations

    if file is None:
        yield
        return
    with _reading(plan, workspace) as reader:
        root = _checkout(plan._checked.root if isinstance(plan, Plan) else workspace)
        target = destinations.require_free(reader, root, file, is_named=is_named)
    yield
    target.keep_receipt()


@contextmanager
def sheet_for(file: Path, size: int | None, brief: str | None, plan: Source, workspace: Location) -> Iterator[Sheet]:
    from haltline.commands.sheets import reading, writing

    with _reading(plan, workspace) as reader:
        reading.require_no_unread_work(reader, file)
        yield writing.sheet(reader, size, brief)


def verdicts_in(file: Path, plan: Source, workspace: Location) -> Reading:
    from haltline.commands.sheets.reading import read

    with _reading(plan, workspace) as reader:
        return read(reader, file)


def shown_result(unit: str, plan: Source) -> ShownResult | None:
    from haltline.commands.sheets.writing import shown_result

    with _reading(plan) as reader:
        return shown_result(reader, unit)


def case(unit: str, plan: Source) -> Case:
    from haltline.commands.queries.cases import case

    with _reading(plan) as reader:
        return case(reader, unit)


def more_rows(unit: str, plan: Source, file_id: str, start: int, end: int | None) -> ShownFile:
    from haltline.commands.queries.changes import more_rows

    with _reading(plan) as reader:
        return more_rows(reader, unit, file_id, start, end)


def conversation(unit: str, plan: Source, start: int | None, end: int | None) -> Conversation:
    from haltline.commands.queries.log import conversation

    with _reading(plan) as reader:
        return conversation(reader, unit, start, end)


def prepare_for_review(plan: str | None) -> None:
    """A process that will show many tickets does here what would slow down each of them, or its first decision."""
    from haltline.commands.deciding import handing  # noqa: F401
    from haltline.commands.queries.reading import renew_index

    renew_index(_root(may_begin=False), plan)


def glance(plan: Source, unit: str | None, *, or_first: bool, without: Collection[str], with_case: bool) -> Glance:
    """With `or_first`, the first ticket stands in for a unit that has none. Those in `without` are passed over."""
    from haltline.commands.queries.cases import glance

    with _reading(plan) as reader:
        return glance(reader, unit, or_first=or_first, without=without, with_case=with_case)


def plan_map(plan: Source) -> PlanMap:
    from haltline.commands.queries.overview import plan_map

    with _reading(plan) as reader:
        return advised(plan_map(reader))


def figures(plan: Source) -> Figures:
    from haltline.commands.queries.overview import figures

    with _reading(plan) as reader:
        return figures(reader)


def find_rows(plan: Source, wanted: Wanted, start: int, most: int) -> Found:
    from haltline.commands.queries.table import find

    began = time.monotonic()
    with _reading(plan) as reader:
        return find(reader, wanted, start, most, began)


def picture(unit: str, file: str, page: int, plan: Source) -> Picture:
    from haltline.commands.forms.case import picture

    with _reading(plan) as reader:
        return picture(reader, unit, file, page)


def boxes(unit: str, file: str, page: int, plan: Source) -> list[Box]:
    from haltline.commands.forms.case import boxes

    with _reading(plan) as reader:
        return boxes(reader, unit, file, page)


def report(plan: Source) -> Overview:
    from haltline.commands.queries.overview import overview

    with _reading(plan) as reader:
        return advised(overview(reader))


def description(plan: Source) -> Description:
    from haltline.commands.queries.overview import description

    with _reading(plan) as reader:
        return description(reader)


def unit_ids(plan: Source, workspace: Location, beginning: str, most: int) -> list[str]:
    with _reading(plan, workspace) as reader:
        fitting = (name for name, _ in reader.units() if name.startswith(beginning) and name.isprintable())
        return list(islice(fitting, most))


def plan_for_task(
    text: str,
    lender: Location | None,
    workspace: Location,
    confirm: Confirm,
    listener: Listener,
    *,
    files: Sequence[str],
    fresh: bool,
    commit: bool,
    **options: Any,
) -> str:
    """The plan is written if the person agrees, and its path is returned. `options` go to `Task`."""
    from haltline.briefs.drafts.task import Task
    from haltline.commands.drafting.do import write_plan

    task = Task(text, files=[os.fspath(path) for path in _several(files)], branch=chosen_branch.get(), **options)
    return write_plan(_root(workspace), task, os.fspath(lender or ""), confirm, listener, fresh=fresh, commit=commit)


def init(model: str | None) -> str:
    from haltline.briefs.starter import write_starter

    return write_starter(_checkout(), model, os.environ)


def skill() -> str:
    from haltline.commands.skill import text

    return text()


def install_skill() -> dict[str, str]:
    from haltline.commands.skill import install

    return install(_checkout())


def schema(kind: Literal["plan", "brief"]) -> dict[str, Any]:
    from haltline.briefs.models import json_schema

    return json_schema(kind)


def read_result(file: str) -> Any:
    from haltline.briefs.schemas import read_value
    from haltline.briefs.source import Unreadable, plain

    try:
        return plain(read_value(_checkout(), file))
    except Unreadable as error:
        raise PlanError([error.problem]) from None


async def aundo(unit: str, plan: Source, workspace: Location, confirm: Confirm) -> Settled:
    from haltline.commands.undo import undo

    async with _writing(plan, workspace, None, sends=False, checks_all=False) as engine:
        return await undo(engine, _selection(unit, None, None), confirm)


async def aadvance(
    plan: Source,
    workspace: Location = ".",
    *,
    inputs: Inputs = None,
    only: Sequence[str] = (),
    redo: Sequence[str] = (),
    commit: bool = False,
    on_event: Listener = None,
    on_unit: UnitSink = None,
    **options: Any,
) -> PlanSummary:
    """Both `run` and `resume` come here, where nothing is kept for each unit. `options` go to `Options`."""
    from haltline.commands.deciding.hosting import open_to_decisions
    from haltline.commands.run import Options, reader_of, run_plan

    checked = _plan(plan, workspace, inputs, may_begin=options["redo_stale"])
    commit = commit or options.get("squash", False)
    async with open_to_decisions(checked, on_event, sends=True, commit=commit, checks_all=True) as engine:
        found = await run_plan(engine, Options(only=_several(only), redo=_several(redo), **options))
        _list_units(reader_of(engine), on_unit)
        return found


async def acancel(
    plan: Source,
    workspace: Location,
    confirm: Confirm,
    *,
    give_up: bool = False,
    on_event: Listener = None,
    on_unit: UnitSink = None,
) -> PlanSummary:
    from haltline.commands.cancel import cancel
    from haltline.planner.engine.signals import interrupt

    return await cancel(_plan(plan, workspace), confirm, on_event, on_unit, interrupt(), give_up=give_up)


async def adraft(
    goal: str,
    model: str,
    output: str,
    plan: str | None,
    confirm: Confirm,
    *,
    agent: AgentName | None,
    resend: bool,
    on_event: Listener,
) -> Draft:
    from haltline.commands.drafting.draft import draft

    return await draft(_checkout(), goal, model, agent, output, plan or "", confirm, on_event, resend=resend)


async def adoctor(
    *, plan: Source, workspace: Location, confirm: Confirm, on_event: Listener, inputs: Inputs = None
) -> results.Doctor:
    from haltline.commands.examining.doctor import examine

    async with _writing(plan, workspace, on_event, sends=False, inputs=inputs, is_a_try=True) as engine:
        return await examine(engine, confirm)


async def aworker(file: str, *, on_event: Callable[[Event], None]) -> None:
    from haltline.briefs.load import load
    from haltline.commands.worker import serve
    from haltline.planner.engine.signals import interrupt

    await serve(load(_checkout(), file, needs_briefs=False), on_event, interrupt())


run = _blocking(arun)
resume = _blocking(aresume)
do = _blocking(ado)
experiment = _blocking(aexperiment)
revise = _blocking(arevise)
resolve = _blocking(aresolve)
settle = _blocking(asettle)
ask = _blocking(aask)
advance = _blocking(aadvance)
undo = _blocking(aundo)
cancel = _blocking(acancel)
trial = _blocking(atrial)
draft = _blocking(adraft)
doctor = _blocking(adoctor)
worker = _blocking(aworker)


def _checkout(workspace: Location = ".") -> Path:
    if not (root := Path(workspace).resolve()).is_dir():
        raise Refused(f"the workspace {workspace} is not a folder")
    return root


def _root(workspace: Location = ".", *, may_begin: bool = True) -> Path:
    """On a branch the workspace is that branch's own, which is made for a command that `may_begin` work."""
    if (branch := chosen_branch.get()) is None:
        return _checkout(workspace)
    from haltline.workspace.branches import worktree

    return worktree.find(_checkout(workspace), branch, may_begin=may_begin).root


def _several(patterns: Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def _plan(source: Source, workspace: Location, inputs: Inputs = None, *, may_begin: bool = False) -> plans.Plan:
    from haltline.commands.given import load_with_inputs
    from haltline.commands.queries.reading import last_plan

    if isinstance(source, Plan):
        checked = source._checked
        root = _root(checked.root, may_begin=may_begin) if chosen_branch.get() else checked.root
        if root == checked.root and not checked.keys.inputs and not inputs:
            return checked
        # Other values may have been given since it was loaded.
        return load_with_inputs(root, checked.path or checked.written, {**source._inputs, **(inputs or {})})
    root = _root(workspace, may_begin=may_begin)
    return load_with_inputs(
        root, source if isinstance(source, Mapping) else os.fspath(source or last_plan(root)), inputs
    )


def _selection(unit: Units, kind: str | None, cause: str | None, seen: Seen = None) -> Selection:
    from haltline.commands.select import Selection

    if unit is None or isinstance(unit, str):
        return Selection(unit, kind, cause, seen=_plain(seen))
    if not unit:
        raise Refused("the list of units is empty")
    return Selection(None, kind, cause, unit, _plain(seen))


def _plain(seen: Seen) -> str | dict[str, str] | None:
    return dict(seen) if isinstance(seen, Mapping) else seen


def _list_units(reader: PlanReader, on_unit: UnitSink) -> None:
    if on_unit:
        for view in reader.views():
            on_unit(advised(view))


def _reading(source: Source, workspace: Location = ".") -> AbstractContextManager[PlanReader]:
    from haltline.commands.queries.reading import open_reader

    if isinstance(source, Plan | Mapping):
        plan = _plan(source, workspace)
        return open_reader(plan.root, plan)
    return open_reader(_root(workspace, may_begin=False), os.fspath(source) if source else None)


def _other_branches(source: Source, workspace: Location) -> AbstractContextManager[list[str]]:
    from haltline.commands.queries.branches import other_branches

    return other_branches(_root(source._checked.root if isinstance(source, Plan) else workspace, may_begin=False))


async def _decide(
    command: str,
    selection: Selection,
    arguments: dict[str, Any],
    plan: plans.Plan,
    confirm: Confirm,
    listener: Listener,
    gives: type[S],
    *,
    commit: bool,
    sends: bool = True,
) -> S:
    from haltline.commands.deciding.decision import Decision
    from haltline.commands.deciding.handing import decide

    return await decide(plan, Decision(command, selection, arguments, sends, commit), confirm, listener, gives)


def _writing(
    source: Source,
    workspace: Location,
    listener: Listener,
    *,
    sends: bool = True,
    inputs: Inputs = None,
    checks_all: bool = True,
    is_a_try: bool = False,
) -> AbstractAsyncContextManager[Engine]:
    from haltline.planner.engine.open import open_engine
    from haltline.planner.engine.signals import interrupt

    plan = _plan(source, workspace, inputs, may_begin=is_a_try)
    return open_engine(plan, listener, interrupt(), sends=sends, checks_all=checks_all, is_a_try=is_a_try)
