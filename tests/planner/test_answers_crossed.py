"""Rules, corrections and sheets meet batches, agents, branches, rework, trials, exports and a kill."""

import csv
import io
import json
import os
import re
import shutil
import signal
from pathlib import Path

import crashing
import pytest
from batching import lab as lab
from confining import AGENT, by_agent, need_a_sandbox, runs
from lab import Says, gives, reply
from project import brief, further, question

import haltline

NUMBER = {"type": "number"}
LINES = {"type": "array", "items": {"type": "object", "properties": {"amount": NUMBER}}}
SCHEMA = {"type": "object", "properties": {"total": NUMBER, "lines": LINES}, "required": ["total"]}
RULE = "result.total <= item.limit"


def invoices(project, *others, wording="Old", **keys):
    project.write("rows.csv", "id,limit,text\n" + "".join(f"{n},10,It is 5 or 7 or 50\n" for n in range(3)))
    keys = {"for_each": "rows.csv", "key": "id", "output_schema": SCHEMA, "canary": 0, "require": [RULE], **keys}
    project.plan(question("t", task=wording + " [{{ item.id }}] <<t>>", **keys), *others, on_halt="continue")


def totals(lab, *by_row, second=None):
    def answer(seen):
        given = second if second and seen.body["model"] == "other" else by_row
        total = given[int(re.search(r"\[(\d+)\]", seen.text)[1])]
        return gives({"total": total, "lines": [{"amount": total}]})

    lab.on("t", answer)


def fill_in(project, edits):
    rows = list(csv.DictReader(io.StringIO(project.read("s.csv").removeprefix("\ufeff"), newline="")))
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(row | edits.get(row["unit"], {}) for row in rows)
    project.write("s.csv", text.getvalue())


def by_sheet(project, edits, code=0):
    project.cli("review", "--output", "s.csv")
    fill_in(project, edits)
    return project.cli("review", "--from", "s.csv", "--yes", code=code)


def standing(**keys):
    units = haltline.status(**keys).units
    return [unit.result["total"] if unit.state == "done" else unit.state for unit in units if unit.id[0] == "t"]


def later(**keys):
    return question("next", task="Book {{ result.total }} <<next>>", for_each={"after": "t"}, canary=0, **keys)


def test_a_batch_is_held_to_the_rules_and_a_sheet_settles_it(project, lab):
    invoices(project, later(batch=True), batch=True, quoted=["/total"], approve="result.total == 7")
    totals(lab, 50, 7, 6)
    lab.on("next", gives({}))
    project.cli("run", code=3)
    assert standing() == ["halted", "held", "halted"]
    assert [project.fault(unit)[1] for unit in ("t:0", "t:2")] == ["rule", "value_not_in_source"]
    by_sheet(project, {"t:0": {"result.total": "9"}, "t:1": {"decision": "accept"}, "t:2": {"result.total": "5"}})
    assert (standing(), len(lab.seen())) == ([9, 7, 5], 3)
    project.cli("resume")
    assert sorted(re.search(r"Book (\d+)", seen.text)[1] for seen in lab.seen("next")) == ["5", "7", "9"]
    assert not lab.live()


def test_a_row_corrected_while_its_next_stage_is_in_a_batch_has_that_done_again(project, lab):
    invoices(project, later(batch=True))
    totals(lab, 5, 5, 5)
    lab.on("next", lambda seen: gives({"booked": int(re.search(r"Book (\d+)", seen.text)[1])}))
    lab.hold()
    project.cli("run", "--detach", code=5)
    project.cli("review", "--sample", "3", "--output", "s.csv")
    fill_in(project, {"t:1": {"result.total": "7"}})
    project.cli("review", "--from", "s.csv", "--yes")
    lab.release()
    assert haltline.run().state == "done"
    assert [haltline.inspect(f"next:{n}").result["booked"] for n in range(3)] == [5, 7, 5]


def test_a_sheet_does_not_touch_a_row_that_has_gone_into_a_batch_since(project, lab):
    invoices(project, batch=True)
    totals(lab, 50, 5, 5)
    project.cli("run", code=3)
    project.cli("review", "--output", "s.csv")
    fill_in(project, {"t:0": {"result.total": "9"}})
    invoices(project, wording="New", batch=True)
    totals(lab, 7, 7, 7)
    lab.hold()
    project.cli("run", "--detach", "--yes", code=5)
    assert "has moved on" in project.cli("review", "--from", "s.csv", "--yes", code=3)
    assert "is in a batch" in project.cli("resolve", "t:1", "--done", "--field", "total=1", code=2)
    lab.release()
    project.cli("resume")
    assert standing() == [7, 7, 7]


