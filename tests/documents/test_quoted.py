"""`quoted`, from the brief to the halt and past it."""

from pathlib import Path

import pytest
from lab import Says, gives, reply
from project import KEY, OBJECT, question, rows

import haltline

SAMPLES = Path(__file__).parent / "samples"
TEXT = {"type": ["string", "null"]}
SCHEMA = {"type": "object", "properties": {"q": TEXT, "other": TEXT}}
TRUE, FALSE = gives({"q": "due within 30 days"}), gives({"q": "due within 60 days"})


def plan(project, **keys):
    project.write("terms.txt", "Terms\nPayment is due\nwithin 30 days.\n")
    project.plan(question("a", **{"output_schema": SCHEMA, "context_files": ["terms.txt"], "quoted": ["/q"], **keys}))


def halt(project, lab, *replies, **keys):
    plan(project, **keys)
    lab.on("a", FALSE, *replies)
    project.cli("run", code=3)


@pytest.mark.parametrize("result", [{"q": "due within 30 days"}, {"q": None}, {}])
def test_a_quote_null_or_an_optional_field_passes(project, lab, result):
    plan(project)
    lab.on("a", gives(result))
    project.cli("run")
    assert project.states() == {"a": "done"}


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ({"q": ""}, "no_quote"),
        ({"q": " \n"}, "no_quote"),
        ({"q": True}, "no_quote"),
        ({"q": 3}, "value_not_in_source"),
        ({"Q": "Terms"}, "no_quote"),
        ({"q": "Work on"}, "not_in_source"),
    ],
)
def test_what_is_no_quote_halts(project, lab, result, cause):
    plan(project, output_schema=OBJECT)
    lab.on("a", gives(result))
    project.cli("run", code=3)
    assert project.fault("a") == ("ungrounded", cause)


def test_inspect_shows_the_pointer_and_the_nearest_passage(project, lab):
    halt(project, lab)
    shown = project.cli("inspect", "a")
    for words in ["/result/q", "due within 30 days", "in terms.txt, line 2", "haltline resolve a --accept"]:
        assert words in shown
    project.cli("resume", code=3)
    assert len(lab.seen()) == 1


def test_a_field_of_the_item_counts_but_not_two_together(project, lab):
    item = {"id": 7, "a": "Payment is", "more": {"b": ["due soon"]}}
    schema = {"type": "array", "items": TEXT}
    project.plan(rows([item], key="id", output_schema=schema, quoted="/*"))
    lab.on("row", gives(["7", "due soon", "is due", "more"]))
    project.cli("run", code=3)
    message = haltline.inspect("row:7").fault.message
    assert message.startswith("/result/2 ") and message.endswith("1 other quote failed too: /result/3")


def test_a_pdf_is_searched_though_it_goes_as_a_part(project, lab):
    project.write("c.pdf", (SAMPLES / "contract.pdf").read_bytes())
    plan(project, context_files=["c.pdf"], quoted=["/q", "/other"])
    lab.on("a", gives({"q": "third-party goods", "other": "with 90 days of notice"}))
    project.cli("run", code=3)
    assert haltline.inspect("a").fault.message.startswith("/result/other ")
    assert (project.last("a").nearest.source, project.last("a").nearest.page) == ("c.pdf", 3)


@pytest.mark.parametrize("quoted", [[], ["/other"]])
def test_changing_it_judges_the_kept_reply_again(project, lab, quoted):
    halt(project, lab)
    plan(project, quoted=quoted)
    project.cli("resume")
    assert (project.states(), len(lab.seen()), project.last("a").nearest) == ({"a": "done"}, 1, None)


def test_the_model_is_told(project, lab):
    halt(project, lab)
    assert "Copy the text at /result/q word for word" in lab.seen()[0].text


@pytest.mark.parametrize("verify", [None, "true"])
@pytest.mark.parametrize(("answer", "code", "state"), [(TRUE, 0, "done"), (FALSE, 3, "halted")])
def test_added_to_a_done_brief_it_is_checked_with_no_request(project, lab, answer, code, state, verify):
    plan(project, quoted=[], verify=verify)
    lab.on("a", answer)
    project.cli("run")
    plan(project, verify=verify)
    assert haltline.status().state == "incomplete"
    assert haltline.inspect("a").reason == "it has not been judged since quoted changed"
    for command in ("resume", "run"):
        project.cli(command, code=code)
        assert (haltline.status().state, len(lab.seen())) == (state, 1)


