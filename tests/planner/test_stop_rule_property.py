"""No sequence of plans, faults and decisions sends a request that the stop rule forbids.

The judge is the server's own log. It knows nothing of fingerprints: two requests are the same if their bodies are.
"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from lab import Lab, Raw, Says, gives
from project import Project, question

import haltline

UNITS = st.sampled_from("abc")
OUTCOMES = {
    "good": gives({"n": 1}),
    "prose": Says("no"),
    "schema": gives([]),
    "red": gives({"n": "red"}),
    "gateway": Raw(504),
    "transport": Raw(503),
    "key": Raw(401),
}
LOGICAL = ("prose", "schema", "red")


class Plans(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.lab, self.root = Lab(), Path(tempfile.mkdtemp())
        self.project = Project(self.root, self.lab, "openai")
        self.keys = {name: {} for name in "abc"}
        self.next, self.answers = {}, []
        self.failed, self.maybe_billed = set(), set()
        for name in "abc":
            self.lab.on(name, self.answer)

    def teardown(self):
        self.lab.close()
        shutil.rmtree(self.root)

    def answer(self, seen):
        self.answers.append((seen.tag, seen.text, self.next[seen.tag]))
        return OUTCOMES[self.next[seen.tag]]

    def where(self):
        verify = '! grep -q red "$HALTLINE_RESULT"'
        briefs = [question(n, verify=verify, needs=["a"] * (n == "c"), **keys) for n, keys in self.keys.items()]
        plan = self.project.head(on_halt=self.on_halt, retry={"attempts": 2, "base_delay": 0}, briefs=briefs)
        return {"plan": plan, "workspace": self.root}

    def watch(self, command, *, approved=False, resend=False):
        start = len(self.answers)
        with suppress(haltline.Refused):
            command()
        ended = set()
        for name, body, outcome in self.answers[start:]:
            assert name not in ended, "a unit was asked again in the same command"
            assert approved or body not in self.failed, "a request was sent again after it halted"
            assert approved or resend or body not in self.maybe_billed, "a request that may be billed was sent again"
            ended |= {name} if outcome != "transport" else set()
            self.failed |= {body} if outcome in LOGICAL else set()
            self.maybe_billed = self.maybe_billed - {body} | ({body} if outcome == "gateway" else set())
        return [name for name, _, _ in self.answers[start:]]

    @initialize(on_halt=st.sampled_from(["stop", "continue"]), first=st.tuples(*[st.sampled_from(list(OUTCOMES))] * 3))
    def begin(self, on_halt, first):
        self.on_halt, self.next = on_halt, dict(zip("abc", first, strict=True))
        self.run(resend=False)

    @rule(name=UNITS, outcome=st.sampled_from(list(OUTCOMES)))
    def the_provider_changes(self, name, outcome):
        self.next[name] = outcome

    @rule(name=UNITS, keys=st.sampled_from([{}, {"instructions": "Be brief."}, {"max_tokens": 900}]))
    def edit_and_resume(self, name, keys):
        self.keys[name] = keys
        self.resume(resend=False)

    @rule(resend=st.booleans())
    def run(self, resend):
        self.watch(lambda: haltline.run(resend=resend, **self.where()), resend=resend)

    @rule(resend=st.booleans())
    def resume(self, resend):
        done = {unit.id for unit in haltline.status(**self.where()).units if unit.state == "done"}
        assert done.isdisjoint(self.watch(lambda: haltline.resume(resend=resend, **self.where()), resend=resend))

    @rule(name=UNITS, limit=st.sampled_from([None, 900]))
    def experiment(self, name, limit):
        asked = self.watch(
            lambda: haltline.experiment(name, reason="r", max_tokens=limit, **self.where()), approved=True
        )
        assert set(asked) <= {name}

    @rule(name=UNITS)
    def revise(self, name):
        assert set(self.watch(lambda: haltline.revise(name, **self.where()), approved=True)) <= {name}

    @rule(name=UNITS, choice=st.sampled_from(["skip", "accept", "done"]))
    def resolve(self, name, choice):
        assert not self.watch(
            lambda: haltline.resolve(name, choice, result={} if choice == "done" else None, **self.where())
        )

    @invariant()
    def the_ledger_holds_every_request(self):
        assert haltline.status(**self.where()).usage.requests == len(self.lab.seen())


TestPlans = Plans.TestCase
TestPlans.settings = settings(max_examples=40, stateful_step_count=16)