def an_agent(project, lab, total, *steps, **keys):
    need_a_sandbox(project.root)
    project.write("agent.py", AGENT)
    project.plan(by_agent("t", output_schema=SCHEMA, require=["result.total <= 10"], **keys))
    lab.on("t", *steps, Says(json.dumps({"summary": "Counted.", "result": {"total": total}})))


def test_an_agents_result_is_held_to_the_rules_and_corrected_in_a_sheet(project, lab):
    an_agent(project, lab, 50, allowed_files=[])
    project.cli("run", code=3)
    assert project.fault("t") == ("verify_failed", "rule")
    assert "the rule" in by_sheet(project, {"t": {"result.total": "11"}}, code=3)
    fill_in(project, {"t": {"result.total": "9"}})
    project.cli("review", "--from", "s.csv", "--yes")
    project.cli("run")
    assert (standing(), len(lab.seen())) == ([9], 1)


def test_an_agent_that_changes_no_files_can_be_audited(project, lab):
    an_agent(project, lab, 5, allowed_files=[], for_each=["a", "b"], task="Count {{ item }} <<t>>")
    project.cli("run")
    project.cli("review", "--sample", "2", "--output", "s.csv")
    first, second = project.states()
    fill_in(project, {first: {"result.total": "9"}, second: {"decision": "accept"}})
    project.cli("review", "--from", "s.csv", "--yes")
    assert [(audit.checked, audit.correct) for audit in haltline.audits()] == [(2, 1)]


def test_a_sheet_does_not_pass_what_such_an_agent_has_changed_all_the_same(project, lab):
    an_agent(project, lab, 5, runs("echo hello > stray.txt"), allowed_files=[])
    project.cli("run", code=3)
    assert "about a change to files" in by_sheet(project, {"t": {"decision": "accept"}}, code=3)


def test_an_agents_change_is_not_lost_to_a_correction(project, lab):
    an_agent(project, lab, 50, runs("echo hello > t.txt"))
    project.cli("run", code=3)
    shown = project.cli("inspect", "t")
    assert "--field" not in shown
    assert "about a change to files" in by_sheet(project, {"t": {"decision": "accept"}}, code=3)
    project.cli("resolve", "t", "--done", "--field", "total=9", code=2)
    assert (standing(), project.read("t.txt")) == (["halted"], None)
    project.cli("resolve", "t", "--accept")
    project.cli("resolve", "t", "--done", "--field", "total=9")
    project.cli("run")
    assert (standing(), project.read("t.txt"), len(lab.seen())) == ([9], "hello\n", 2)


def test_a_sheet_of_a_branch_settles_that_branch(project, lab):
    invoices(project)
    totals(lab, 50, 50, 5)
    Path.home().joinpath(".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.invalid\n")
    for command in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "Begin"]):
        project.git(*command)
    project.cli("run", "--branch", "work", code=3)
    project.cli("run", code=3)
    assert "review --branch work --from s.csv" in project.cli("review", "--output", "s.csv", "--branch", "work")
    fill_in(project, {"t:0": {"result.total": "9"}})
    assert "branch's?" in project.cli("review", "--from", "s.csv", "--yes", code=2)
    project.cli("review", "--from", "s.csv", "--yes", "--branch", "work")
    project.cli("resolve", "t:1", "--done", "--field", "total=8", "--branch", "work")
    assert (standing(branch="work"), standing()) == ([9, 8, 5], ["halted", "halted", 5])
    project.cli("run", "--branch", "work")


def test_a_sheet_accepts_no_other_result_in_a_ledger_that_was_made_anew(project, lab):
    invoices(project, approve=True)
    totals(lab, 5, 5, 5)
    project.cli("run", code=3)
    project.cli("review", "--output", "s.csv")
    fill_in(project, {"t:0": {"decision": "accept"}, "t:1": {"decision": "accept"}})
    shutil.rmtree(project.root / ".haltline")
    totals(lab, 5, 7, 5)
    project.cli("run", code=3)
    assert "t:1 has moved on" in project.cli("review", "--from", "s.csv", "--yes", code=3)
    assert standing() == [5, "held", "held"]