def test_what_a_reply_wrote_does_not_vouch_for_it(project, lab):
    project.write("own.txt", "as it was")
    keys = {"allowed_files": ["own.txt"], "context_files": []}
    plan(project, **keys, quoted=[])
    lab.on("a", Says(reply({"own.txt": "made up"}, result={"q": "as it was", "other": "made up"})))
    project.cli("run")
    plan(project, **keys, quoted=["/q", "/other"])
    project.cli("resume", code=3)
    assert haltline.inspect("a").fault.message.startswith("/result/other ")
    project.cli("resolve", "a", "--accept")
    assert (haltline.status().state, project.read("own.txt")) == ("done", "made up")


def test_a_person_can_overrule_it(project, lab):
    halt(project, lab)
    project.cli("resolve", "a", "--accept")
    project.cli("run")
    assert (haltline.inspect("a").via, len(lab.seen())) == ("human", 1)


def test_approving_a_held_reply_overrules_no_quote(project, lab):
    plan(project, quoted=[], approve=True)
    lab.on("a", FALSE)
    haltline.run("plan.yaml")
    plan(project, approve=True)
    project.cli("resolve", "a", "--accept", code=3)
    assert project.fault("a") == ("ungrounded", "not_in_source")


def test_a_result_by_hand_need_not_be_a_quote(project, lab):
    halt(project, lab)
    project.write("mine.json", '{"q": "read off the paper"}')
    project.cli("resolve", "a", "--done", "--result", "mine.json")
    assert haltline.status().state == "done"


@pytest.mark.parametrize(("step", "requests"), [({"model": "lab/other"}, 2), ({"answer": {"q": "unknown"}}, 1)])
def test_a_fallback_can_follow(project, lab, step, requests):
    plan(project, fallback={"when": ["ungrounded"], "steps": [step]})
    lab.on("a", FALSE, TRUE)
    haltline.run("plan.yaml")
    assert (project.states(), len(lab.seen())) == ({"a": "done"}, requests)


def test_a_revision_is_told_and_is_checked_too(project, lab):
    halt(project, lab, FALSE, TRUE)
    project.cli("revise", "a", "--yes", code=3)
    assert "/result/q is not in the item or the files" in lab.seen()[-1].text
    project.cli("revise", "a", "--yes")


def test_a_trial_counts_it(project, lab):
    plan(project)
    lab.on("a", FALSE, TRUE)
    assert project.json("trial", "a", "--repeat", "2", "--yes")["rows"][0]["halt_rate"] == 0.5


def test_nothing_is_written_and_no_credential_is_kept(project, lab):
    project.write("own.txt", f"Use {KEY} within 30 days.")
    plan(project, allowed_files=["own.txt"], context_files=[], quoted=["/q", "/other"])
    lab.on("a", Says(reply({"own.txt": "new"}, result={"q": "within 30 days", "other": f"Use {KEY} within 60"})))
    project.cli("run", code=3)
    assert project.read("own.txt") != "new"
    assert KEY.encode() not in project.stored()


NESTED = {
    "type": "object",
    "properties": {
        "clauses": {"type": "array", "items": {"$ref": "#/$defs/clause"}},
        "names": {"type": "object", "additionalProperties": {"type": "string"}},
        "free": {"anyOf": [OBJECT, {"type": "null"}]},
        "a/b": {"enum": ["x", None]},
    },
    "$defs": {
        "clause": {
            "type": "object",
            "properties": {
                "text": {"anyOf": [{"type": "string"}, {"type": "null"}]},
                "days": {"type": "integer"},
                "binds": {"type": "boolean"},
                "part": {"anyOf": [{"$ref": "#/$defs/clause"}, {"type": "null"}]},
            },
        }
    },
}


