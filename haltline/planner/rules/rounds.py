"""One command's rework consists of the rounds that are due, and of what follows from those that were made."""

from collections import Counter

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Plan
from haltline.planner.rules.rework import Loop, calls_for_rework
from haltline.planner.rules.running import Work
from haltline.planner.rules.scope import Consents, Scope, Units
from haltline.planner.rules.step import ApprovedAttempt
from haltline.protocol import events as ev
from haltline.protocol.wording import many
from haltline.runs.state import State


class Rounds:
    def __init__(self, plan: Plan, state: State, units: Units, scope: Scope) -> None:
        self.briefs = {brief.id for brief in plan.briefs.values() if brief.keys.rework and scope.is_a_run}
        self.halts: set[str] = set()  # the halted units of those briefs for which no round is to come
        self.authors: dict[str, ApprovedAttempt] = {}  # whose work this pass sends back
        self.judges: dict[str, set[str]] = {}  # by brief, the halted units that wait for a round and stop nobody
        self._plan, self._state, self._units = plan, state, units
        self._due: dict[str, Loop] = {}  # in the next pass, by loop
        self._tried: set[tuple[str, ev.Rework]] = set()
        self._redone = Work()  # what rework has changed or led to
        self.halts.update(*(state.halted.get(name, ()) for name in self.briefs))
        for judge in filter(None, map(units.find, sorted(filter(scope.wants, self.halts)))):
            # A round that was cut short goes on at once, or its judge would be asked about half of it.
            self.take_verdict(judge, only_if_begun=True)

    @property
    def are_due(self) -> bool:
        return bool(self._due)

    def take_verdict(self, judge: Unit, *, only_if_begun: bool = False) -> bool:
        """A round becomes due if the unit has halted on a verdict that calls for one."""
        if judge.brief.id not in self.briefs:
            return False
        self.give_up(judge)
        if not calls_for_rework(judge.brief, self._state.of(judge.id)):
            return False
        # The units of a later stage each judge their own work. Those of any other brief all judge the same,
        # though each of a check's may find others guilty.
        name = judge.id if judge.brief.follows or judge.brief.is_check else judge.brief.id
        loop = self._due.get(name) or self._units.rework(judge)
        if not (loop and loop.authors) or (only_if_begun and not loop.has_begun):
            return False
        if any((author, loop.round) in self._tried for author in loop.authors):
            return False  # A request that got no reply is sent again by the next command, and not by this one.
        self._due[name] = loop
        self.judges.setdefault(judge.brief.id, set()).add(judge.id)
        self.halts.remove(judge.id)
        return True

    def awaits_a_round(self, judge: Unit) -> bool:
        return judge.id in self.judges.get(judge.brief.id, ())

    def give_up(self, judge: Unit) -> None:
        """The unit waits for no round, so if it is halted, that is a halt like any other."""
        self.judges.get(judge.brief.id, set()).discard(judge.id)
        if judge.brief.id in self.briefs and self._state.of(judge.id).fault:
            self.halts.add(judge.id)
        else:
            self.halts.discard(judge.id)

    def ask_for_consent(self, consents: Consents) -> None:
        """A check whose round the person does not agree to stays halted."""
        asking: dict[str, dict[str, ev.Rework]] = {}  # the authors, by the check's brief
        for loop in self._due.values():
            if loop.needs_consent:
                asking.setdefault(loop.round.judge, {}).update(dict.fromkeys(loop.authors, loop.round))
        for check, authors in asking.items():
            if not consents(check, {author: _approved(mark) for author, mark in authors.items()}):
                self._due = {name: loop for name, loop in self._due.items() if loop.round.judge != check}
                self.halts |= self.judges.pop(check, set())

    def begin(self) -> list[str]:
        """The rounds that are due become this pass's, and each gets a notice."""
        self.authors = {}
        for loop in self._due.values():
            for author in loop.authors:
                self.authors.setdefault(author, _approved(loop.round))
        self._due = {}
        marks = {author: each.rework for author, each in self.authors.items() if each.rework}
        self._tried.update(marks.items())
        counts = Counter((mark.judge, mark.round) for mark in marks.values())
        one_of = {(mark.judge, mark.round): author for author, mark in marks.items()}
        return [
            f"Rework, round {number} of {self._plan.briefs[judge].keys.rework}: what {judge} found goes back to "
            f"{one_of[judge, number] if count == 1 else many(count, 'unit')}."
            for (judge, number), count in counts.items()
        ]

    def note_redone(self, unit: Unit) -> None:
        self._redone.add(unit)

    def have_led_to(self, unit: Unit) -> bool:
        return self._redone.is_needed_by(unit, self._units.own_units)


def _approved(mark: ev.Rework) -> ApprovedAttempt:
    return ApprovedAttempt("rework", approval=None, rework=mark)
