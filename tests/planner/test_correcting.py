"""A person corrects or confirms a result, which then lasts until what they went by has changed."""

import datetime
import random
import re
import signal

import pytest
from lab import Says, gives, reply
from project import brief, question, unconfined, until
from pydantic import BaseModel, field_validator

import haltline
from haltline import Refused, Verdict, api
from haltline.commands.fields import with_fields
from haltline.protocol import strict_json
from haltline.protocol.texts import text_of

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


LABEL = record(label=TEXT)
INVOICE = record(
    code=TEXT,
    total=NUMBER,
    count={"type": "integer"},
    paid={"type": "boolean"},
    due={"type": ["string", "null"]},
    size={"enum": [1, "2"]},
    lines={"type": "array", "items": {"$ref": "#/$defs/line"}},
    **{"a.b": TEXT},
) | {"$defs": {"line": record(sku=TEXT, amount={"anyOf": [NUMBER, {"type": "null"}]})}}
READ = {"code": "7", "total": 1, "count": 1, "paid": False, "due": "May", "size": 1, "a.b": ""}
READ["lines"] = [{"sku": "a", "amount": 1}]


def labels(name="t", wording="Label", **keys):
    task = f"{wording} [{{{{ item.text }}}}] <<{name}>>"
    return question(name, **{"task": task, "for_each": "rows.csv", "key": "id", "output_schema": LABEL, **keys})


def later(**keys):
    return question("next", for_each={"after": "t"}, output_schema=LABEL, **keys)


@pytest.fixture
def table(project, lab):
    project.write("rows.csv", "id,text\n1,one\n2,two\n3,three\n")
    lab.on("t", gives({"label": "model"}))
    lab.on("next", gives({"label": "later"}))
    project.plan(labels())


def found():
    return {
        unit.id: "stale" if unit.stale else unit.result and unit.result["label"] for unit in haltline.status().units
    }


def correct(unit, label="mine", **keys):
    return haltline.resolve(unit, "done", fields={"label": label}, **keys)


# Fields


@pytest.mark.parametrize(
    ("name", "text", "pointer", "value"),
    [
        ("code", "00120", "/code", "00120"),
        ("code", "null", "/code", "null"),
        ("result.total", " 4904.94", "/total", 4904.94),
        ("/count", "00120", "/count", 120),
        ("count", "5.0", "/count", 5),
        ("paid", "TRUE", "/paid", True),
        ("due", "", "/due", None),
        ("due", "null", "/due", None),
        ("size", "2", "/size", "2"),
        ("a.b", "1", "/a.b", "1"),
        ("lines.0.sku", "007", "/lines/0/sku", "007"),
        ("lines[0].amount", "2.5", "/lines/0/amount", 2.5),
        ("/lines/1", '{"sku": "b"}', "/lines/1", {"sku": "b"}),
        ("lines", "[]", "/lines", []),
    ],
)
def test_a_value_is_read_by_the_type_of_its_field(name, text, pointer, value):
    result, problems = with_fields(READ, {name: text}, INVOICE)
    read = strict_json.follow(result, pointer)
    assert (read, type(read), problems) == (value, type(value), [])


@pytest.mark.parametrize(
    ("name", "text", "pointer", "words"),
    [
        ("totl", "1", "/totl", 'did you mean "total"'),
        ("lines.0.amont", "1", "/lines/0/amont", 'did you mean "amount"'),
        ("lines.5.sku", "a", "/lines/5", "no such element"),
        ("total.net", "1", "/total/net", "plain value"),
        ("total", "1,200", "/total", "is not a number"),
        ("total", "1e999", "/total", "is not a number"),
        ("count", "1.5", "/count", "whole number"),
    ],
)
def test_a_field_that_cannot_be_set_says_why(name, text, pointer, words):
    _, (problem,) = with_fields(READ, {name: text}, INVOICE)
    assert problem.pointer == pointer and words in problem.message


def test_any_value_that_is_typed_as_it_is_shown_comes_back_the_same():
    chance = random.Random(1)
    for _ in range(300):
        digits = "".join(chance.choices("0019.-e, ", k=chance.randint(0, 6)))
        values = {"code": digits, "total": chance.uniform(-1, 1) * 10 ** chance.randint(-9, 20)}
        values |= {"count": chance.randint(-(10**20), 10**20), "paid": chance.random() < 0.5}
        typed = {name: text_of(value) for name, value in values.items()}
        assert with_fields(READ, typed, INVOICE) == (READ | values, [])