@pytest.mark.parametrize(
    ("pointer", "said"),
    [
        *((good, None) for good in ["/clauses/*/text", "/clauses/0/part/text", "/names/*", "/free/x/y", "/a~1b"]),
        ("/clauses/*/txet", '"text"'),
        ("/clauses/text", "write * for each element"),
        ("/clauses", '"/clauses/*"'),
        ("/clauses/*", '"/clauses/*/text"'),
        ("/clauses/*/days", None),
        ("/clauses/*/binds", "another type"),
        ("/clauses/*/text/x", "end the pointer at /clauses/*/text"),
        ("/result/clauses", 'leave out "/result"'),
    ],
)
def test_a_pointer_is_compared_with_the_schema(project, pointer, said):
    plan(project, output_schema=NESTED, quoted=[pointer])
    shown = " ".join(project.cli("check", code=2 if said else 0).split())
    assert said is None or said in shown


def test_it_needs_a_schema(project):
    plan(project, output_schema=None)
    assert "no output_schema" in project.cli("check", code=2)


def test_a_listed_file_counts(project, lab):
    plan(project, inline=False)
    lab.on("a", TRUE)
    project.cli("run")
    assert project.states() == {"a": "done"}


def test_only_its_own_piece_counts(project, lab):
    project.write("c.pdf", (SAMPLES / "contract.pdf").read_bytes())
    pieces = {"files": "*.pdf", "split": {"pages": 1}}
    project.plan(rows(pieces, output_schema=SCHEMA, quoted="/q", canary=0), on_halt="continue")
    lab.on("row", TRUE)
    project.cli("run", code=3)
    assert list(project.states().values()) == ["done", "halted", "halted"]


def test_an_earlier_result_does_not_count(project, lab):
    task = "Check {{ result.q }} <<b>>"
    later = question("b", for_each={"after": "row"}, task=task, output_schema=SCHEMA, quoted="/q")
    project.plan(rows(["a text"]), later)
    lab.on("row", TRUE)
    lab.on("b", TRUE)
    project.cli("run", code=3)
    assert project.fault("b:a text") == ("ungrounded", "not_in_source")


def places(project, unit):
    (row,) = [row for row in haltline.export(workspace=project.root) if row["id"] == unit]
    return [(quote["source"], quote.get("line")) for quote in row["quotes"]]


def grouped(project, lab, quote, **keys):
    project.write("in/a.txt", "The tenant pays the rent.\n" * 4 + "\nThe landlord mends the roof.\n")
    project.write("in/b.txt", "Pets are welcome.\n")
    pieces = rows({"files": "in/*", "split": {"chars": 110}}, task="Read it. <<row>>")
    between = question("sum", for_each={"after": "row"})
    memo = question("memo", for_each={"after": "sum", "by": "path"}, task="{{ item.path }} <<memo>>", **keys)
    project.plan(pieces, between, {**memo, "output_schema": SCHEMA, "canary": 0}, on_halt="continue")
    for tag in ("row", "sum", "memo"):
        lab.on(tag, gives({"q": quote}))


def test_a_group_may_quote_what_its_own_rows_were_sent(project, lab):
    grouped(project, lab, "mends the roof", quoted="/q")
    project.cli("check")
    project.cli("run", code=3)
    assert project.states()["memo:in/a.txt"] == "done"
    assert project.fault("memo:in/b.txt") == ("ungrounded", "not_in_source")
    assert places(project, "memo:in/a.txt") == [("in/a.txt", 6)]


def test_a_group_may_quote_the_items_of_its_rows(project, lab):
    items = [{"id": 1, "team": "a", "text": "Payment is due within 30 days."}, {"id": 2, "team": "a", "text": "No."}]
    memo = question("memo", for_each={"after": "row", "by": "team"}, output_schema=SCHEMA, quoted="/q")
    project.plan(rows(items, key="id"), memo)
    lab.on("row", TRUE)
    lab.on("memo", TRUE)
    project.cli("run")
    assert places(project, "memo:a") == [("item.text of row:1", None)]


def test_quotes_that_are_asked_of_a_done_group_are_looked_for_in_its_rows(project, lab):
    grouped(project, lab, "mends the roof")
    haltline.run()
    sent = len(lab.seen())
    grouped(project, lab, "mends the roof", quoted="/q")
    haltline.resume()
    assert (project.states()["memo:in/a.txt"], len(lab.seen())) == ("done", sent)
    assert project.fault("memo:in/b.txt") == ("ungrounded", "not_in_source")