def reviewed(project, lab, *replies):
    author = question("t", output_schema=SCHEMA, require=["result.total <= 10"])
    project.plan(author, brief("review", allowed_files=[], reviews=["t"], rework=2))
    lab.on("t", *replies)

    def judge(seen):
        is_right = re.search(r'total\\": ?7', seen.text)
        return Says(reply(verdict="approve" if is_right else "reject", findings=[] if is_right else ["It is 7."]))

    lab.on("review", judge)


def test_rework_is_held_to_the_rules_and_a_correction_ends_it(project, lab):
    reviewed(project, lab, gives({"total": 5}), gives({"total": 50}))
    project.cli("run", code=3)
    assert standing() == [5]
    project.cli("resolve", "t", "--done", "--field", "total=7")
    project.cli("run")
    assert (standing(), len(lab.seen("t"))) == ([7], 2)


def test_no_round_of_rework_replaces_a_correction_from_a_sheet(project, lab):
    reviewed(project, lab, gives({"total": 50}), gives({"total": 7}))
    project.cli("run", code=3)
    by_sheet(project, {"t": {"result.total": "9"}})
    project.cli("run", code=3)
    assert (standing(), len(lab.seen("t")), project.fault("review")[0]) == ([9], 1, "rejected")
    shown = project.cli("inspect", "review")
    assert "resolve t --done --field NAME=VALUE" in shown and "revise t" not in shown


@pytest.mark.parametrize(("verify", "steps"), [(None, [3]), *further((None, range(100)), ("true", range(100)))])
def test_a_sheet_that_was_killed_is_finished_by_reading_it_again(project, lab, tmp_path_factory, verify, steps):
    invoices(project, verify=verify)
    totals(lab, 50, 50, 50)
    project.cli("run", code=3)
    project.cli("review", "--output", "s.csv")
    fill_in(project, {"t:0": {"result.total": "9"}, "t:1": {"decision": "accept"}, "t:2": {"decision": "skip"}})
    before = shutil.copytree(project.root / ".haltline", tmp_path_factory.mktemp("kept") / "home")
    left = []
    for step in steps:
        shutil.rmtree(project.root / ".haltline")
        shutil.copytree(before, project.root / ".haltline")
        child = crashing.FORKS.Process(target=crashing.run_until, args=(step, project.root, dict(os.environ), "sheet"))
        child.start()
        child.join(60)
        assert child.exitcode in (0, -signal.SIGKILL)
        left.append(standing())
        found = haltline.read_sheet("s.csv")
        assert (found.problems, standing(), len(lab.seen())) == ([], [9, 50, "skipped"], 3), step
        if child.exitcode == 0:
            break
    assert ["halted", "halted", "skipped"] in left  # The verdicts were on record, and not carried out.


@pytest.mark.parametrize("keys", [{"batch": True}, {"cross_check": "lab/other"}])
def test_a_comparison_asks_one_model_at_once_and_counts_a_broken_rule_as_a_halt(project, lab, keys):
    invoices(project, **keys)
    totals(lab, 5, 5, 5, second=(5, 5, 6))
    haltline.run()
    haltline.resolve("t:2", "done", fields={"total": 7, "lines.0.amount": 7})
    invoices(project, wording="New", **keys)
    totals(lab, 5, 50, 7)
    before, batches = len(lab.seen()), len(lab.batches)
    found = haltline.trial("t", compare=True).comparison
    assert (found.same, found.changed, found.halted, found.fixed, found.broken) == (1, 2, 1, 1, 0)
    assert ([seen.body["model"] for seen in lab.seen()[before:]], len(lab.batches)) == (["m"] * 3, batches)
    assert standing() == [5, 5, 7]


def test_each_line_of_a_corrected_row_is_exported(project, lab):
    invoices(project, quoted=["/lines/*/amount"])
    totals(lab, 50, 5, 5)
    haltline.run()
    by_sheet(project, {"t:0": {"result.total": "9", "result.lines": '[{"amount": 2}, {"amount": 7}]'}})
    haltline.resolve("t:1", "done", fields={"lines": "[]"})
    haltline.resolve("t:2", "done", fields={"lines.1.amount": "3"})
    rows = haltline.export(wide=True, each="t.lines", columns=["id", "t.lines.amount", "t.total", "t.via"])
    assert [tuple(row.values())[:3] for row in rows] == [
        ("0", 2, 9),
        ("0", 7, 9),
        ("1", None, 5),
        ("2", 5, 5),
        ("2", 3, 5),
    ]
    assert {row["t.via"] for row in rows} == {"human"}
