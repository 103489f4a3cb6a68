"""These public functions say how a plan stands. None of them changes anything."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, overload

import msgspec

from haltline.api import opening
from haltline.api.opening import Location, Source
from haltline.protocol import results
from haltline.protocol.errors import Refused
from haltline.protocol.logs import Log
from haltline.protocol.results import Status
from haltline.protocol.suggested import takes_branch, with_branch


@takes_branch
def status(
    plan: Source = None, *, summary: bool = False, workspace: Location = ".", branch: str | None = None
) -> Status:
    """A status can be read during a run, and while the plan's file is broken.

    With `summary` its list of units is empty, and `counts` says how many are in each state.
    """
    with opening.notes_on_branches(plan, workspace) as others, opening.reading(plan, workspace) as reader:
        found = reader.summary().status if summary else reader.status()
        return msgspec.structs.replace(found, notes=[*others, *found.notes])


@takes_branch
def inspect(
    unit: str, *, plan: Source = None, workspace: Location = ".", branch: str | None = None
) -> results.UnitDetail:
    """The detail holds one unit's evidence, its diagnosis and the next commands."""
    with opening.reading(plan, workspace) as reader:
        return reader.detail(unit, reader.find(unit))


@takes_branch
def log(unit: str, *, plan: Source = None, workspace: Location = ".", branch: str | None = None) -> Log:
    """The log holds one unit's conversation over all of its attempts, as far as it has come."""
    from haltline.commands.queries.log import whole_log

    with opening.reading(plan, workspace) as reader:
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

    with opening.reading(plan, workspace) as reader:
        if unit is None:
            return whole_diff(reader)
        reader.find(unit)
        if found := reader.diff(unit):
            return found
    raise Refused(f"{unit} has no valid reply, so there is no change to show")


@takes_branch
def queue(plan: Source = None, *, workspace: Location = ".", branch: str | None = None) -> results.Queue:
    """The queue holds the open tickets, by priority and grouped by cause."""
    with opening.reading(plan, workspace) as reader:
        return reader.queue()


@takes_branch
def sample(
    size: int, *, brief: str | None = None, plan: Source = None, workspace: Location = ".", branch: str | None = None
) -> list[results.Ticket]:
    """So many done rows are drawn at random for an audit. A `Verdict` on one counts if it has `audit` set."""
    from haltline.commands.queries.audits import sample

    with opening.reading(plan, workspace) as reader:
        return sample(reader, size, brief)


@takes_branch
def audits(plan: Source = None, *, workspace: Location = ".", branch: str | None = None) -> list[results.Audit]:
    """Each brief that has been audited has an estimate of how many of its done rows are right."""
    from haltline.commands.queries.audits import audits

    with opening.reading(plan, workspace) as reader:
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
    with opening.reading(plan, workspace) as reader:
        return msgspec.structs.replace(stats(reader.state, by, reader.contents), audits=audits(reader))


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

    with opening.reading(plan, workspace) as reader:
        staleness = Staleness(reader, gives_stale=stale)
        staleness.require_todays_rows()
        notes: list[str] = []
        if wide or columns is not None or each is not None:
            yield wide_table(reader, staleness, only=columns, each=each, on_note=notes.append)
        else:
            yield rows(reader, staleness)
        for note in [*notes, *staleness.notes()]:
            on_note(with_branch(note))
