"""The merge queue's rule, against a model of the files that knows nothing of how the rule keeps its books."""

import random
from collections import Counter

import pytest

from haltline.planner.rules import merge_queue as rule
from haltline.protocol.events import Change


def change(unit, version="reply"):
    return (Change(unit, None, version),)


class World:
    def __init__(self):
        self.queue = ()
        self.files = []  # every change that has landed, in order
        self.running = {}  # what each copy holds beneath the unit's own change
        self.verdicts = {}
        self.writing = set()  # units that are changing the real files in place
        self.runs = Counter()
        self.outcomes = {}

    def arrive(self, unit, **keys):
        self.queue += (rule.QueuedChange(unit, **keys),)

    def due(self):
        return [(unit, move) for unit, move in rule.moves(self.queue).items() if move.do != "wait"]

    def end(self, unit, left):
        self.verdicts[unit] = (self.running.pop(unit), left)
        self.queue = rule.ended(self.queue, unit, left)

    def leave(self, unit, outcome):
        self.running.pop(unit, None)
        self.writing.discard(unit)
        self.outcomes[unit] = outcome
        self.queue = rule.departed(self.queue, unit)

    def make(self, unit, move):
        entry = next(entry for entry in self.queue if entry.unit == unit)
        if move.do == "verify":
            assert not self.writing and unit not in self.running
            self.running[unit] = self.files + [each for layer in move.on for each in layer.changes]
            self.runs[unit] += 1
            self.queue = rule.started(self.queue, unit, move.on)
        elif move.do == "cancel":
            del self.running[unit]
            self.queue = rule.cancelled(self.queue, unit)
        elif entry.in_place and unit not in self.writing:
            assert not self.running
            self.writing.add(unit)
        elif entry.in_place:
            self.files += change(unit)
            self.leave(unit, "landed")
        else:
            beneath, left = self.verdicts[unit]
            assert beneath == self.files and unit not in self.running and not self.writing
            self.files += left or ()
            self.queue = rule.departed(self.queue, unit, left or ())
            self.outcomes[unit] = "halted" if left is None else "landed"

    def settle(self):
        while due := self.due():
            self.make(*due[0])


@pytest.mark.parametrize("seed", range(5))
def test_a_verdict_counts_only_on_exactly_what_has_landed(seed):
    chance, met = random.Random(seed), set()
    for _ in range(150):
        world, to_come = World(), [f"u{n}" for n in range(chance.randint(1, 9))]
        while to_come or world.queue:
            possible = ["arrive"] * bool(to_come) + ["move"] * bool(world.due()) + ["end"] * bool(world.running)
            assert possible, "the queue is stuck"
            happens = chance.choice(possible)
            if world.queue and chance.random() < 0.03:
                world.leave(chance.choice(world.queue).unit, "cut short")
            elif happens == "arrive":
                unit = to_come.pop()
                world.arrive(unit, proposed=chance.choice([change(unit)] * 4 + [()]), in_place=chance.random() < 0.15)
            elif happens == "move":
                world.make(*chance.choice(world.due()))
            else:
                unit = chance.choice(list(world.running))
                rewritten = change(unit, str(chance.randrange(2)))
                world.end(unit, chance.choice([change(unit), change(unit), rewritten, (), None]))
        met |= set(world.outcomes.values())
    assert met == {"landed", "halted", "cut short"}


def play(seed, verify):
    """Eight units arrive together. Returns the world, and how many lengths of a verify they took."""
    chance, world, rounds = random.Random(seed), World(), 0
    for unit in "abcdefgh":
        world.arrive(unit, proposed=change(unit))
    world.settle()
    while world.queue:
        rounds += 1
        began = dict(world.runs)
        for unit in chance.sample(list(world.running), len(world.running)):
            if unit in world.running and world.runs[unit] == began[unit]:
                world.end(unit, verify(unit, world.running[unit]))
                world.settle()
    return world, rounds


@pytest.mark.parametrize("seed", range(20))
def test_what_passes_a_formatter_and_a_bad_change_cost(seed):
    world, rounds = play(seed, lambda unit, _: change(unit))
    assert (rounds, world.runs.total()) == (1, 8)

    world, rounds = play(seed, lambda unit, _: change(unit, "formatted"))
    assert (rounds, world.runs.total()) == (2, 15) and {each.after for each in world.files} == {"formatted"}

    world, rounds = play(seed, lambda unit, on: None if "c" in [unit, *(each.path for each in on)] else change(unit))
    assert rounds == 2 and [unit for unit, outcome in world.outcomes.items() if outcome == "halted"] == ["c"]