# Correcting


def test_a_correction_is_on_record_beside_the_answer_and_makes_later_stages_stale(project, lab, table):
    project.plan(labels(), later())
    haltline.run()
    project.cli("resolve", "t:1", "--done", "--field", "label=a=b", "--note", "It is about billing.")
    assert correct("t:2", "model").passed
    assert found() == {"t:1": "a=b", "t:2": "model", "t:3": "model", "next:1": "stale"} | dict.fromkeys(
        ["next:2", "next:3"], "later"
    )
    shown = project.cli("inspect", "t:1")
    assert all(words in shown for words in ('/label from "model" to "a=b"', "by tester", "It is about billing."))
    assert haltline.run().state == "done" and len(lab.seen()) == 7 and "a=b" in lab.seen()[-1].text


def test_a_held_or_halted_unit_takes_fields_and_is_not_held_again(project, lab, table):
    project.plan(labels(approve=True, canary=0), on_halt="continue")
    lab.on("t", lambda seen: Says("Sure!") if "[two]" in seen.text else gives({"label": "model"}))
    haltline.run()
    assert [haltline.inspect(unit).proposed for unit in ("t:1", "t:2")] == [{"label": "model"}, None]
    assert correct(["t:1", "t:2"]).passed and found() == {"t:1": "mine", "t:2": "mine", "t:3": None}


def test_a_glob_takes_in_no_done_unit(project, table):
    haltline.run()
    assert "waits for no decision" in project.cli("resolve", "t:*", "--done", "--field", "label=x", "--yes", code=2)
    assert "waits for no decision" in project.cli("resolve", "t", "--accept", "--yes", code=2)


def test_a_correction_is_checked_before_anything_is_recorded(project, lab):
    project.plan(question("a", output_schema=INVOICE, require=["result.total == result.count"]))
    lab.on("a", gives(READ))
    haltline.run()

    def problems(**fields):
        with pytest.raises(Refused) as refusal:
            haltline.resolve("a", "done", fields=fields)
        return sorted(pointer for pointer, _ in refusal.value.problems)

    assert problems(totl="1", count="x") == ["/count", "/totl"]
    assert problems(code=5, lines=[{"sku": "a"}]) == ["/code", "/lines/0/amount"]
    assert problems(total="2") == ["/count", "/total"]
    assert problems(total=float("nan")) == []
    assert "NAME=VALUE" in project.cli("resolve", "a", "--done", "--field", "total", code=2)
    assert haltline.inspect("a").decisions == []
    project.cli("resolve", "a", "--done", "--field", "total=2", "--no-verify")
    assert haltline.run().state == "done" and haltline.inspect("a").result["total"] == 2


def test_a_pydantic_class_judges_a_correction_and_can_give_one(project, lab):
    class Due(BaseModel):
        day: datetime.date

        @field_validator("day")
        @classmethod
        def is_recent(cls, day):
            assert day.year > 2000, "too early"
            return day

    plan = haltline.load({**project.head(), "name": "due", "briefs": [question("a", output_schema=Due)]})
    lab.on("a", gives({"day": "2024-01-01"}))
    haltline.run(plan)
    with pytest.raises(Refused, match="too early") as refusal:
        haltline.resolve("a", "done", fields={"day": datetime.date(1999, 1, 1)}, plan=plan)
    assert refusal.value.problems[0].pointer == "/day"
    assert haltline.resolve("a", "done", result=Due(day="2025-02-03"), plan=plan).units[0].result == {
        "day": "2025-02-03"
    }


@pytest.mark.parametrize("files", [[], ["a.txt"]])
def test_only_the_quotes_of_unchanged_fields_stay(project, lab, files):
    project.write("a.txt", "Sold by Ann to Bob.")
    keys = {"output_schema": record(seller=TEXT, buyer=TEXT), "quoted": ["/seller", "/buyer"]}
    project.plan(brief("a", allowed_files=files, context_files=[] if files else ["a.txt"], **keys))
    lab.on("a", Says(reply({"a.txt": "Cyd"} if files else None, result={"seller": "Ann", "buyer": "Bob"})))
    haltline.run()
    assert haltline.resolve("a", "done", fields={"buyer": "Cyd"}).passed
    assert [quote["pointer"] for quote in haltline.export()[0]["quotes"]] == ["/seller"]


