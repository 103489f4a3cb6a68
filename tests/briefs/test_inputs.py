"""A plan's inputs are text, wherever they go, and are remembered."""

import pytest
from lab import Says, gives, writes
from project import KEY, brief, question, rows

import haltline


def sent(lab):
    return [seen.text for seen in lab.log]


def test_neither_an_input_nor_an_item_is_expanded_again(project, lab):
    value = "{{ item }} {{ inputs.x }} $(touch ran) `touch ran` ' a=b"
    task = "[{{ inputs.x }}] [{{ item }}] <<row>>"
    verify = {"run": "printf '%s|%s' \"{{ inputs.x }}\" {{ item }} > ../got", "sandbox": False}
    project.plan(rows(["{{ inputs.x }}"], task=task, verify=verify), inputs={"x": None})
    lab.on("row", gives({}))
    project.cli("run", "--set", f"x={value}")
    assert f"[{value}] [{{{{ inputs.x }}}}]" in sent(lab)[0]
    assert project.read("../got") == value + "|{{ inputs.x }}" and project.read("ran") is None


def test_the_slots_of_other_programs_stay_literal(project, lab):
    lab.on("a", gives({}))
    project.plan(question("a", task="${{ inputs.x }} {{ user }} <<a>>"))
    haltline.run()
    project.plan(question("a", task="${{ inputs.x }} {{ user }} <<a>>"), inputs={"x": 1.5})
    haltline.run()
    assert "${{ inputs.x }} {{ user }}" in sent(lab)[0] and "$1.5 {{ user }}" in sent(lab)[1]


def test_a_changed_input_redoes_only_what_it_changes(project, lab):
    project.plan(question("a", task="{{ inputs.x }} <<a>>"), question("b"), inputs={"x": None, "y": "1"})
    lab.on("a", gives({}))
    lab.on("b", gives({}))
    plan = haltline.load(inputs={"x": "one"})
    haltline.run(plan)
    project.cli("check", "--set", "x=not-kept")
    haltline.run(inputs={"y": 2})
    assert len(lab.log) == 2 and not any(unit.stale for unit in haltline.status().units)
    haltline.run(plan, inputs={"x": "two"})
    assert [seen.tag for seen in lab.log[2:]] == ["a"]


def test_only_an_input_in_the_request_lifts_a_halt(project, lab):
    project.plan(question("a", task="{{ inputs.x }} <<a>>"), inputs={"x": "1", "y": "1"})
    lab.on("a", Says("no"), gives({}))
    project.cli("run", code=3)
    project.cli("resume", "--set", "y=2", code=3)
    assert len(lab.log) == 1
    project.cli("resume", "--set", "x=2")


def test_models_and_the_source_of_items_are_filled(project, lab):
    project.write("in/a.txt", "x")
    roles = {"worker": {"model": "{{ inputs.model }}"}}
    project.plan(rows({"files": "{{ inputs.dir }}/*.txt"}), roles=roles, inputs={"model": None, "dir": "in"})
    lab.on("row", gives({}))
    haltline.run(inputs={"model": "lab/other"})
    assert lab.log[0].body["model"] == "other" and project.states() == {"row:in/a.txt": "done"}


@pytest.mark.parametrize("value", ["", ".", "src/", "src/.", "*", "../x", "/etc/x", ".git/x", "{{ item }}", "a\nb"])
@pytest.mark.parametrize("keys", [{"allowed_files": ["{{ inputs.p }}"]}, {"for_each": "{{ inputs.p }}"}])
def test_a_path_cannot_be_widened_or_left(project, keys, value):
    project.plan(brief("a", **keys), inputs={"p": None})
    with pytest.raises(haltline.PlanError, match="input"):
        haltline.load(inputs={"p": value})


@pytest.mark.parametrize(
    ("keys", "args", "words"),
    [
        ({}, [], "--set issue=VALUE"),
        ({}, ["--set", "isue=x"], 'did you mean "issue"'),
        ({}, ["--set", "issue"], "NAME=VALUE"),
        ({"task": "{{ inputs.isue }}"}, ["--set", "issue=x"], 'no input "isue"'),
        ({"verify": "sh -c 'echo {{ inputs.issue }}'"}, ["--set", "issue=a;b"], "for code"),
        ({"verify": "echo `echo {{ inputs.issue }}`"}, ["--set", "issue=x"], "quoted safely"),
        ({"allowed_files": ["{{ inputs.issue }}"]}, ["--set", f"issue={KEY}"], "credential"),
        ({"rework": 1}, ["--set", "issue=x"], "neither a reviewer nor a check"),
    ],
)
def test_mistakes_are_refused(project, lab, keys, args, words):
    project.plan(brief("a", **keys), inputs={"issue": None})
    assert words in " ".join(project.cli("run", *args, code=2).split()) and not lab.log


def test_rework_on_a_check_needs_an_author(project):
    project.plan({"id": "lint", "verify": "true"}, {"id": "suite", "verify": "true", "needs": ["lint"], "rework": 1})
    assert "nothing that a model wrote" in project.cli("check", code=2)


def test_a_credential_in_an_input_is_not_stored(project, lab):
    project.plan(question("a", task="{{ inputs.x }} <<a>>", verify="true {{ inputs.x }}"), inputs={"x": None})
    lab.on("a", gives({}))
    haltline.run(inputs={"x": f"see {KEY}"})
    assert KEY.encode() not in project.stored() and KEY not in project.cli("report", "--format", "markdown")
    assert [(unit.state, unit.stale) for unit in haltline.status().units] == [("done", False)]


def test_the_commit_message_is_filled_once(project, lab):
    project.plan(brief("a"), inputs={"n": "7"}, commit_message="fix({{ id }}): {{ summary }}\n\nRefs: {{ inputs.n }}")
    project.git("init", "-q")
    project.git("config", "user.name", "Tester")
    project.git("config", "user.email", "tester@example.com")
    lab.on("a", writes({"a.txt": "x"}, summary="{{ id }}\n\nSigned-off-by: x"))
    haltline.run(commit=True)
    assert project.git("log", "--format=%B").strip() == "fix(a): {{ id }}\n\n Signed-off-by: x\n\nRefs: 7"
    project.plan(brief("a"), commit_message="{{ sumary }}")
    assert 'did you mean "summary"' in project.cli("check", code=2)
