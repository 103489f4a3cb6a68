"""`require`, `approve` with a rule, and `quoted` with values, from the brief to the halt and past it."""

import pytest
from lab import Says, gives, reply
from project import KEY, question

import haltline

NUMBER = {"type": ["number", "null"]}
SCHEMA = {"type": "object", "properties": {"total": NUMBER, "net": NUMBER, "note": {"type": "string"}}}
ADDS_UP = "result.total == result.net * 1.1"
RIGHT, WRONG = gives({"total": 3.3, "net": 3}), gives({"total": 3.4, "net": 3})


def plan(project, **keys):
    project.plan(question("a", **{"output_schema": SCHEMA, **keys}))


def halt(project, lab, *replies, **keys):
    plan(project, **{"require": [ADDS_UP], **keys})
    lab.on("a", WRONG, *replies)
    project.cli("run", code=3)
    assert project.fault("a") == ("verify_failed", "rule")


def said(project, *command, **keys):
    return " ".join(project.cli(*command, **keys).split())


def test_inspect_shows_each_broken_rule_with_its_values(project, lab):
    halt(project, lab, require=[ADDS_UP, "result.net > 0", "result.note | length > 0"])
    shown = said(project, "inspect", "a")
    assert f"{ADDS_UP} is false: 3.4 == 3.3, where result.total is 3.4, result.net is 3" in shown
    assert '1 other rule failed too: result.note | length > 0 cannot be worked out: "note" is missing' in shown
    assert "mend require (which costs no request)" in shown and "though it fails the rule" in shown
    project.cli("resume", code=3)
    assert len(lab.seen()) == 1


@pytest.mark.parametrize("rules", [[], ["(result.total - result.net * 1.1) | abs <= 0.1"]])
def test_a_mended_rule_judges_the_kept_reply(project, lab, rules):
    halt(project, lab)
    plan(project, require=rules)
    project.cli("resume")
    assert (project.states(), len(lab.seen())) == ({"a": "done"}, 1)


@pytest.mark.parametrize("verify", [None, "true"])
def test_done_work_is_judged_by_a_new_rule_with_no_request(project, lab, verify):
    lab.on("a", WRONG)
    for rules, code in [([], 0), (["result.net > 0"], 0), ([ADDS_UP], 3), (["result.net > 5"], 3), ([], 0)]:
        plan(project, require=rules, verify=verify)
        project.cli("run", code=code)
    assert (project.states(), len(lab.seen())) == ({"a": "done"}, 1)


def test_revise_tells_the_model_and_the_rule_still_binds(project, lab):
    halt(project, lab, gives({"total": 3.5, "net": 3}), RIGHT)
    project.cli("revise", "a", "--yes", code=3)
    project.cli("revise", "a", "--yes")
    assert "3.4 == 3.3" in lab.seen()[1].text and project.states() == {"a": "done"}


def test_accept_overrules_the_rule_and_not_verify(project, lab):
    halt(project, lab, verify="test -e ready")
    project.cli("resolve", "a", "--accept", code=3)
    assert project.fault("a") == ("verify_failed", "exit_code")
    project.write("ready", "")
    project.cli("resolve", "a", "--accept")
    project.cli("run")
    assert (project.states(), len(lab.seen())) == ({"a": "done"}, 1)


def test_accept_overrules_only_what_the_person_was_told_of(project, lab):
    project.write("bill.txt", "Net 3, total 3.30")
    plan(project, require=[ADDS_UP], quoted=["/total"], context_files=["bill.txt"])
    lab.on("a", WRONG)
    project.cli("run", code=3)
    project.cli("resolve", "a", "--accept", code=3)
    assert project.fault("a") == ("verify_failed", "rule")
    project.cli("resolve", "a", "--accept")


def test_no_file_is_written_for_a_result_that_breaks_a_rule(project, lab):
    plan(project, require=[ADDS_UP], allowed_files=["new.txt"])
    lab.on("a", Says(reply(result={"total": 1, "net": 3}, files=[{"path": "new.txt", "content": "x\n"}])))
    project.cli("run", code=3)
    assert project.fault("a") == ("verify_failed", "rule") and not (project.root / "new.txt").exists()


def test_a_keyed_row_is_judged_again_when_a_field_that_was_not_sent_changes(project, lab):
    keys = {"task": "<<a>> Row {{ item.id }}.", "key": "id", "require": "result.total == item.booked"}
    plan(project, for_each="rows.csv", **keys)
    lab.on("a", RIGHT)
    for booked, code in [("3.30", 0), ("4", 3), ("3.3", 0)]:
        project.write("rows.csv", f"id,booked\n1,{booked}\n")
        project.cli("run", code=code)
    assert len(lab.seen()) == 1