def test_a_correction_that_fails_verify_takes_nothing_from_a_done_unit(project, table):
    project.plan(labels(verify=unconfined('! grep -q bad "$HALTLINE_RESULT"')))
    haltline.run()
    assert "verify exited" in project.cli("resolve", "t:1", "--done", "--field", "label=bad", code=3)
    assert haltline.status().state == "done" and found()["t:1"] == "model"


@pytest.mark.parametrize("commit_first", [True, False])
def test_a_corrected_unit_keeps_its_change_and_its_commit(project, lab, commit_first):
    project.plan(brief("a", output_schema=LABEL))
    for words in (
        "init -q",
        "config user.name Test",
        "config user.email t@example.invalid",
        "add .",
        "commit -qm Begin",
    ):
        project.git(*words.split())
    lab.on("a", Says(reply({"a.txt": "work\n"}, result={"label": "model"})))
    haltline.run(commit=commit_first)
    change = haltline.diff("a").diff
    for label in ("first", "second"):
        settled = correct("a", label, commit=commit_first)
        assert settled.passed and not settled.uncommitted
    assert haltline.resolve("a", "accept").passed and haltline.resume(commit=True).state == "done"
    assert haltline.diff("a").diff == change
    assert project.git("log", "--format=%s").count("\n") == 2 and project.git("show", "HEAD:a.txt") == "work\n"
    project.cli("undo", "a")
    assert project.read("a.txt") is None
    project.cli("resolve", "a", "--accept")
    assert (project.read("a.txt"), found()) == ("work\n", {"a": "second"})


def test_fields_never_leave_out_a_change_that_waits(project, lab):
    project.plan(brief("a", output_schema=LABEL, approve=True))
    lab.on("a", Says(reply({"a.txt": "work"}, result={"label": "model"})))
    haltline.run()
    assert "--accept" in project.cli("resolve", "a", "--done", "--field", "label=mine", code=2)
    haltline.resolve("a", "accept")
    project.plan(brief("a", output_schema=LABEL, task="Do something else. <<a>>"))
    assert found() == {"a": "stale"}  # It was the change that was accepted, and that is no longer what is asked for.


# Lasting


@pytest.fixture
def settled(project, table):
    """A person has corrected the first row, and confirmed the second."""
    haltline.run()
    correct("t:1")
    haltline.resolve("t:2", "accept")


@pytest.mark.parametrize(
    "keys",
    [
        {"wording": "Label with care"},
        {"instructions": "Be brief.", "model": "lab/other"},
        {"output_schema": record(label=TEXT | {"description": "One word."})},
        {"context_files": ["guide.txt"]},
        {"wording": "Again", "require": ['result.label == "three"'], "quoted": ["/label"]},
    ],
)
def test_a_persons_result_outlasts_an_edit_of_the_brief(project, lab, settled, keys):
    project.write("guide.txt", "A guide.")
    project.plan(labels(**keys))
    lab.on("t", gives({"label": "three"}))
    assert haltline.run().state == "done"
    assert (found(), len(lab.seen())) == ({"t:1": "mine", "t:2": "model", "t:3": "three"}, 4)


def test_it_ends_with_its_row_unless_it_is_confirmed_again(project, lab, settled):
    project.write("rows.csv", "id,text\n1,uno\n2,dos\n3,three\n")
    assert found() == {"t:1": "stale", "t:2": "stale", "t:3": "model"}
    haltline.resolve("t:1", "accept")
    lab.on("t", gives({"label": "new"}))
    assert re.search(r"may be replaced.*t:2", project.cli("run"), re.DOTALL)
    assert found() == {"t:1": "mine", "t:2": "new", "t:3": "model"}


def test_it_ends_when_it_no_longer_fits_the_schema(project, settled):
    project.plan(labels(output_schema=record(label={"enum": ["model"]})))
    assert found() == {"t:1": "stale", "t:2": "model", "t:3": "stale"}


