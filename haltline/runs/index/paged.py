"""This is the state of a plan with only a few of its units in memory.

A unit's history is always folded from the ledger, when it is asked for. So what a unit does next never rests on the
index. The index holds what would otherwise take a reading of every event: the plan's own state, and how each unit
stands. It says which row of the ledger it has reached, and the rows after that are applied when it is opened. One that
is missing, damaged or from another ledger is built again from the first row.
"""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct, structs

from haltline.protocol import events as ev
from haltline.protocol.secrets import Secrets
from haltline.runs import fold, row_lists
from haltline.runs.batch import Batch, Queue
from haltline.runs.contents import Contents
from haltline.runs.history import RecordedState, UnitHistory
from haltline.runs.index.file import IndexFile
from haltline.runs.index.register import Register, Totals
from haltline.runs.index.standing import Standing, entry_of
from haltline.runs.spending import Charged, Recent, Spent
from haltline.runs.state import UNTOUCHED, State
from haltline.runs.storage.ledger import Ledger, Place

KEPT = 2000  # histories in memory, beside those that are in use
SAVE_EVERY = 500  # changed units. It bounds what a reader must catch up on during a run
_FEW = 25  # changed units that are worth a save once some time has passed
_SAVE_AFTER = 0.25  # seconds, so that there is less to catch up on in all but the quickest runs
_CATCH_UP_AT_ONCE = 10 * SAVE_EVERY


class KnownFile(Struct, frozen=True):
    seen: tuple[int, ...]
    digest: str


class _Snapshot(Struct):
    plan: str
    reached: Place = Place(0, 0)
    restarts: list[tuple[int, float, ev.Restarted]] = []  # each with its row and its time
    totals: Totals = msgspec.field(default_factory=Totals)
    files: dict[str, KnownFile] = {}
    # The rest is as in State.
    outline: list[ev.BriefOutline] = []
    listed: dict[str, ev.Listed] = {}
    unclosed: bool = False
    charged: Charged = msgspec.field(default_factory=Charged)
    recent: Recent = msgspec.field(default_factory=Recent)
    spent: Spent = msgspec.field(default_factory=Spent)
    longest_passed: dict[str, int] = {}
    batches: list[Batch] = []  # with nobody waiting
    batch_ids: set[str] = set()
    queues: dict[str, Queue] = {}


@contextmanager
def for_reading(ledger: Ledger, plan: str) -> Iterator["PagedState"]:
    file, snapshot = _usable_index(ledger, plan, to_write=False) or (IndexFile.private(), _Snapshot(plan))
    with closing(file):
        yield PagedState(ledger, file, snapshot)


@contextmanager
def for_writing(ledger: Ledger, plan: str) -> Iterator["PagedState"]:
    found = _usable_index(ledger, plan, to_write=True)
    if found and ledger.was_audited and not found[0].agrees_with(found[1].totals.counts):
        found[0].close()
        found = None
    if found is None:
        found = IndexFile.create(ledger.home, plan) if ledger.home else IndexFile.private(), _Snapshot(plan)
    with closing(found[0]):
        yield PagedState(ledger, *found)


def has_index(ledger: Ledger, plan: str) -> bool:
    """Without one, each reader folds all of the plan's events."""
    found = _usable_index(ledger, plan, to_write=False)
    if found:
        found[0].close()
    return found is not None


def _usable_index(ledger: Ledger, plan: str, *, to_write: bool) -> tuple[IndexFile, _Snapshot] | None:
    if ledger.home is None or ledger.was_touched:
        return None
    file = IndexFile.find(ledger.home, plan, to_write=to_write)
    if file is None:
        return None
    data = file.snapshot()
    snapshot = msgspec.json.decode(data, type=_Snapshot) if data else None
    if snapshot and snapshot.plan == plan and ledger.holds(snapshot.reached):
        return file, snapshot
    file.close()
    return None


