"""No request is sent without its subject: slots, escapes, comments, roles, and the item that no slot names."""

import json

import pytest
from lab import gives
from project import question, rows

import haltline
from haltline.briefs import expand, inputs
from haltline.briefs.load import load
from haltline.briefs.source import parse_yaml

ROWS = {"for_each": [{"a": 1}]}


def read(project, keys, **top):
    return load(project.root, project.head(briefs=[question("a", **keys)], **top))


def errors(project, keys, **top):
    return [f"{each.message} {each.hint}" for each in read(project, keys, **top).problems if not each.warning]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"task": "{{ item.text }}"}, "no for_each"),
        ({"verify": "test {{ item }}"}, "no for_each"),
        ({"allowed_files": ["{{ item }}.txt"]}, "no for_each"),
        ({"task": "{{ inputs.topic }}"}, "no inputs"),
        ({"for_each": {"files": "{{ inputs.dir }}/*"}}, "no inputs"),
        ({"task": "{{ result.label }}", **ROWS}, "no earlier stage"),
        ({"task": "{{ itme }}"}, "did you mean {{ item }}"),
        ({"task": "{{ Item.a }}", **ROWS}, "did you mean {{ item.a }}"),
        ({"task": "{{ items.a }}", **ROWS}, "did you mean {{ item.a }}"),
        ({"task": "{{ item['a'] }}", **ROWS}, "{{ item.field }}"),
        ({"task": "{{item|upper}}", **ROWS}, "{{ item.field }}"),
        ({"instructions": "{{ item.a }}", **ROWS}, "move it to the task"),
        ({"examples": [{"task": "{{ item }}", "reply": {"summary": "", "result": {}}}], **ROWS}, "move it"),
    ],
)
def test_a_slot_that_nothing_fills_is_refused(project, keys, words):
    (said,) = errors(project, keys)
    assert words in said and "write \\{{" in said


@pytest.mark.parametrize("slot", ["{{ topic }}", "{{ input.topic }}", "{{ inputs }}", "{{ inputs.topc }}"])
def test_a_slip_in_an_input_is_refused(project, slot):
    assert len(errors(project, {"task": slot}, inputs={"topic": "x"})) == 1


@pytest.mark.parametrize("more", [{}, ROWS])
def test_the_slots_of_other_programs_are_no_mistake(project, more):
    text = (
        "{{ user.name }} ${{ secrets.X }} ${{ inputs.ref }} {{ time }} {{ items|length }} {{.Item}} {{}} {{ results }}"
    )
    assert errors(project, {"task": text, "instructions": text, **more}) == []


@pytest.mark.parametrize("more", [{}, {"for_each": ["x"]}])
def test_an_escaped_slot_is_plain_text_everywhere(project, more):
    text, literal = (
        r"\{{ item }} \{{ inputs.n }} \{{ result }} {{ inputs.n }}",
        "{{ item }} {{ inputs.n }} {{ result }} 7",
    )
    keys = {
        "task": text,
        "verify": f"echo '{text}'",
        "instructions": r"\{{ item }}",
        "allowed_files": [r"\{{ inputs.n }}/"],
    }
    plan = read(project, keys | more, inputs={"n": 7}, commit_message=r"\{{ id }} {{ id }}")
    brief = plan.briefs["a"]
    unit = expand.expand(brief, [("x", None)], brief.place)[0][0] if more else expand.single(brief)
    assert not plan.problems and unit.task.startswith(literal) and unit.allowed == ("{{ inputs.n }}/",)
    assert unit.command == f"echo '{literal[:-1]}'7''" and "\\" not in unit.runnable[0]
    assert brief.keys.instructions == "{{ item }}" and inputs.commit_message(plan, "a", "") == "{{ id }} a"


def test_a_value_keeps_its_backslash_and_two_stand_for_one(project):
    brief = read(project, {"task": r"C:\\{{ item }} \{a\}", "for_each": ["x"]}).briefs["a"]
    (unit,), _ = expand.expand(brief, [(r"\{{ item }}", None)], brief.place)
    assert unit.task == r"C:\\{{ item }} \{a\}"


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [
        ("task: Close ticket #12 but keep it", True),
        ("task: Close ticket  #12", True),
        ("instructions: Post in #general", True),
        ("instructions: #1 rule is brevity", True),
        ("verify: grep -c #include a.c", True),
        ("verify:\n  run: ./check #12", True),
        ("for_each:\n- Fix bug #12", True),
        ("task: Close it # a comment", False),
        ("task: Close it  #comment", False),
        ("task: #comment\n  Close it", False),
        ("task: 'Close #12' #13", False),
        ("task: |\n  Close #12", False),
        ("task: Port it to C# and issue#12", False),
        ("max_tokens: 9 #12", False),
    ],
)
def test_a_text_that_is_cut_is_told_from_a_comment(line, is_refused):
    problems = []
    parse_yaml(line, "plan.yaml", problems)
    assert any(not each.warning for each in problems) == is_refused


@pytest.mark.parametrize(("role", "is_refused"), [("wroker", True), ("Worker", True), ("writer", False), (None, False)])
def test_beside_a_model_only_a_misspelt_role_is_refused(project, role, is_refused):
    assert bool(errors(project, {"role": role, "model": "lab/m"})) == is_refused


def test_a_brief_needs_a_model_or_a_role(project):
    assert 'needs a "model" or a "role"' in errors(project, {"role": None})[0]


def test_a_row_that_no_slot_names_is_shown_and_counts(project, lab):
    project.write("rows.csv", "id,text\n1,lid cracked\n2,late\n")
    project.plan(
        rows("rows.csv", key="id", task="<<row>>", verify="test {{ item.id }}", sandbox=False, role=None, model="lab/m")
    )
    lab.on("row", gives({}))
    assert haltline.run().state == "done" and "lid cracked" in json.dumps(lab.seen()[0].body)
    project.write("rows.csv", "id,text\n1,all is well\n2,late\n")
    assert [unit.stale for unit in haltline.status().units] == [True, False]


def test_a_file_that_no_slot_names_is_shown_with_its_text(project, lab):
    project.write("in/a.txt", "lid cracked")
    project.plan(rows({"files": "in/*"}, task="<<row>>"))
    lab.on("row", gives({}))
    haltline.run()
    assert all(text in json.dumps(lab.seen()[0].body) for text in ("lid cracked", "The item: in/a.txt"))


def test_a_brief_that_names_a_field_is_shown_no_other(project):
    assert read(project, {"task": "t", "context_files": ["{{ item.a }}"], **ROWS}).briefs["a"].keys.task == "t"


def test_showing_an_item_that_release_1_1_did_not_makes_its_work_stale_and_lifts_no_halt(project, lab):
    project.restore("format-2-unnamed-items")
    haltline.resume()
    found = [(unit.state, unit.stale) for unit in haltline.status().units]
    assert (found, lab.seen()) == ([("done", True), ("halted", False)] * 2, [])