def test_it_ends_with_its_own_file_and_not_with_a_shared_one(project, lab):
    for name in ("in/a.txt", "in/b.txt", "guide.txt"):
        project.write(name, name)
    keys = {"for_each": {"files": "in/*"}, "context_files": ["{{ item }}", "guide.txt"], "output_schema": LABEL}
    project.plan(question("t", **keys))
    lab.on("t", gives({"label": "model"}))
    haltline.run()
    correct(["t:in/a.txt", "t:in/b.txt"])
    seen = haltline.inspect("t:in/b.txt").version
    project.write("guide.txt", "Another guide.")
    project.write("in/b.txt", "Another text.")
    assert list(found().values()) == ["mine", "stale"]
    with pytest.raises(Refused, match="moved on"):
        correct("t:in/b.txt", seen=seen)


def test_it_is_confirmed_for_its_file_as_that_is_now(project, lab):
    project.write("a.txt", "first")
    project.plan(question("a", context_files=["a.txt"], output_schema=LABEL))
    lab.on("a", gives({"label": "model"}))
    haltline.run()
    project.write("a.txt", "second")
    assert haltline.resolve("a", "accept").passed and found() == {"a": "model"}
    project.write("a.txt", "third")
    assert found() == {"a": "stale"}


def test_it_ends_with_its_own_piece(project, lab):
    project.write("long.txt", f"{'one ' * 200}\n\n{'two ' * 200}\n")
    project.plan(question("t", for_each={"files": "long.txt", "split": {"chars": 1000}}, output_schema=LABEL))
    lab.on("t", gives({"label": "model"}))
    correct([unit.id for unit in haltline.run().units])
    project.write("long.txt", f"{'one ' * 200}\n\n{'dos ' * 200}\n")
    assert list(found().values()) == ["mine", "stale"]


def test_a_lone_unit_has_its_inputs_for_an_item(project, lab):
    def plan(wording):
        project.plan(
            question("a", task=wording + " {{ inputs.text }} <<a>>", output_schema=LABEL), inputs={"text": "1"}
        )

    plan("Label")
    lab.on("a", gives({"label": "model"}))
    haltline.run()
    correct("a")
    plan("Label with care")
    assert haltline.run().units[0].result == {"label": "mine"}
    assert haltline.run(inputs={"text": "2"}).units[0].result == {"label": "model"}


def test_it_ends_only_if_the_earlier_result_turns_out_different(project, lab, table):
    project.plan(labels(), later())
    haltline.run()
    correct(["next:1", "next:2"])
    project.plan(labels(wording="Label with care"), later())
    assert found()["next:1"] == "stale"
    lab.on(
        "t",
        lambda seen: Says(reply(summary="Other words.", result={"label": "x" if "[two]" in seen.text else "model"})),
    )
    assert haltline.run().state == "done"
    assert (found()["next:1"], found()["next:2"]) == ("mine", "later")


def test_only_redo_replaces_it_and_says_so_first(project, lab, settled):
    assert "--redo t:1" in project.cli("revise", "t:1", "--yes", code=2)
    assert "2 results that a person" in project.cli("run", "--redo", "t", code=2) and len(lab.seen()) == 3
    assert "a person gave" in project.cli("run", "--fresh", code=2) and len(lab.seen()) == 3
    assert "replaces 1 result" in project.cli("run", "--redo", "t:1") and found()["t:1"] == "model"


def test_a_new_verify_can_halt_it_but_not_replace_it(project, lab, settled):
    project.plan(labels(verify=unconfined('! grep -q mine "$HALTLINE_RESULT"'), model="lab/other"))
    haltline.run()
    assert haltline.run().state == "halted" and haltline.inspect("t:1").proposed == {"label": "mine"}
    project.plan(labels(model="lab/other"))
    assert haltline.run().state == "done" and (found()["t:1"], len(lab.seen())) == ("mine", 3)


