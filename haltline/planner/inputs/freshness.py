"""This is the one place that says whether a settled unit still stands. Every command asks it, so they all agree.

A done unit is stale if a part of its manifest that STALES has changed, or if anything that it was made from is stale.
It owes a judging if only a part that RECHECKS has changed. A skip is over once its reason has gone.
A result that a person gave or confirmed outlasts most of that, as `lasting.py` says.

`of` answers for one unit. `unsure` names the few rows of a large brief that need to be asked about at all.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from haltline.briefs.expand import Unit, single
from haltline.briefs.plan import Brief
from haltline.planner.inputs import lasting
from haltline.planner.inputs.files import NOTHING
from haltline.planner.inputs.manifest import row_name
from haltline.planner.inputs.showing import Showing, joined
from haltline.protocol import events as ev
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import UnitId
from haltline.protocol.manifest import RECHECKS, STALES, changed, parts_with
from haltline.runs import fold, upgrade
from haltline.runs.history import UnitHistory
from haltline.runs.index.standing import Standing

WORK_REPLACED = "what it needs has changed"
DECISION = "decision"  # It is owed by a done unit on which a person's word is on record, and not yet carried out.

# A person's word overrules the other means of judging.
_BINDS_A_PERSON = frozenset({"verify", "item.verified", "output_schema.class", "formats"})


class Condition(NamedTuple):
    stale: str | None = None  # why it is
    owed: frozenset[str] = frozenset()  # the parts of its manifest for which it must be judged again
    is_skip_over: bool = False


FRESH = Condition()


class Freshness:
    def __init__(self, showing: Showing) -> None:
        self.on_restated: Callable[[str, list[ev.Restated]], None] = lambda unit_id, events: None
        self._showing, self._catalog, self._state = showing, showing.catalog, showing.catalog.state

    def of(self, unit: Unit) -> Condition:
        history = self._history(unit)
        if history.skip and not history.skip.by_person:
            if not self._catalog.upstream_of(unit).skip:
                return Condition(is_skip_over=True)
            return Condition(stale=self._why_source_is_stale(unit))
        if history.state not in ("done", "held") or history.current is None:
            return FRESH
        if history.state == "done" and history.decision:
            return Condition(owed=frozenset({DECISION}))
        if unit.brief.data_file and self._plainly_stands(unit.brief, UnitId.parse(unit.id).key, row_name(unit)):
            return FRESH
        basis, upstream = history.current.basis, self._catalog.upstream_of(unit)
        parts = changed(basis, self._showing.manifests[unit.brief.id].of(unit, upstream)) - {"context"}
        if upstream.waits_for:
            return Condition(f"{upstream.waits_for[0]} is not done")
        if upstream.skip:
            why = upstream.skip
        elif "upstream" in parts:
            why = WORK_REPLACED
        elif "reading" in parts:
            why = "a document has more in it than the unit was shown"
        elif not parts.isdisjoint(parts_with(STALES)):
            why = "its brief or its item changed"
        else:
            why = self._why_context_is_stale(unit, basis["context"]) or ""
        owed = parts & parts_with(RECHECKS)
        if lasting.has_lasting_result(unit, history):
            owed &= _BINDS_A_PERSON
            if why and not upstream.skip:
                over = lasting.why_result_is_over(unit, history, upstream, parts, self._catalog.contents)
                why = over or self._why_context_is_stale(unit, basis["context"], only_its_own=True) or ""
        if from_source := self._why_source_is_stale(unit):
            return Condition(why or from_source)
        if history.state == "held":
            return Condition(why or None)
        if why:  # A check costs no request, so even `resume` runs a stale one again.
            return Condition(why, frozenset({"verify"} if unit.brief.is_check else ()))
        return Condition(owed=frozenset(owed))

    def stale_source(self, unit: Unit) -> str | None:
        brief = unit.brief
        if not brief.needs or self._catalog.plan.is_broken:
            return None
        if name := self._stale_need(brief):
            return name
        if not brief.row_needs or self._earlier_stages_stand(unit):
            return None
        for name in brief.row_needs:
            for unit_id in self._catalog.own_units(unit, name):
                if (earlier := self._catalog.find(unit_id)) and self._is_in_doubt(earlier):
                    return unit_id
        return None

    def skip_rests_on(self, brief: Brief) -> str | None:
        """A skipped row rests on this as a done one rests on the part `shared` of its manifest."""
        if not brief.data_file:
            return None
        return joined(self._showing.manifests[brief.id].links, self._catalog.upstream(brief).digests.with_writes)

    def to_look_at(self, brief: Brief) -> Iterator[Unit]:
        """Every unit that has settled and is not FRESH is among these, which come in no particular order."""
        listing = self._catalog.listing(brief)
        if listing.is_recorded:
            return filter(None, (listing.find(unit_id) for unit_id, _ in self.unsure(brief)))
        return iter(listing.units)

    def unsure(self, brief: Brief) -> Iterator[tuple[str, Standing]]:
        """The index cannot vouch for these rows, though they have passed or been skipped.

        Nothing may be recorded until they have been gone through.
        """
        vouched = self.vouched(brief)
        doubted = {each for each in self._state.listed_standings(brief.id) if each.has_ended} - vouched
        yield from self._state.units_where(doubted.__contains__)
        keys: set[str] = set()  # of the rows whose earlier work may have changed
        for name in brief.row_needs if vouched else ():
            reopened = {each for each in self._state.listed_standings(name) if each.was_reopened}
            for units in (self.unsure(self._catalog.plan.briefs[name]), self._state.units_where(reopened.__contains__)):
                keys.update(UnitId.parse(unit_id).key for unit_id, _ in units)
        for unit_id in (f"{brief.id}:{key}" for key in keys):
            if (standing := self._state.standing_of(unit_id)) and standing in vouched:
                yield unit_id, standing

    def vouched(self, brief: Brief) -> set[Standing]:
        """A row with one of these standings is FRESH, unless its own earlier units are in doubt."""
        ended = [each for each in self._state.listed_standings(brief.id) if each.has_ended and not each.is_unfinished]
        earlier = (self._catalog.plan.briefs[name] for name in brief.row_needs)
        if not ended or not all(map(self.vouched, earlier)) or not self._whole_needs_stand(brief):
            return set()
        shared, of_skip = self._shared_today(brief), self.skip_rests_on(brief)
        return {each for each in ended if each.is_made_from(shared) or each.is_skipped_on(of_skip)}

    def _history(self, unit: Unit) -> UnitHistory:
        """An attempt of an older format gets its manifest here, in memory, unless a writer has put that on record."""
        history = self._state.of(unit.id)
        if upgrade.is_due(history):
            events = upgrade.restated(unit, history, self._showing)
            history = self._state.of(unit.id)
            for event in events:
                fold.restate(history, event)
            self.on_restated(unit.id, events)
        return history

    def _earlier_stages_stand(self, unit: Unit) -> bool:
        brief, key = unit.brief, UnitId.parse(unit.id).key
        if not (brief.data_file and key):
            return False
        row = row_name(unit)
        return all(self._plainly_stands(self._catalog.plan.briefs[name], key, row) for name in brief.row_needs)

    def _plainly_stands(self, brief: Brief, key: str, row: str) -> bool:
        """A done row is FRESH if this quick test passes. False says nothing."""
        history = self._state.of(f"{brief.id}:{key}")
        attempt = history.current
        if history.state != "done" or attempt is None or attempt.basis.get("row") != row:
            return False
        shared = attempt.basis.get("shared")
        if shared is None or shared != self._shared_today(brief) or not self._whole_needs_stand(brief):
            return False
        return all(
            self._state.of(f"{name}:{key}").result_row < attempt.row
            and self._plainly_stands(self._catalog.plan.briefs[name], key, row)
            for name in brief.row_needs
        )

    def _shared_today(self, brief: Brief) -> str | None:
        if brief.names_context_by_item or self._catalog.upstream(brief).skip:
            return None
        try:
            context = self._showing.context(single(brief)) if brief.keys.context_files else NOTHING
        except Faulted:
            return None
        return self._showing.shared(brief, context)

    def _whole_needs_stand(self, brief: Brief) -> bool:
        return not brief.whole_needs or not (self._catalog.upstream(brief).waits_for or self._stale_need(brief))

    def _stale_need(self, brief: Brief) -> str | None:
        known = self._catalog.has_stale_units
        for name in brief.whole_needs:
            if name not in known:
                known[name] = any(map(self._is_in_doubt, self.to_look_at(self._catalog.plan.briefs[name])))
            if known[name]:
                return name
        return None

    def _is_in_doubt(self, unit: Unit) -> bool:
        if not self._state.of(unit.id).is_settled:  # Whatever needs it waits anyway.
            return False
        condition = self.of(unit)
        return condition.stale is not None or condition.is_skip_over

    def _why_source_is_stale(self, unit: Unit) -> str | None:
        source = self.stale_source(unit)
        return source and f"it was made from {source}, which is stale"

    def _why_context_is_stale(self, unit: Unit, then: str, *, only_its_own: bool = False) -> str | None:
        """A file that some unit may write is expected to change, and makes nothing stale."""
        try:
            paths = self._showing.changed_context(unit, then)
        except Faulted as error:
            return None if error.fault.cause == "git" else str(error)  # git's silence says nothing about the files
        if only_its_own:
            paths = [path for path in paths if lasting.is_own_file(unit, path)]
        unexpected = (path for path in paths if not self._catalog.may_be_written(path))
        return next((f"{path} changed" for path in unexpected if not self._catalog.was_granted(path)), None)
