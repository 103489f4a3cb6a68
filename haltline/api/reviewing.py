"""The review page, the terminal review and sheets need these functions, which are not public."""

from __future__ import annotations

import time
from collections.abc import Collection, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from haltline.api import opening
from haltline.api.opening import Confirm, Listener, Location, Seen, Source, Units
from haltline.protocol import results
from haltline.protocol.results import Settled
from haltline.protocol.suggested import advised, takes_branch

if TYPE_CHECKING:
    from haltline.commands.blocking import InAThread
    from haltline.protocol.cases import Case, Glance
    from haltline.protocol.changes import ShownFile
    from haltline.protocol.forms import Box, Picture
    from haltline.protocol.logs import Conversation
    from haltline.protocol.reports import Figures, Found, PlanMap, Wanted
    from haltline.protocol.sheets import Reading, Sheet, ShownResult

T = TypeVar("T")


def suggestions(unit: str | None, plan: Source) -> list[results.Suggestion]:
    with opening.reading(plan) as reader:
        if unit is None:
            return reader.plan_suggestions(reader.summary().whole)
        found = reader.find(unit)
        return reader.suggestions(reader.view(unit, found), found)


def versions(names: Iterable[str], plan: Source) -> dict[str, str]:
    """The answer is fit to be a decision's `seen`. A brief's id stands for all of its units."""
    with opening.reading(plan) as reader:
        briefs, found = reader.briefs(), {}
        for name in names:
            for unit_id, unit in reader.roster(name) if name in briefs else [(name, reader.find(name))]:
                found[unit_id] = reader.version(unit_id, unit)
        return found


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
    selection, checked = opening.selection_of(units, None, None, seen), opening.loaded(plan, ".")
    return await opening.carry_out(
        "resume", selection, {"resend": resend}, checked, confirm, on_event, Settled, commit=commit
    )


@contextmanager
def sheet_for(file: Path, size: int | None, brief: str | None, plan: Source, workspace: Location) -> Iterator[Sheet]:
    from haltline.commands.sheets import reading, writing

    with opening.reading(plan, workspace) as reader:
        reading.require_no_unread_work(reader, file)
        yield writing.sheet(reader, size, brief)


def verdicts_in(file: Path, plan: Source, workspace: Location) -> Reading:
    from haltline.commands.sheets.reading import read

    with opening.reading(plan, workspace) as reader:
        return read(reader, file)


def shown_result(unit: str, plan: Source) -> ShownResult | None:
    from haltline.commands.sheets.writing import shown_result

    with opening.reading(plan) as reader:
        return shown_result(reader, unit)


def case(unit: str, plan: Source) -> Case:
    from haltline.commands.queries.cases import case

    with opening.reading(plan) as reader:
        return case(reader, unit)


def more_rows(unit: str, plan: Source, file_id: str, start: int, end: int | None) -> ShownFile:
    from haltline.commands.queries.changes import more_rows

    with opening.reading(plan) as reader:
        return more_rows(reader, unit, file_id, start, end)


def conversation(unit: str, plan: Source, start: int | None, end: int | None) -> Conversation:
    from haltline.commands.queries.log import conversation

    with opening.reading(plan) as reader:
        return conversation(reader, unit, start, end)


def prepare_for_review(plan: str | None) -> None:
    """A process that will show many tickets does here what would slow down each of them, or its first decision."""
    from haltline.commands.deciding import handing  # noqa: F401
    from haltline.commands.queries.reading import renew_index

    renew_index(opening.root_of(may_begin=False), plan)


def glance(plan: Source, unit: str | None, *, or_first: bool, without: Collection[str], with_case: bool) -> Glance:
    """With `or_first`, the first ticket stands in for a unit that has none. Those in `without` are passed over."""
    from haltline.commands.queries.cases import glance

    with opening.reading(plan) as reader:
        return glance(reader, unit, or_first=or_first, without=without, with_case=with_case)


def plan_map(plan: Source) -> PlanMap:
    from haltline.commands.queries.overview import plan_map

    with opening.reading(plan) as reader:
        return advised(plan_map(reader))


def figures(plan: Source) -> Figures:
    from haltline.commands.queries.overview import figures

    with opening.reading(plan) as reader:
        return figures(reader)


def find_rows(plan: Source, wanted: Wanted, start: int, most: int) -> Found:
    from haltline.commands.queries.table import find

    began = time.monotonic()
    with opening.reading(plan) as reader:
        return find(reader, wanted, start, most, began)


def picture(unit: str, file: str, page: int, plan: Source) -> Picture:
    from haltline.commands.forms.case import picture

    with opening.reading(plan) as reader:
        return picture(reader, unit, file, page)


def boxes(unit: str, file: str, page: int, plan: Source) -> list[Box]:
    from haltline.commands.forms.case import boxes

    with opening.reading(plan) as reader:
        return boxes(reader, unit, file, page)
