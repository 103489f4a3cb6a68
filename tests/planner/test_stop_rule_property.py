"""haltline sends exactly what the stop rule allows: no more, and no less.

Each command is given both to haltline and to the model in stop_rule_model.py. They must agree on whether it is
refused, on the bytes and the order of the requests that reach the server, and on the state of every unit afterwards.
A failure's captured output lists the steps that led to it.
"""

import json
import random

import pytest
from lab import Lab, Raw, Says, gives, reply
from project import Project, further
from stop_rule_model import ANSWERS, EDITS, NEEDS, TRANSPORT_TRIES, Effect, Model, Refusal, Unit

import haltline

FAILURES = {
    "invalid_json": Says("no"),
    "invalid_schema": gives([]),
    "gateway_error": Raw(504),
    "transport_error": Raw(503),
    "provider_error": Raw(401),
}
# The note of work done by hand becomes its summary. With the same summary everywhere, only results differ.
SUMMARY = json.loads(reply())["summary"]
REVISION_NOTE = "Mind the units."


def brief_of(name, keys):
    brief = {"id": name, "role": "worker", "context_files": ["notes"]}
    brief |= {key: value for key, value in keys.items() if value is not None}
    brief["task"] = f"<<{name}>> {keys['task']}"
    if NEEDS[name]:
        brief["needs"] = [NEEDS[name]]
    return brief


@pytest.fixture(scope="module")
def bytes_of(tmp_path_factory):
    """What a server receives for a draft, from a workspace that has no history and so no reason to hold it back."""
    lab = Lab()
    known = {}

    def send(draft):
        project = Project(tmp_path_factory.mktemp("first-request"), lab, "openai")
        project.write("notes", draft.notes)
        briefs = [brief_of(draft.unit, draft.keys)]
        if need := NEEDS[draft.unit]:
            briefs.insert(0, brief_of(need, Unit(need).keys | {"verify": None}))
            lab.on(need, gives(draft.upstream))
        lab.on(draft.unit, Says("no"))
        lab.log.clear()
        haltline.run(project.head(briefs=briefs), workspace=project.root)
        assert len(lab.seen(draft.unit)) == 1, "a unit with no history is sent once"
        return lab.seen(draft.unit)[0].text

    def remembered(draft):
        if repr(draft) not in known:
            known[repr(draft)] = send(draft)
        return known[repr(draft)]

    yield remembered
    lab.close()


class Comparison:
    """A workspace and the model of it, kept in step."""

    def __init__(self, project, bytes_of, on_halt="continue", units=tuple(NEEDS)):
        self.project = project
        self.model = Model(on_halt, bytes_of, units)
        self.set_notes(self.model.notes)
        for name, unit in self.model.units.items():
            self.set_answer(name, unit.answer)

    def set_answer(self, name, answer):
        print(f"the provider answers {name} with {answer}")
        self.model.units[name].answer = answer
        if fault := ANSWERS[answer].fault:
            self.project.lab.on(name, FAILURES[fault])
        else:
            self.project.lab.on(name, gives(ANSWERS[answer].result))

    def set_notes(self, text):
        print(f"the notes say {text!r}")
        self.model.notes = text
        self.project.write("notes", text)

    def edit(self, name, key, value):
        print(f"{name} gets {key}: {value!r}")
        self.model.units[name].keys[key] = value

    def do(self, command, *args, **options):
        """Give one command to both. Returns the number of requests that it sent, or "refused"."""
        print(command, args, options)
        self.model.expected.clear()
        self.project.lab.log.clear()
        try:
            getattr(self.model, command)(*args, **options)
        except Refusal as refusal:
            print(f"  must be refused: {refusal}")
            with pytest.raises(haltline.Refused):
                getattr(haltline, command)(*args, plan=self._plan(), **options)
            outcome = "refused"
        else:
            getattr(haltline, command)(*args, plan=self._plan(), **options)
            outcome = len(self.project.lab.seen())
        self._compare_requests()
        self._compare_status()
        return outcome

    def _plan(self):
        return self.project.head(
            briefs=[brief_of(name, unit.keys) for name, unit in self.model.units.items()],
            on_halt=self.model.on_halt,
            concurrency=1,
            retry={"attempts": TRANSPORT_TRIES, "base_delay": 0},
        )

    def _compare_requests(self):
        received = self.project.lab.seen()
        assert [seen.tag for seen in received] == [expected.draft.unit for expected in self.model.expected]
        for seen, expected in zip(received, self.model.expected, strict=True):
            plain = self.model.bytes_of(expected.draft)
            if expected.revises is None:
                assert seen.text == plain
            else:
                assert_is_revision(seen.body, json.loads(plain), expected.revises)

    def _compare_status(self):
        status = haltline.status(self._plan())
        actual = {unit.id: (unit.state, unit.fault and unit.fault.kind, unit.via, unit.stale) for unit in status.units}
        expected = {
            name: (self.model.state_of(unit), unit.fault, unit.via, self.model.is_stale(unit))
            for name, unit in self.model.units.items()
        }
        print(f"  leaves {actual}")
        assert actual == expected
        assert status.usage.requests == self.model.requests


