"""A version stands for a unit as a person saw it, so that a decision is never about something else.

It changes whenever the unit moves on: with an attempt, a decision or a new state, with its item, and with the results
that it is made from. An edit of the brief leaves it as it is.
"""

from haltline.briefs.expand import Unit
from haltline.planner.inputs.attached.gathering import piece_path
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.manifest import row_name
from haltline.protocol.digest import digest_of
from haltline.runs.history import UnitHistory
from haltline.system.stamps import Stamp


class Versions:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._digests: dict[str, tuple[Stamp | None, str | None]] = {}  # The pieces of a file need only one reading.

    def of(self, unit: Unit) -> str:
        catalog = self._catalog
        files = [self._digest(path) for path in own_files(unit) if not catalog.may_be_written(path)]
        earlier = catalog.upstream_of(unit).outcomes if unit.brief.needs else None
        return version(catalog.state.of(unit.id), unit.id, row_name(unit), files, earlier)

    def _digest(self, path: str) -> str | None:
        files = self._catalog.files
        stamp = files.stamp(path)
        if path not in self._digests or self._digests[path][0] != stamp:
            self._digests[path] = stamp, files.digest(path)
        return self._digests[path][1]


def version(history: UnitHistory, *made_from: object) -> str:
    """It begins with a letter that no number has, so that a spreadsheet keeps it as it is."""
    last, failure = history.attempts[-1] if history.attempts else None, history.fault
    # The turns of an attempt at work do not count, or no note could ever be sent to it.
    is_at_work = last is not None and last is history.open_attempt and not last.paused
    progress = last and (len(last.notes), None if is_at_work else len(last.requests))
    counts = len(history.attempts), len(history.decisions), history.first_live_attempt
    state = history.state, history.hold, failure and (failure.kind, failure.cause)
    # The reply counts, because another ledger may have come just as far with a different one.
    return "v" + digest_of(state, counts, progress, history.proposed_reply, made_from)[:11]


def own_files(unit: Unit) -> list[str]:
    """These paths and globs are part of the unit's item. Those that all items of its brief are shown are not."""
    if unit.brief.for_each is None:
        return list(unit.context)
    named_by_item = [entry for entry in unit.context if entry not in unit.brief.keys.context_files]
    return [*named_by_item, piece_of] if (piece_of := piece_path(unit)) else named_by_item