def test_rework_leaves_it_alone(project, lab, settled):
    project.plan(labels(), brief("r", allowed_files=[], reviews=["t"], rework=1))
    lab.on("r", Says(reply(verdict="reject", findings=["Wrong."])))
    lab.on("t", gives({"label": "reworked"}))
    haltline.run()
    assert found() == {"t:1": "mine", "t:2": "model", "t:3": "reworked", "r": None}


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_result_that_an_old_release_stored_lasts_too(project, stored):
    project.restore(stored)
    project.write("plan.yaml", project.read("plan.yaml").replace("Work on <<by-hand>>", "Think of <<by-hand>>"))
    unit = haltline.inspect("by-hand")
    assert "Think of" in project.read("plan.yaml") and (unit.state, unit.stale) == ("done", False)


def test_a_kill_loses_no_correction(project, table):
    project.plan(labels(verify=unconfined("while test -e ../wait; do touch ../waiting; sleep 0.1; done")))
    haltline.run()
    project.write("../wait", "")
    child = project.start("resolve", "t:1", "--done", "--field", "label=mine")
    until(lambda: project.read("../waiting") is not None)
    child.send_signal(signal.SIGKILL)
    child.wait()
    (project.root / "../wait").unlink()
    with pytest.warns(UserWarning, match="stale"):
        assert (haltline.status().state, haltline.export()[0]["result"]) == ("incomplete", None)
    assert haltline.resume().state == "done" and found()["t:1"] == "mine"


# Versions, and many verdicts


@pytest.mark.parametrize(
    "decide",
    [
        lambda seen: haltline.revise("a", seen=seen),
        lambda seen: haltline.experiment("a", reason="chance", seen=seen),
        lambda seen: haltline.resolve("a", "accept", seen={"a": seen}),
        lambda seen: api.wait_for(api.ago_again("a", resend=True, seen=seen, confirm=True), None),
    ],
)
def test_a_decision_that_is_made_twice_counts_once(project, lab, decide):
    project.plan(question("a", verify=unconfined("false")))
    lab.on("a", gives({}))
    haltline.run()
    project.plan(question("a", verify=unconfined("false"), instructions="This lifts the halt."))
    (ticket,) = haltline.queue().tickets
    assert ticket.version == haltline.inspect("a").version
    decide(ticket.version)
    after = haltline.inspect("a")
    with pytest.raises(Refused, match="moved on"):
        decide(ticket.version)
    assert haltline.inspect("a") == after


def test_settle_carries_out_what_it_can_and_names_the_rest(project, lab, table):
    project.write("rows.csv", "id,text\n" + "".join(f"{number},text\n" for number in range(1, 8)))
    project.plan(labels(approve=True), later())
    haltline.run()
    seen = {ticket.unit: ticket.version for ticket in haltline.queue().tickets}
    project.write("rows.csv", project.read("rows.csv").replace("5,text", "5,edited"))
    verdicts = [
        Verdict("t:1", "done", seen["t:1"], fields={"label": "mine"}),
        Verdict("t:2", "accept", seen["t:2"]),
        Verdict("t:3", "skip", seen["t:3"]),
        Verdict("t:4", "done", result={"label": 4}),
        Verdict("t:5", "accept", seen["t:5"]),
        Verdict("t:6", "accept"),
        Verdict("t:6", "skip"),
        Verdict("t:7", "accept", fields={"label": "lost"}),
        Verdict("t:8", "accept"),
    ]
    outcome = haltline.settle(verdicts)
    assert [(unit.id, unit.state) for unit in outcome.carried_out] == [
        ("t:1", "done"),
        ("t:2", "done"),
        ("t:3", "skipped"),
    ]
    assert [each.unit for each in outcome.refused] == [each.unit for each in verdicts[3:]]
    assert outcome.refused[0].problems[0].pointer == "/label"
    assert (project.states()["next:3"], project.states()["next:1"], len(lab.seen())) == ("skipped", "pending", 7)
    assert haltline.settle(verdicts).carried_out == []


def test_two_stages_of_a_row_can_be_corrected_together(project, table):
    project.plan(labels(), later())
    haltline.run()
    verdicts = [Verdict(unit, "done", haltline.inspect(unit).version, {"label": "mine"}) for unit in ("next:1", "t:1")]
    assert haltline.settle(verdicts).refused == [] and haltline.status().state == "done"
    assert found()["next:1"] == found()["t:1"] == "mine"