def assert_is_revision(body, plain, earlier_result):
    """A revision is the plain request, followed by the earlier reply and the person's note."""
    assert body | {"messages": None} == plain | {"messages": None}
    assert body["messages"][:-1] == plain["messages"][:-1]
    task, revision = plain["messages"][-1]["content"], body["messages"][-1]["content"]
    assert revision.startswith(task)
    feedback = revision.removeprefix(task)
    assert json.dumps(earlier_result).replace(" ", "") in feedback.replace(" ", "")
    assert REVISION_NOTE in feedback


@pytest.mark.parametrize("answer", ["one", "red", "504"])
@pytest.mark.parametrize("key", EDITS)
def test_each_edit_and_its_undoing(project, bytes_of, key, answer):
    """From a done unit, a logical halt and a gateway halt, go through the key's values and back to the first."""
    both = Comparison(project, bytes_of, units=["a"])
    both.set_answer("a", answer)
    assert both.do("run") == 1

    first, second, *others = EDITS[key].values
    both.edit("a", key, second)
    sent = both.do("run")
    if answer == "one":
        assert sent == int(EDITS[key].effect is Effect.MEANING)
    else:
        assert sent == int(EDITS[key].effect in (Effect.MEANING, Effect.SETTING))

    for value in [*others, first]:
        both.edit("a", key, value)
        both.do("run")


@pytest.mark.parametrize(
    ("answer", "by_resume", "by_resend", "by_new_notes", "by_the_same_experiment"),
    [
        ("prose", 0, 0, 1, "refused"),
        ("list", 0, 0, 1, "refused"),
        ("red", 0, 0, 1, "refused"),
        ("504", 0, 1, 0, 1),
        ("503", 2, 2, 2, 2),
        ("401", 1, 1, 1, 1),
    ],
)
def test_what_each_halt_lets_through(
    project, bytes_of, answer, by_resume, by_resend, by_new_notes, by_the_same_experiment
):
    """The numbers of requests are written out, so that they hold the model to the rule too."""
    both = Comparison(project, bytes_of, units=["a"])
    both.set_answer("a", answer)
    both.do("run")
    assert both.do("resume") == by_resume
    assert both.do("resume", resend=True) == by_resend
    both.set_notes("second notes")
    assert both.do("resume") == by_new_notes
    both.do("experiment", "a", reason="r")
    assert both.do("experiment", "a", reason="another reason") == by_the_same_experiment


class Walk:
    """Random steps. It edits only a few keys, and favours halted units, so that it often meets an earlier request."""

    def __init__(self, both, chance):
        self.both = both
        self.chance = chance
        self.keys = ["verify", *chance.sample(list(EDITS), 2)]

    def step(self):
        weights = {self.carry_on: 3, self.edit: 4, self.experiment: 3, self.revise: 2, self.resolve: 2, self.redo: 1}
        (move,) = self.chance.choices(list(weights), list(weights.values()))
        name = self.pick_unit()
        if self.chance.random() < 0.5:
            self.both.set_answer(name, self.pick_answer())
        move(name)

    def pick_unit(self):
        halted = [name for name, unit in self.both.model.units.items() if unit.state == "halted"]
        return self.chance.choice([*NEEDS, *halted, *halted])

    def pick_answer(self):
        return self.chance.choice([*ANSWERS, "one", "red", "504"])

    def carry_on(self, _):
        self.both.do(self.chance.choice(["run", "resume"]), resend=self.chance.random() < 0.3)

    def edit(self, name):
        if self.chance.random() < 0.25:
            self.both.set_notes(self.chance.choice(["first notes", "second notes"]))
        else:
            key = self.chance.choice(self.keys)
            now = self.both.model.units[name].keys[key]
            self.both.edit(name, key, self.chance.choice([value for value in EDITS[key].values if value != now]))
        self.carry_on(name)

    def experiment(self, name):
        limit, model = {"max_tokens": 900}, {"model": "lab/other"}
        changes = self.chance.choice([{}, {}, limit, limit, model, limit | model])
        self.both.do("experiment", name, reason="r", **changes)

    def revise(self, name):
        self.both.do("revise", name, note=REVISION_NOTE)

    def resolve(self, name):
        choice = self.chance.choice(["skip", "accept", "done"])
        result = None
        if choice == "done":
            result = ANSWERS[self.chance.choice(["one", "two", "red"])].result
        self.both.do("resolve", name, choice, note=SUMMARY, result=result)

    def redo(self, name):
        if self.chance.random() < 0.2:
            self.both.do("run", fresh=True, confirm=self.chance.random() < 0.7)
        else:
            self.both.do("run", redo=[name])


@pytest.mark.parametrize("on_halt", ["stop", "continue"])
@pytest.mark.parametrize("seed", [0, 1, *further(2, 3, 4)])
def test_any_sequence_of_edits_faults_and_decisions(project, bytes_of, seed, on_halt):
    both = Comparison(project, bytes_of, on_halt)
    walk = Walk(both, random.Random(f"{on_halt} {seed}"))
    for name in NEEDS:
        both.set_answer(name, walk.pick_answer())
    both.do("run")
    for _ in range(30):
        walk.step()
