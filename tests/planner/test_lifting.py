"""What lifts a halt. The oracle is the bytes that a server receives from a workspace with no history."""

import json
import random
import sys

import pytest
from lab import Raw, Says, gives, reply, writes
from project import OBJECT, REPOSITORY, brief, question, rows

import haltline
from haltline.briefs.models import BriefKeys
from haltline.protocol.manifest import EFFECTS

SERVER = {"odd": {"command": [sys.executable, str(REPOSITORY / "tests/support/servers/awkward.py")]}}
STRICT = {"type": "object", "properties": {}, "additionalProperties": False}

# For every key of a brief, values to move between. None leaves the key out.
VALUES = {
    "role": ["worker", "twin"],
    "model": [None, "lab/m", "lab/other"],
    "task": ["<<a>> Count {{ item.text }}.", "<<a>> Count {{ item.text }}.  \n", "<<a>> Add {{ item.text }}."],
    "instructions": [None, "", "Be brief."],
    "examples": [None, [], [{"task": "Say one.", "reply": {"summary": "One.", "files": [], "result": {}}}]],
    "allowed_files": [["own.txt"], ["./own.txt"], ["own.txt", "new.txt"]],
    "protected_files": [None, [], ["notes.txt"]],
    "context_files": [None, ["own.txt"], ["notes.txt"], ["notes.*"]],
    "needs": [["first"], ["first", "first"], ["first", "second"]],
    "reviews": [None, ["first"]],
    "output_schema": [STRICT, "strict.json", OBJECT],
    "verify": [None, "true", {"run": "true", "timeout": 5}],
    "max_tokens": [None, 300, 900],
    "timeout": [None, 500],
    "params": [None, {}, {"temperature": 0.5}],
    "structured": [None, "native", "prompt"],
    "unwrap": [None, ["fence"]],
    "allow_no_change": [None, True],
    "approve": [None, True, "item.n > 0"],
    "only_if": [None, {"from": "first", "path": "/n", "in": [1]}],
    "tools": [None, ["odd/look"]],
    "browse": [None, ["notes.txt"]],
    "max_turns": [None, 21, 5],
    "max_repeats": [None, 5, 9],
    "confidence": [None, {"accept": 0.9}],
    "fallback": [None, {"when": ["refused"], "steps": [{"model": "lab/other"}]}],
    "for_each": [[{"id": 1, "n": 1, "text": text, "gold": gold}] for text, gold in ("xa", "xb", "ya")],
    "key": ["id", "n"],
    "canary": [None, 0],
    "inline": [None, True, False],
    "isolate": [None, True],
    "sandbox": [None, False, {"env": ["X"]}],
    "rework": [None, 0],
    "documents": [None, "text"],
    "quoted": [None, []],
    "require": [None, ["item.n > 0"]],
}
FIRST = {key: values[0] for key, values in VALUES.items()}
HALTS = {"prose": Says("Sure."), "504": Raw(504)}


def test_every_key_is_covered():
    # Another id is another unit. An agent writes its own requests, so tests/agents/test_agent_units.py covers that key.
    # A batch needs a provider that takes one, so test_batch_runs.py covers that key.
    # A cross-check is for a brief with no allowed files, so test_cross_checks.py covers that key.
    assert {*VALUES, "id", "agent", "batch", "cross_check"} == set(BriefKeys.model_fields)
    assert set(BriefKeys.model_fields) <= EFFECTS.keys()


class Bench:
    def __init__(self, project, lab, answer):
        self.project, self.lab, self.known = project, lab, {}
        project.write("own.txt", "own\n")
        project.write("notes.txt", "notes\n")
        project.write("strict.json", json.dumps(STRICT))
        lab.on("first", gives({"n": 1}))
        lab.on("second", gives({"n": 2}))
        lab.on("a", answer)

    def sent(self, keys, name="tested"):
        """The bodies that one run sends for the unit."""
        unit = {"id": "a", **{key: value for key, value in keys.items() if value is not None}}
        plan = self.project.head(name=name, mcp_servers=SERVER, briefs=[question("first"), question("second"), unit])
        plan["roles"]["twin"] = plan["roles"]["worker"]
        self.lab.log.clear()
        haltline.run({**plan, "on_halt": "continue"})
        return [seen.text for seen in self.lab.seen("a")]

    def bytes_of(self, keys):
        if repr(keys) not in self.known:
            (self.known[repr(keys)],) = self.sent(keys, name=f"new-{len(self.known)}")
        return self.known[repr(keys)]

    def follow(self, versions):
        halted_on = set()
        for keys in versions:
            body = self.bytes_of(keys)
            assert self.sent(keys) == ([] if body in halted_on else [body]), keys
            halted_on.add(body)


@pytest.mark.parametrize("key", VALUES)
def test_a_key_lifts_a_logical_halt_exactly_when_it_changes_the_bytes(project, lab, key):
    Bench(project, lab, HALTS["prose"]).follow([FIRST | {key: value} for value in [*VALUES[key], FIRST[key]]])


@pytest.mark.parametrize("seed", range(3))
def test_so_does_any_series_of_edits(project, lab, seed):
    chance, versions = random.Random(seed), [FIRST]
    edited = chance.sample(sorted(VALUES.keys() - {"tools", "examples"}), 8)  # one is slow, and one must fit `reviews`
    for _ in range(16):
        key = chance.choice(edited)
        versions.append(versions[-1] | {key: chance.choice(VALUES[key])})
    Bench(project, lab, HALTS["prose"]).follow(versions)


@pytest.mark.parametrize("key", ["timeout", "max_turns", "unwrap", "verify", "canary", "for_each"])
def test_a_key_that_is_not_sent_lifts_no_gateway_error(project, lab, key):
    Bench(project, lab, HALTS["504"]).follow([FIRST, FIRST | {key: VALUES[key][1]}])


