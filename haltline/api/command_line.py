"""The command line calls these functions, which are not public."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from haltline.api import opening
from haltline.api.opening import Confirm, Inputs, Listener, Location, Plan, Source, UnitSink
from haltline.protocol import results
from haltline.protocol.errors import PlanError
from haltline.protocol.logs import Log
from haltline.protocol.results import Event, Settled
from haltline.protocol.suggested import advised, chosen_branch

if TYPE_CHECKING:
    from haltline.protocol.config import AgentName
    from haltline.protocol.drafts import Draft
    from haltline.protocol.reports import Description, Overview
    from haltline.protocol.summary import PlanSummary


def summary(plan: Source, on_unit: UnitSink) -> PlanSummary:
    with opening.notes_on_branches(plan, ".") as others, opening.reading(plan) as reader:
        found = reader.summary()
        opening.list_units(reader, on_unit)
        return replace(found, status=msgspec.structs.replace(found.status, notes=[*others, *found.status.notes]))


def last_request(unit: str, plan: Source) -> dict[str, Any]:
    with opening.reading(plan) as reader:
        reader.find(unit)
        return reader.last_request(unit)


def follow_log(unit: str, plan: Source) -> Iterator[Log]:
    from haltline.commands.queries.log import follow

    yield from follow(lambda: opening.reading(plan), opening.root_of("."), unit)


def inspect_halted(plan: Source) -> results.Inspection:
    with opening.reading(plan) as reader:
        at_rest = reader.units_where(lambda standing: standing.state == "halted" and not standing.batch)
        return results.Inspection([reader.detail(name, unit) for name, unit in at_rest])


def check(plan: Source, workspace: Location, inputs: Inputs = None) -> results.Check:
    from haltline.commands.queries.check import check

    return check(opening.loaded(plan, workspace, inputs, may_begin=True))


@contextmanager
def writing_to(file: Path | None, plan: Source, workspace: Location = ".", *, is_named: bool = True) -> Iterator[None]:
    """The block may write the file, unless this raises Refused. None is standard output."""
    from haltline.commands.queries import destinations

    if file is None:
        yield
        return
    with opening.reading(plan, workspace) as reader:
        root = opening.checkout(plan._checked.root if isinstance(plan, Plan) else workspace)
        target = destinations.require_free(reader, root, file, is_named=is_named)
    yield
    target.keep_receipt()


def report(plan: Source) -> Overview:
    from haltline.commands.queries.overview import overview

    with opening.reading(plan) as reader:
        return advised(overview(reader))


def description(plan: Source) -> Description:
    from haltline.commands.queries.overview import description

    with opening.reading(plan) as reader:
        return description(reader)


def unit_ids(plan: Source, workspace: Location, beginning: str, most: int) -> list[str]:
    with opening.reading(plan, workspace) as reader:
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

    task = Task(text, files=[os.fspath(path) for path in opening.several(files)], branch=chosen_branch.get(), **options)
    return write_plan(
        opening.root_of(workspace), task, os.fspath(lender or ""), confirm, listener, fresh=fresh, commit=commit
    )


def init(model: str | None) -> str:
    from haltline.briefs.starter import write_starter

    return write_starter(opening.checkout(), model, os.environ)


def skill() -> str:
    from haltline.commands.skill import text

    return text()


def install_skill() -> dict[str, str]:
    from haltline.commands.skill import install

    return install(opening.checkout())


def schema(kind: Literal["plan", "brief"]) -> dict[str, Any]:
    from haltline.briefs.models import json_schema

    return json_schema(kind)


def read_result(file: str) -> Any:
    from haltline.briefs.schemas import read_value
    from haltline.briefs.source import Unreadable, plain

    try:
        return plain(read_value(opening.checkout(), file))
    except Unreadable as error:
        raise PlanError([error.problem]) from None


async def aundo(unit: str, plan: Source, workspace: Location, confirm: Confirm) -> Settled:
    from haltline.commands.undo import undo

    async with opening.writing(plan, workspace, None, sends=False, checks_all=False) as engine:
        return await undo(engine, opening.selection_of(unit, None, None), confirm)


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

    checked = opening.loaded(plan, workspace, inputs, may_begin=options["redo_stale"])
    commit = commit or options.get("squash", False)
    async with open_to_decisions(checked, on_event, sends=True, commit=commit, checks_all=True) as engine:
        found = await run_plan(engine, Options(only=opening.several(only), redo=opening.several(redo), **options))
        opening.list_units(reader_of(engine), on_unit)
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

    return await cancel(opening.loaded(plan, workspace), confirm, on_event, on_unit, interrupt(), give_up=give_up)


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

    return await draft(opening.checkout(), goal, model, agent, output, plan or "", confirm, on_event, resend=resend)


async def adoctor(
    *, plan: Source, workspace: Location, confirm: Confirm, on_event: Listener, inputs: Inputs = None
) -> results.Doctor:
    from haltline.commands.examining.doctor import examine

    async with opening.writing(plan, workspace, on_event, sends=False, inputs=inputs, is_a_try=True) as engine:
        return await examine(engine, confirm)


async def aworker(file: str, *, on_event: Callable[[Event], None]) -> None:
    from haltline.briefs.load import load
    from haltline.commands.worker import serve
    from haltline.planner.engine.signals import interrupt

    await serve(load(opening.checkout(), file, needs_briefs=False), on_event, interrupt())


advance = opening.blocking(aadvance)
undo = opening.blocking(aundo)
cancel = opening.blocking(acancel)
draft = opening.blocking(adraft)
doctor = opening.blocking(adoctor)
worker = opening.blocking(aworker)
