"""The schedule, asked directly. In each wave every job that may start is taken, and then all of them finish."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from haltline.briefs.expand import expand, single
from haltline.briefs.load import load
from haltline.planner.rules.sameness import Comparison
from haltline.planner.rules.schedule import Schedule
from haltline.planner.rules.scope import LeftOut, Scope
from haltline.planner.rules.step import Facts, Mode
from haltline.protocol import events as ev
from haltline.protocol.faults import fault
from haltline.runs.state import State

STARTED = ev.Started("plan", ev.Fingerprint("lab/m", 1, {}))
PROVIDER = {"api": "openai", "base_url": "http://127.0.0.1:1/v1"}


def brief(name, **keys):
    return {"id": name, "role": "worker", "model": "lab/m", "task": "Work.", **keys}


def items(name, count, **keys):
    return brief(name, **{"task": "Work on {{ item }}.", "for_each": list(range(1, count + 1)), **keys})


def writes(name, path, **keys):
    return brief(name, allowed_files=[path], **keys)


GO_ON = {"on_halt": "continue"}


@dataclass
class Case:
    briefs: list
    waves: str = ""
    plan: dict = field(default_factory=dict)
    scope: Scope = field(default_factory=Scope)
    before: dict = field(default_factory=dict)  # how units stand at the start
    stale: tuple = ()
    ends: dict = field(default_factory=dict)  # how units end in this run, if not as done


CASES = {
    "units that share nothing go together": Case(briefs=[brief("a"), brief("b")], waves="a b"),
    "needs come first": Case(briefs=[brief("b", needs="a"), brief("a"), brief("c")], waves="a c | b"),
    "all items are needed": Case(briefs=[items("r", 2), brief("b", needs="r")], waves="r:1 | r:2 | b"),
    "a provider's concurrency": Case(
        briefs=[brief("a"), brief("b"), brief("c")],
        plan={"providers": {"lab": {**PROVIDER, "concurrency": 2}}},
        waves="a b | c",
    ),
    "a limit": Case(briefs=[items("r", 5)], scope=Scope(limit=3), waves="r:1 | r:2 r:3"),
    "only some": Case(briefs=[brief("a"), brief("b")], scope=Scope(selects=lambda unit: unit == "b"), waves="b"),
    "done work is left": Case(briefs=[brief("a"), brief("b", needs="a")], before={"a": "done"}, waves="b"),
    "stale work is left by resume": Case(briefs=[brief("a")], before={"a": "done"}, stale=["a"], waves=""),
    "stale work is redone by run": Case(
        briefs=[brief("a"), brief("b")],
        before={"a": "done", "b": "done"},
        stale=["a"],
        scope=Scope(Mode(redo_stale=True)),
        waves="a",
    ),
    "a stale check runs on resume, before what needs it": Case(
        briefs=[{"id": "a", "verify": "true"}, brief("b", needs="a")], before={"a": "done"}, stale=["a"], waves="a | b"
    ),
    # Shared files
    "two writers": Case(briefs=[writes("a", "x"), writes("b", "x"), writes("c", "y")], waves="a c | b"),
    "a writer and a reader": Case(briefs=[writes("a", "x"), brief("b", context_files="x")], waves="a | b"),
    "two readers": Case(briefs=[brief("a", context_files="x"), brief("b", context_files="x")], waves="a b"),
    "a folder and a file in it": Case(briefs=[writes("a", "d/"), writes("b", "d/x")], waves="a | b"),
    "a glob, and a file that it misses": Case(
        briefs=[brief("a", context_files="*.py"), writes("b", "x.txt"), writes("c", "x.py")], waves="a b | c"
    ),
    "a unit that waits for its needs is not overtaken": Case(
        briefs=[brief("a"), writes("b", "x", needs="a"), writes("c", "x")], waves="a | b | c"
    ),
    "a halted unit is not overtaken": Case(
        briefs=[writes("a", "x"), writes("b", "x")], plan=GO_ON, ends={"a": "halted"}, waves="a"
    ),
    "a held unit is not overtaken": Case(briefs=[writes("a", "x"), writes("b", "x")], ends={"a": "held"}, waves="a"),
    # Halts
    "a halt stops new work": Case(
        briefs=[brief("a"), brief("b"), brief("c", needs="b")], ends={"a": "halted"}, waves="a b"
    ),
    "with continue, only dependants wait": Case(
        briefs=[brief("a"), brief("b"), brief("c", needs="b"), brief("d", needs="a")],
        plan=GO_ON,
        ends={"a": "halted"},
        waves="a b | c",
    ),
    "a hold stops only dependants": Case(
        briefs=[brief("a"), brief("b"), brief("c", needs="b"), brief("d", needs="a")],
        ends={"a": "held"},
        waves="a b | c",
    ),
    "an old halt is looked at first": Case(briefs=[brief("a"), brief("b")], before={"b": "halted"}, waves="b | a"),
    "an old halt that stays": Case(
        briefs=[brief("a"), brief("b")], before={"b": "halted"}, ends={"b": "halted"}, waves="b"
    ),
    "what a halted unit needs may run": Case(
        briefs=[brief("a"), brief("b", needs="a"), brief("c")], before={"b": "halted"}, waves="a | b | c"
    ),
    "a decision starts nothing else": Case(
        briefs=[brief("a"), brief("b")], before={"a": "halted"}, scope=Scope(targets={"a": None}), waves="a"
    ),
    "what recovery halted is left alone": Case(
        briefs=[brief("a")], before={"a": "halted"}, scope=Scope(left_alone={"a"}), waves=""
    ),
    # The canary
    "one canary": Case(briefs=[items("r", 3)], waves="r:1 | r:2 r:3"),
    "two canaries": Case(briefs=[items("r", 4, canary=2)], waves="r:1 | r:2 | r:3 r:4"),
    "no canary": Case(briefs=[items("r", 3, canary=0)], waves="r:1 r:2 r:3"),
    "a halted canary": Case(briefs=[items("r", 3)], plan=GO_ON, ends={"r:1": "halted"}, waves="r:1"),
    "a canary from an earlier run": Case(briefs=[items("r", 3)], before={"r:1": "done"}, waves="r:2 r:3"),
    "a row that has halted before is no canary": Case(
        briefs=[items("r", 3)], before={"r:1": "halted"}, waves="r:2 | r:1 | r:3"
    ),
    "unless no other is to be had": Case(
        briefs=[items("r", 3)], before=dict.fromkeys(["r:1", "r:2", "r:3"], "halted"), waves="r:1 | r:2 r:3"
    ),
    "nor does it then overtake a unit that it shares a file with": Case(
        briefs=[writes("a", "x"), items("r", 1, allowed_files=["x"])],
        plan=GO_ON,
        scope=Scope(Mode(redo_stale=True)),
        before={"r:1": "halted done"},
        stale=["r:1"],
        ends={"a": "halted"},
        waves="a",
    ),
    "a stale canary proves nothing": Case(
        briefs=[items("r", 3)], before={"r:1": "done"}, stale=["r:1"], waves="r:2 | r:3"
    ),
}


class Units:
    def __init__(self, stale):
        self.stale = stale

    def of(self, brief):
        if brief.for_each is None:
            return [(0, single(brief))]
        return enumerate(expand(brief, [(item, None) for item in brief.for_each], brief.place)[0])

    def left_out(self, brief):
        return LeftOut()

    def find(self, unit_id):
        raise AssertionError("only a brief with rework is asked about")

    def begin_pass(self, named):
        pass

    def begin(self, brief):
        pass

    def is_wholly_skipped(self, brief):
        return False

    def own_units(self, unit, name):
        return []

    def is_stale(self, unit):
        return unit.id in self.stale

    def owes_judging(self, unit):
        return unit.brief.is_check and unit.id in self.stale

    def facts(self, unit):
        return Facts(Comparison(STARTED.request), stale=self.is_stale(unit))


def end(state, unit, how):
    number = len(state.of(unit).attempts)
    last = {
        "done": ev.Done(number, "model"),
        "held": ev.Held(number, "approval"),
        "halted": ev.Halted(number, fault("refused", "refusal", "no")),
    }
    state.apply(1, unit, 0.0, STARTED)
    state.apply(1, unit, 0.0, last[how])


def run_in_waves(case):
    plan = load(Path.cwd(), {"name": "p", "providers": {"lab": PROVIDER}, "briefs": case.briefs, **case.plan})
    assert plan.problems == []
    state = State()
    for unit, how in case.before.items():
        for ending in how.split():
            end(state, unit, ending)
    schedule = Schedule(plan, state, Units(case.stale), case.scope)
    waves = []
    while jobs := list(iter(schedule.take, None)):
        waves.append(" ".join(job.unit.id for job in jobs))
        for job in jobs:
            end(state, job.unit.id, case.ends.get(job.unit.id, "done"))
            schedule.finish(job)
    return schedule, " | ".join(waves)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_who_starts_when(case):
    assert run_in_waves(case)[1] == case.waves


@pytest.mark.parametrize(("halts", "streak"), [([], 0), ([3], 1), ([1, 2], 0), ([1, 3], 1), ([2, 3], 2)])
def test_the_streak_counts_the_halts_since_the_last_pass(halts, streak):
    ends = {f"r:{number}": "halted" for number in halts}
    schedule, _ = run_in_waves(Case([items("r", 3, canary=0)], plan=GO_ON, ends=ends))
    assert (schedule.streak, schedule.total) == (streak, 3)