@pytest.mark.parametrize("saved", ["one\r\ntwo\r\n", "\ufeffone\ntwo\n"])
def test_saving_a_file_another_way_lifts_nothing(project, lab, saved):
    project.write("notes", "one\ntwo\n")
    project.plan(question("a", context_files=["notes"]))
    lab.on("a", Says("Sure."))
    haltline.run()
    project.write("notes", saved)
    assert (haltline.resume().state, len(lab.seen())) == ("halted", 1)


@pytest.mark.parametrize(("unwrap", "again"), [("fence", ["fenced"]), ("think", ["thinking"])])
def test_unwrap_lifts_only_the_halts_that_it_can_cure(project, lab, unwrap, again):
    texts = {
        "fenced": f"```\n{reply(result={})}\n```",
        "thinking": f"<think></think>{reply(result={})}",
        "prose": "No.",
    }
    for name, text in texts.items():
        lab.on(name, Says(text))
    project.plan(*map(question, texts), on_halt="continue")
    haltline.run()
    project.plan(*(question(name, unwrap=[unwrap]) for name in texts), on_halt="continue")
    haltline.resume()
    assert [seen.tag for seen in lab.seen()[3:]] == again
    assert [unit for unit, state in project.states().items() if state == "done"] == again


@pytest.mark.parametrize(
    ("call", "path", "lifts"),
    [
        (("read_file", {"path": "src/spec"}), "src/spec", True),
        (("read_file", {"path": "src/spec"}), "src/other", False),
        (("read_file", {"path": "src/other"}), "src/other", True),
        (("list_files", {}), "src/other", True),
        (("list_files", {}), "src/spec", False),
        (("search_files", {"query": "right"}), "src/other", True),
        (("read_file", {"wrong": "arguments"}), "src/spec", False),
    ],
)
def test_a_change_to_what_was_browsed_lifts_the_halt_and_starts_a_new_conversation(project, lab, call, path, lifts):
    project.write("src/spec", "wrong")
    project.plan(question("a", browse=["src/"]))
    lab.on("a", Says(calls=[call]), Says(reply(blocked="The spec is wrong.")), gives({}))
    haltline.run()
    assert (haltline.resume().state, len(lab.seen())) == ("halted", 2)
    project.write(path, "right")
    assert ("has changed since" in haltline.inspect("a").advice[0].text) == lifts
    haltline.resume()
    assert [seen.text for seen in lab.seen()[2:]] == ([lab.seen()[0].text] if lifts else [])


def test_a_request_that_is_too_large_needs_a_change(project, lab):
    project.plan(question("a"))
    lab.on("a", Raw(413), gives({}))
    haltline.run()
    assert (haltline.resume(resend=True).state, len(lab.seen())) == ("halted", 1)
    assert "fewer files" in haltline.inspect("a").advice[0].text
    project.plan(question("a", max_tokens=100))
    assert haltline.resume().state == "done"


def test_a_unit_that_waited_for_budget_does_not_start_after_a_halt(project, lab):
    project.plan(question("a", max_tokens=10_000), question("b", max_tokens=10_000), budget={"tokens": 19_000})
    lab.on("a", Says("Sure.", after=0.2))
    haltline.run()
    assert (project.states(), len(lab.seen())) == ({"a": "halted", "b": "pending"}, 1)


def test_a_halt_that_is_settled_by_splitting_its_brief_counts_as_settled(project, lab):
    project.plan(brief("whole", allowed_files=["a.txt", "b.txt"]))
    lab.on("whole", Says("{", end="cut"))
    haltline.run()
    project.plan(brief("a"), brief("b"))
    lab.on("a", writes({"a.txt": "a"}))
    lab.on("b", writes({"b.txt": "b"}))
    assert haltline.resume().state == "done"
    whole = haltline.inspect("whole")
    assert (whole.state, whole.next, whole.attempts[0].fault.cause) == ("skipped", [], "truncated")
    assert "left the plan" in whole.reason and project.json("stats")["settled"] == {"count": 1, "of": 1}


def test_an_item_that_cannot_be_sent_is_no_canary(project, lab):
    project.write("docs/a", b"\xff")
    project.write("docs/b", "text")
    project.plan(rows({"files": "docs/*"}, context_files=["{{ item }}"]), on_halt="continue")
    lab.on("row", gives({}))
    haltline.run()
    assert project.states() == {"row:docs/a": "halted", "row:docs/b": "done"}


def test_a_row_past_the_limit_halts_alone_and_is_not_sent(project, lab):
    project.write("rows.jsonl", '{"id": 1, "text": "short"}\n{"id": 2, "text": "%s"}' % ("é" * 4_200_000))
    project.plan(rows("rows.jsonl", key="id", task="<<row>> {{ item.text }}"))
    lab.on("row", gives({}))
    haltline.run()
    assert (project.states()["row:1"], project.fault("row:2"), len(lab.seen())) == (
        "done",
        ("bad_input", "too_large"),
        1,
    )


@pytest.mark.parametrize(
    ("edit", "lifts"),
    [("", False), ("max_turns: 21", False), ("timeout: 9", False), ("unwrap: [fence]", False), ("max_tokens: 9", True)],
)
def test_a_halt_of_release_1_0_is_lifted_by_the_same_rules(project, lab, edit, lifts):
    project.restore("format-1")
    plan = project.read("plan.yaml")
    project.write("plan.yaml", plan.replace("- id: halted\n", f"- id: halted\n  {edit}\n"))
    assert not any(unit.stale for unit in haltline.status().units)
    haltline.run(only=["halted"])
    assert len(lab.seen()) == int(lifts)