class PagedState(State):
    def __init__(self, ledger: Ledger, file: IndexFile, snapshot: _Snapshot) -> None:
        super().__init__()
        self.known_files = snapshot.files  # by path
        self._ledger, self._plan = ledger, snapshot.plan
        self._register = Register(file, snapshot.totals)
        self._reached = snapshot.reached.seq  # histories are read as far as this row
        self._restarts = snapshot.restarts
        self._has_restarted = False  # and the register does not know yet
        self._may_have_new_rows = False
        self._unsaved: set[str] = set()  # units that have changed since the last save. They stay in memory
        self._unregistered: set[str] = set()  # those of them whose entries are out of date
        self._saved_at = time.monotonic()
        self._knows_halted = False
        self._room = KEPT
        self._in_use: WeakValueDictionary[str, UnitHistory] = WeakValueDictionary()
        self._restore(snapshot)
        with ledger.folding():
            self._catch_up()

    @property
    def is_new(self) -> bool:
        return not self.standings()

    @property
    def halted(self) -> dict[str, set[str]]:
        """They are read when they are first asked for. Most questions can do with the totals."""
        if not self._knows_halted:
            found: dict[str, set[str]] = {}
            for standing in self.standings():
                if standing.halt:
                    found.setdefault(standing.brief, set()).update(self._register.ids(standing))
            self._halted, self._knows_halted = found, True
        return self._halted

    def of(self, unit_id: str) -> UnitHistory:
        history = self._units.get(unit_id)
        if history is None:
            if len(self._units) >= self._room:
                self._make_room()
            history = self._units[unit_id] = self._in_use.get(unit_id) or self._read(unit_id)
        return history

    def state_of(self, unit_id: str) -> RecordedState:
        if history := self._units.get(unit_id):
            return history.state
        standing = self.standing_of(unit_id)
        return standing.state if standing else "pending"

    def histories(self) -> Iterator[tuple[str, UnitHistory]]:
        return ((unit_id, self.of(unit_id)) for unit_id, _ in self.units_where(lambda _: True))

    def unfinished(self) -> list[str]:
        return sorted(unit_id for unit_id, _ in self.units_where(lambda standing: standing.is_unfinished))

    def with_work(self) -> dict[str, UnitHistory]:
        """The units that have changed files come in the order in which they were last done."""
        found = [(unit_id, self.of(unit_id)) for unit_id, _ in self.units_where(lambda standing: standing.has_work)]
        return dict(sorted(found, key=lambda pair: pair[1].done_row))

    def standings(self) -> dict[Standing, int]:
        self._register_changes()
        return self._register.counts()

    def listed_standings(self, brief_id: str) -> dict[Standing, int]:
        """Only the rows that were last recorded for this brief are counted."""
        return {each: count for each, count in self.standings().items() if each.brief == brief_id and each.is_listed}

    def standing_of(self, unit_id: str) -> Standing | None:
        if unit_id in self._unregistered:
            self._register_changes()
        entry = self._register.get(unit_id)
        return entry.standing if entry else None

    def units_where(self, is_wanted: Callable[[Standing], bool]) -> Iterator[tuple[str, Standing]]:
        """Nothing may be recorded until they have been gone through."""
        self._register_changes()
        return ((unit_id, entry.standing) for unit_id, entry in self._register.having(is_wanted))

    def in_order(self, standings: Iterable[Standing], beyond: int, *, backwards: bool) -> Iterator[tuple[int, str]]:
        """The standings are those of one brief's listed rows that wait for a person. Each comes with its place.

        Nothing may be recorded until they have been gone through.
        """
        self._register_changes()
        each = [self._register.in_order(standing, beyond, backwards=backwards) for standing in standings]
        return heapq.merge(*each, reverse=backwards)

    def count_before(self, standings: Iterable[Standing], place: int) -> int:
        """This counts the units that `in_order` gives before that place."""
        self._register_changes()
        return sum(self._register.count_before(standing, place) for standing in standings)

    def row_of(self, brief_id: str, key: str) -> tuple[int, str] | None:
        """The result is the row's place among those last recorded for the brief, and its name."""
        return self._register.row(brief_id, key)

    def count_rows(self, brief_id: str) -> int:
        totals = self._register.totals
        return totals.lists[totals.list_of[brief_id]].length

    def audit(self) -> None:
        """This reads the whole index, and raises StorageError if that had to be removed."""
        self._register.write()
        if not self._register.file.agrees_with(self._register.totals.counts):
            raise self.index_is_wrong("its units do not add up to its totals")

    def index_is_wrong(self, how: str) -> Exception:
        return self._register.file.damaged(how)

    @property
    def should_be_saved(self) -> bool:
        if len(self._unsaved) >= SAVE_EVERY or self._has_restarted or self._may_have_new_rows:
            return True
        return len(self._unsaved) >= _FEW and time.monotonic() - self._saved_at > _SAVE_AFTER and not self._ledger.loss

    def save(self) -> None:
        """Only the writer saves, and only when all that it has applied is committed to the ledger."""
        assert not self._ledger.has_pending
        end = self._ledger.end
        self._write_units(end.seq)
        self._take_in_new_rows()
        snapshot = _Snapshot(
            self._plan,
            end,
            self._restarts,
            self._register.totals,
            self.known_files,
            self.outline,
            self.listed,
            self.unclosed,
            self.charged,
            self.recent,
            self.spent,
            self.longest_passed,
            [structs.replace(batch, waiting={}) for batch in self.batches.values()],
            self.batch_ids,
            self.queues,
        )
        self._register.file.commit(msgspec.json.encode(snapshot))
        self._saved_at = time.monotonic()

    def _restore(self, snapshot: _Snapshot) -> None:
        self.outline, self.listed, self.unclosed = snapshot.outline, snapshot.listed, snapshot.unclosed
        self.charged, self.recent, self.spent = snapshot.charged, snapshot.recent, snapshot.spent
        self.longest_passed = snapshot.longest_passed
        self.since = snapshot.restarts[-1][0] if snapshot.restarts else 0
        self.batches, self.batch_ids = {batch.label: batch for batch in snapshot.batches}, snapshot.batch_ids
        self.queues = snapshot.queues
        for unit_id, entry in self._register.having(lambda standing: bool(standing.batch)):
            if entry.standing.batch and entry.request_key:
                self.batches[entry.standing.batch].waiting[entry.request_key] = unit_id

    def _catch_up(self) -> None:
        row = self._reached
        for seq, (unit_id, at, event) in self._ledger.read_after(self._plan, self._reached):
            if seq != row and (self._has_restarted or len(self._unsaved) >= _CATCH_UP_AT_ONCE):
                self._write_units(row)
            row = seq
            self.apply(row, unit_id, at, event)
        if self._has_restarted:
            self._write_units(row)
        self._take_in_new_rows()

    def _apply_to_plan(self, row: int, at: float, event: ev.PlanEvent) -> None:
        super()._apply_to_plan(row, at, event)
        self._may_have_new_rows |= type(event) is ev.Listed

    def _index_halt(self, unit_id: str, *, is_halted: bool) -> None:
        if self._knows_halted:
            super()._index_halt(unit_id, is_halted=is_halted)

    def _to_change(self, unit_id: str) -> UnitHistory:
        history = self.of(unit_id)
        if history is UNTOUCHED:
            history = self._units[unit_id] = UnitHistory()
        self._unsaved.add(unit_id)
        self._unregistered.add(unit_id)
        return history

    def _restart_units(self, at: float, event: ev.Restarted) -> None:
        """The others are restarted as they are read. A save must follow at once, so that the register knows."""
        self._register_changes()
        for history in {**self._in_use, **self._units}.values():
            if history is not UNTOUCHED:
                fold.restart(history, at, event)
        self._restarts.append((self.since, at, event))
        self._has_restarted = self._knows_halted = True  # No unit is halted now.

    def _read(self, unit_id: str) -> UnitHistory:
        records = self._ledger.read_unit(self._plan, unit_id, self._reached) if self._reached else []
        if not records:
            return UNTOUCHED
        history = UnitHistory()
        restarts = [restart for restart in self._restarts if restart[0] > records[0][0]]
        with self._ledger.folding():
            for seq, (_, at, event) in records:
                while restarts and restarts[0][0] < seq:
                    fold.restart(history, *restarts.pop(0)[1:])
                fold.apply(history, seq, at, event)
        for _, at, restarted in restarts:
            fold.restart(history, at, restarted)
        return history

    def _make_room(self) -> None:
        """Whoever still holds a history that is let go here must go on seeing its changes."""
        kept = {}
        for unit_id, history in self._units.items():
            if unit_id in self._unsaved or history.is_unfinished:
                kept[unit_id] = history
            elif history is not UNTOUCHED:
                self._in_use[unit_id] = history
        self._units = kept
        self._room = len(kept) + max(KEPT, len(kept))

    def _register_changes(self) -> None:
        assert not self._has_restarted
        for unit_id in self._unregistered:
            self._register.put(unit_id, entry_of(unit_id, self._units[unit_id]))
        self._unregistered.clear()

    def _write_units(self, reached: int) -> None:
        """All that has been applied is in the ledger's rows up to this one."""
        self._reached = reached
        if self._has_restarted:
            self._has_restarted = False
            self._register.reset(Standing.after_restart)
        self._register_changes()
        self._register.write()
        self._unsaved.clear()

    def _take_in_new_rows(self) -> None:
        if not self._may_have_new_rows:
            return
        self._may_have_new_rows = False
        wanted = {brief_id: listed.rows for brief_id, listed in self.listed.items() if listed.rows}
        if wanted != self._register.totals.list_of:
            self._register.relist(wanted, partial(row_lists.read, Contents(self._ledger, Secrets())))
