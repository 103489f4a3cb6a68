"""Every function of the API finds its workspace and its plan here, and opens them to read or to write."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from haltline.protocol import results
from haltline.protocol.errors import Refused
from haltline.protocol.results import Event, Proposal, Settled, Settlement
from haltline.protocol.suggested import advised, chosen_branch

if TYPE_CHECKING:
    from haltline.briefs import plan as plans
    from haltline.commands.queries.query import PlanReader
    from haltline.commands.select import Selection
    from haltline.planner.engine.parts import Engine

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", Settled, Settlement)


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


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @wraps(function)
    def called(*args: P.args, **keys: P.kwargs) -> T:
        listener: Any = keys.get("on_event")
        return wait_for(function(*args, **keys), listener)

    called.__name__ = called.__qualname__ = function.__name__.removeprefix("a")
    return called


def wait_for(work: Coroutine[Any, Any, T], listener: Listener) -> T:
    """The work takes Ctrl-C as any blocking function here does."""
    from haltline.commands.blocking import block_on

    return block_on(work, listener)


def checkout(workspace: Location = ".") -> Path:
    if not (root := Path(workspace).resolve()).is_dir():
        raise Refused(f"the workspace {workspace} is not a folder")
    return root


def root_of(workspace: Location = ".", *, may_begin: bool = True) -> Path:
    """On a branch the workspace is that branch's own, which is made for a command that `may_begin` work."""
    if (branch := chosen_branch.get()) is None:
        return checkout(workspace)
    from haltline.workspace.branches import worktree

    return worktree.find(checkout(workspace), branch, may_begin=may_begin).root


def several(patterns: Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def loaded(source: Source, workspace: Location, inputs: Inputs = None, *, may_begin: bool = False) -> plans.Plan:
    from haltline.commands.given import load_with_inputs
    from haltline.commands.queries.reading import last_plan

    if isinstance(source, Plan):
        checked = source._checked
        root = root_of(checked.root, may_begin=may_begin) if chosen_branch.get() else checked.root
        if root == checked.root and not checked.keys.inputs and not inputs:
            return checked
        # Other values may have been given since it was loaded.
        return load_with_inputs(root, checked.path or checked.written, {**source._inputs, **(inputs or {})})
    root = root_of(workspace, may_begin=may_begin)
    return load_with_inputs(
        root, source if isinstance(source, Mapping) else os.fspath(source or last_plan(root)), inputs
    )


def selection_of(unit: Units, kind: str | None, cause: str | None, seen: Seen = None) -> Selection:
    from haltline.commands.select import Selection

    if unit is None or isinstance(unit, str):
        return Selection(unit, kind, cause, seen=plain(seen))
    if not unit:
        raise Refused("the list of units is empty")
    return Selection(None, kind, cause, unit, plain(seen))


def plain(seen: Seen) -> str | dict[str, str] | None:
    return dict(seen) if isinstance(seen, Mapping) else seen


def list_units(reader: PlanReader, on_unit: UnitSink) -> None:
    if on_unit:
        for view in reader.views():
            on_unit(advised(view))


def reading(source: Source, workspace: Location = ".") -> AbstractContextManager[PlanReader]:
    from haltline.commands.queries.reading import open_reader

    if isinstance(source, Plan | Mapping):
        plan = loaded(source, workspace)
        return open_reader(plan.root, plan)
    return open_reader(root_of(workspace, may_begin=False), os.fspath(source) if source else None)


def notes_on_branches(source: Source, workspace: Location) -> AbstractContextManager[list[str]]:
    from haltline.commands.queries.branches import other_branches

    return other_branches(root_of(source._checked.root if isinstance(source, Plan) else workspace, may_begin=False))


async def carry_out(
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


def writing(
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

    plan = loaded(source, workspace, inputs, may_begin=is_a_try)
    return open_engine(plan, listener, interrupt(), sends=sends, checks_all=checks_all, is_a_try=is_a_try)
