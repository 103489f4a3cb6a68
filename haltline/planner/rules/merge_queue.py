"""The merge queue: changes are verified side by side, and the outcome is that of some one-at-a-time order.

Two changes can each pass alone and fail together. So units stand in a queue, in the order in which their replies came,
and each is verified in a private copy that also holds the changes which those ahead of it are expected to land. A
verdict counts only at the head of the queue, and only if exactly the changes that it was reached on have landed since.
Any other verdict is thrown away, and the unit is verified again.

What a unit is expected to land is a guess, and a wrong guess costs only time:

- At first it is the reply's change.
- While the unit has a failure that may yet count, it is nothing. Those behind start again without it at once.
- After a pass it is the change as `verify` left it, since a formatter may have rewritten it. That outdates the runs
  behind, but a first run is left to finish, to learn what it makes of its own files. So a formatter costs each unit one
  more run, and not one for each unit ahead.

A copy shows the real files beneath its own, so none may run while a unit changes those in place. Such a unit stands in
the same queue. It waits for the copies ahead of it, and the copies behind wait for it.

The queue is a value. `moves` says what each unit does next, and the other functions say what has happened.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from haltline.protocol.events import Change

Changes = tuple[Change, ...]


class Layer(NamedTuple):
    unit: str
    changes: Changes


@dataclass(frozen=True)
class Run:
    on: tuple[Layer, ...]  # the changes beneath it that have not landed yet
    state: Literal["running", "passed", "failed"] = "running"
    is_outdated: bool = False  # something has landed that it did not have, or had in another form


@dataclass(frozen=True)
class QueuedChange:
    unit: str
    proposed: Changes = ()
    in_place: bool = False
    left: Changes | None = None  # the change as its latest passing run left it
    run: Run | None = None


class Move(NamedTuple):
    do: Literal["wait", "verify", "cancel", "finish"]  # to finish is to land, to halt, or to go ahead in place
    on: tuple[Layer, ...] = ()


Queue = tuple[QueuedChange, ...]


def moves(queue: Queue) -> dict[str, Move]:
    found = {entry.unit: Move("wait") for entry in queue}
    beneath: tuple[Layer, ...] = ()
    is_guesswork = False  # whether some unit ahead may still rewrite its change
    for entry in queue:
        if entry.in_place != queue[0].in_place:
            break
        if entry.in_place:
            found[entry.unit] = Move("finish")
            continue
        found[entry.unit] = _move(entry, beneath, is_head=entry is queue[0], is_guesswork=is_guesswork)
        if entry.run and entry.run.state == "failed" and _stands(entry.run, beneath):
            continue
        expected = entry.proposed if entry.left is None else entry.left
        if expected:
            beneath += (Layer(entry.unit, expected),)
            is_guesswork = is_guesswork or entry.left is None
    return found


def started(queue: Queue, unit: str, on: tuple[Layer, ...]) -> Queue:
    return tuple(replace(entry, run=Run(on)) if entry.unit == unit else entry for entry in queue)


def cancelled(queue: Queue, unit: str) -> Queue:
    return tuple(replace(entry, run=None) if entry.unit == unit else entry for entry in queue)


def ended(queue: Queue, unit: str, left: Changes | None) -> Queue:
    """`left` is the unit's change as a passing run left it, or None if the run failed."""

    def with_verdict(entry: QueuedChange) -> QueuedChange:
        assert entry.run
        if left is None:
            return replace(entry, run=replace(entry.run, state="failed"))
        return replace(entry, run=replace(entry.run, state="passed"), left=left)

    return tuple(with_verdict(entry) if entry.unit == unit else entry for entry in queue)


def departed(queue: Queue, unit: str, landed: Changes = ()) -> Queue:
    """A unit may leave from any place and for any reason. `landed` is what it has changed in the real files."""
    rest = tuple(entry for entry in queue if entry.unit != unit)
    if not landed:
        return rest
    return tuple(replace(entry, run=_after(entry.run, Layer(unit, landed))) if entry.run else entry for entry in rest)


def _move(entry: QueuedChange, beneath: tuple[Layer, ...], *, is_head: bool, is_guesswork: bool) -> Move:
    run = entry.run
    if run and _stands(run, beneath):
        return Move("finish" if is_head and run.state != "running" else "wait")
    if run and run.state == "running":
        has_same_units = [layer.unit for layer in run.on] == [layer.unit for layer in beneath]
        return Move("wait" if has_same_units and entry.left is None else "cancel")
    was_rewritten = entry.left not in (None, entry.proposed)
    if was_rewritten and is_guesswork:  # those ahead are likely to be rewritten too
        return Move("wait")
    return Move("verify", beneath)


def _stands(run: Run, beneath: tuple[Layer, ...]) -> bool:
    return run.on == beneath and not run.is_outdated


def _after(run: Run, landed: Layer) -> Run:
    had_it = run.on[:1] == (landed,)
    on = tuple(layer for layer in run.on if layer.unit != landed.unit)
    return replace(run, on=on, is_outdated=run.is_outdated or not had_it)