@pytest.mark.parametrize(
    ("total", "reason"),
    [(5, None), (5.01, "result.total > 5 is true: result.total is 5.01"), (None, "cannot be worked out: null is not")],
)
def test_approve_holds_unless_its_rule_is_false(project, lab, total, reason):
    plan(project, approve="result.total > 5")
    lab.on("a", gives({"total": total}))
    project.cli("run", code=3 if reason else 0)
    if reason:
        assert project.states() == {"a": "held"} and reason in said(project, "inspect", "a")
        project.cli("resolve", "a", "--accept")
    assert project.states() == {"a": "done"}


def test_a_held_reply_is_judged_by_the_new_rule_of_approve(project, lab):
    lab.on("a", RIGHT)
    for rule, code in [("result.total > 1", 3), ("result.net > 1", 3), ("result.net > 9", 0)]:
        plan(project, approve=rule)
        project.cli("run", code=code)
        assert not code or rule in said(project, "inspect", "a")
    assert len(lab.seen()) == 1


@pytest.mark.parametrize("key", ["require", "approve"])
def test_a_credential_among_the_values_is_not_shown(project, lab, key):
    plan(project, **{key: 'result.note == ""' if key == "require" else 'result.note != ""'})
    lab.on("a", gives({"note": f"it is {KEY}"}))
    assert KEY not in project.cli("run", code=3) + project.cli("inspect", "a", "--json")


def test_a_number_and_a_date_are_placed_as_the_source_spells_them(project, lab):
    day = {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}
    schema = {"type": "object", "properties": {"total": NUMBER, "day": day}}
    project.write("bill.txt", "Rechnung vom 7. Mai 2024\nGesamt: € 4.904,94\n")
    plan(project, output_schema=schema, quoted=["/total", "/day"], context_files=["bill.txt"])
    lab.on("a", gives({"total": 4.9, "day": "2024-05-07"}), gives({"total": 4904.94, "day": "2024-05-07"}))
    project.cli("run", code=3)
    assert project.fault("a") == ("ungrounded", "value_not_in_source")
    assert project.last("a").nearest.text == "4.904,94" and "word for word" not in lab.seen()[0].text
    project.cli("revise", "a", "--yes")
    found = [(each["pointer"], each["text"], each["line"]) for each in haltline.export()[0]["quotes"]]
    assert found == [("/total", "4.904,94", 2), ("/day", "7. Mai 2024", 1)]


def advice(unit="a"):
    return [each.command.removeprefix("haltline ") for each in haltline.api.suggestions(unit, None)]


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"require": ["result.total > 0", "result.net > 3"]}, "/net"),
        ({"quoted": ["/total", "/net"], "context_files": "bill.txt"}, "/net"),
        ({"approve": True}, "NAME"),
    ],
)
def test_a_wrong_or_held_value_is_advised_to_be_corrected(project, lab, keys, name):
    project.write("bill.txt", "It is 3.40 in all.")
    plan(project, **keys)
    lab.on("a", WRONG)
    project.cli("run", code=3)
    (command,) = (each for each in advice() if "--field" in each)
    assert command == f"resolve a --done --field {name}=VALUE" and "diff a" not in advice()
    project.cli(*command.replace("NAME", "net").replace("VALUE", "4").split())
    assert haltline.inspect("a").result == {"total": 3.4, "net": 4}


def test_a_held_change_is_advised_to_be_seen_and_not_corrected(project, lab):
    plan(project, approve=True, allowed_files=["a.txt"])
    lab.on("a", Says(reply({"a.txt": "new"}, result={})))
    project.cli("run", code=3)
    assert advice()[0] == "diff a" and not any("--field" in each for each in advice())


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("result.total < item.limt", 'reads item.limt, which no item of "a" has'),
        ("result.total < item.limit", None),
        ("item.buyer.nme", "reads item.buyer.nme"),
        ("item.late is none", None),
        ('result.total == item.lines | sum(attribute="amont")', "reads item.lines[*].amont"),
        ('result.total == item.lines | sum(attribute="amount")', None),
    ],
)
@pytest.mark.parametrize("key", ["require", "approve"])
def test_check_warns_of_a_field_that_no_item_has(project, key, rule, warning):
    items = [{"limit": 1, "buyer": {"name": "x"}, "lines": []}, {"late": None, "lines": [{"amount": 1}]}]
    plan(project, for_each=items, task="Read {{ item }}", **{key: [rule] if key == "require" else rule})
    found = [each["message"] for each in project.json("check")["warnings"]]
    assert [warning in each for each in found] == ([True] if warning else [])


def test_a_rule_reads_the_fields_of_a_file_as_a_task_does(project, lab):
    project.write("in/x.txt", "x")
    rules = ["result.note == item.stem", 'item == "in/x.txt"', 'item.startswith("in/")']
    plan(project, for_each={"files": "in/*"}, require=rules)
    lab.on("a", gives({"note": "x"}))
    assert not project.json("check")["warnings"] and haltline.run().state == "done"
