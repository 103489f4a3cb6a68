"""do: the plan that it writes, what it asks, and that nothing is paid for twice."""

import json
import shlex
from importlib.util import find_spec

import pytest
import yaml
from confining import need_a_sandbox
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lab import Raw, Says, reply, writes
from project import KEY, brief, need

import haltline
from haltline.briefs import slots
from haltline.briefs.connections.providers import BUILT_IN
from haltline.briefs.drafts.task import Task, task_plan
from haltline.briefs.load import load
from haltline.briefs.starter import default_model

LAB = ("--model", "lab/m", "--plan", "plan.yaml")
GREET = "Add a greeting. <<a>>"
APPROVES = Says(reply(verdict="approve", findings=[]))
REJECTS = Says(reply(verdict="reject", findings=["Too curt."]))


@pytest.fixture(autouse=True)
def lender(project):
    project.plan(brief("own"))


def do(task=GREET, **keys):
    return haltline.do(task, **{"model": "lab/m", "plan": "plan.yaml", **keys})


def repository(project):
    project.git("init", "-q", "-b", "main")
    project.git("config", "user.name", "Test")
    project.git("config", "user.email", "test@example.invalid")
    project.git("add", ".")
    project.git("commit", "-qm", "Start")


def test_a_model_reads_what_it_needs_and_the_task_is_the_plan_that_ran_last(project, lab):
    project.write("src/big.txt", "not asked for")
    project.write("style.txt", "Be brief.")
    lab.on("a", Says(calls=[("read_file", {"path": "style.txt"})]), writes({"src/a.txt": "hi"}))
    said = project.cli("do", GREET, *LAB, "--verify", "grep -q hi src/a.txt", "--yes")
    assert "Do: add-greeting\n  Up to 20 requests. The budget has $10.00" in said
    assert "must pass: grep -q hi src/a.txt" in said and "no history" not in said
    first, second = lab.seen()
    assert "src/big.txt" in first.text and "Be brief." in second.text and "not asked for" not in second.text
    assert project.states() == {"add-greeting": "done"} and "+hi" in project.cli("diff", "add-greeting")


def test_a_second_task_works_and_neither_is_paid_for_twice(project, lab):
    repository(project)
    lab.on("a", writes({"a.txt": "one"}))
    lab.on("", APPROVES)
    lab.on("b", writes({"a.txt": "two"}))
    other = "Add a greeting. <<b>>"
    assert [do(review=True, commit=True).state, do(other, commit=True).state] == ["done", "done"]
    assert project.git("rev-list", "--count", "HEAD") == "3\n" and project.git("status", "--short") == ""
    for task, review in ((f" {GREET}\n", True), (other, False)):
        assert do(task, review=review, model=None, plan=None, confirm=False).state == "done"
    assert (len(lab.seen()), project.read("a.txt")) == (3, "two")
    assert "--fresh" in project.cli("do", other)

    asked = []
    lab.on("b", writes({"a.txt": "three"}))
    do(other, fresh=True, confirm=lambda proposal: not asked.append(proposal.requests))
    assert (asked, project.read("a.txt")) == ([20], "three")


def test_it_asks_once_for_all_rounds_and_a_price_bounds_them(project, lab):
    prices = {"m": {"input": 1, "output": 5}}
    project.plan(brief("own"), providers={"lab": project.provider(prices=prices)})
    lab.on("a", *(writes({"a.txt": word}) for word in "xyz"))
    lab.on("", REJECTS)
    asked = []
    found = do(files="a.txt", review=True, confirm=lambda proposal: not asked.append(proposal))
    (proposal,) = asked
    assert (proposal.units, proposal.requests, len(lab.seen())) == (["add-greeting", "review"], 6, 6)
    assert 0 < found.usage.cost_usd < proposal.cost_usd and "Too curt." in lab.seen()[2].text
    assert project.fault("review")[0] == "rejected"
    assert (do().state, len(lab.seen())) == ("halted", 6), "leaving --review out must not drop the reviewer"


def test_nothing_is_kept_unless_a_person_agrees(project, lab):
    assert "add --yes" in project.cli("do", GREET, *LAB, code=2)
    assert not (project.root / ".haltline").exists() and not lab.seen()


def test_with_no_key_a_person_hears_that_the_local_model_is_small(project):
    need(find_spec("xllamacpp"), "the extra local")
    assert "too small for most tasks" in project.cli("do", GREET, code=2)


def test_a_halt_stands_and_the_suggested_command_ends_it(project, lab):
    lab.on("a", Raw(504), writes({"a.txt": "hi"}))
    assert do().state == "halted"
    again = project.json("do", GREET, "--yes", code=3)
    assert len(lab.seen()) == 1
    project.cli(*shlex.split(again["next"][-1])[1:])
    assert project.read("a.txt") == "hi"


def test_a_new_verify_judges_the_kept_reply_and_a_persons_keys_stay(project, lab):
    lab.on("a", writes({"a.txt": "hi"}))
    file = do(verify="false").plan
    assert do().state == "halted", "leaving --verify out must not drop it"
    project.write(file, f"concurrency: 2\n{project.read(file)}    timeout: 99\n")
    assert (do(verify="test -f a.txt").state, len(lab.seen())) == ("done", 1)
    plan = yaml.safe_load(project.read(file))
    assert (plan["concurrency"], plan["briefs"][0]["timeout"]) == (2, 99)
    lab.on("", APPROVES)
    assert (do(review=True).counts["done"], len(lab.seen("a")), len(lab.seen())) == (2, 1, 2)


def test_the_lender_sets_the_budget_and_the_task_cannot_rewrite_it(project, lab):
    project.plan(brief("own"), budget={"requests": 3})
    lab.on("a", writes({"plan.yaml": "budget: {requests: 999}"}))
    assert "3 of 3 requests left" in project.cli("do", GREET, *LAB, "--yes", code=3)
    assert project.fault("add-greeting")[0] == "out_of_scope"


def test_a_plan_outside_the_workspace_can_lend(project, lab):
    (project.root / "plan.yaml").rename(project.root.parent / "shared.yaml")
    lab.on("a", writes({"a.txt": "hi"}))
    assert do(plan="../shared.yaml").state == "done"


@pytest.mark.parametrize("path", ["src", "./src/", "{root}/src", "src/*.txt"])
def test_files_can_be_named_as_a_shell_completes_them(project, lab, path):
    project.write("src/old.txt", "old")
    lab.on("a", writes({"src/a.txt": "hi"}))
    lab.on("b", writes({"b.txt": "hi"}))
    assert [do(task, files=[path.format(root=project.root)]).state for task in (GREET, "<<b>>")] == ["done", "halted"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([" "], "say what is to be done"),
        ([GREET, "--verify", ""], "--verify is empty"),
        ([GREET, "--files", ""], "--files is empty"),
        ([GREET, "--files", "../x"], "haltline do"),
        ([f"Use {KEY}"], "hold a credential"),
        ([GREET, "--verify", f"test {KEY}"], "hold a credential"),
        ([GREET, "--commit"], "git"),
        ([GREET, "--agent", "codex"], "speaks only the openai-responses API"),
        ([GREET, "--branch", "b"], "needs a git repository"),
        (["Caf\udce9"], "not UTF-8"),
    ],
)
def test_a_mistake_is_refused_before_the_question(project, lab, words, said):
    printed = project.cli("do", *words, *LAB, "--yes", code=2)
    assert said in printed and "Do:" not in printed and KEY not in printed
    assert not lab.seen() and not (project.root / ".haltline").exists()


def test_a_task_and_its_verify_stay_text(project, lab):
    task = 'Fix #12: "it\'s" {{ item }}, \\{{ inputs.task }} <<a>>\n\n  - key: value\n---\n$(date)'
    lab.on("a", writes({"a.txt": "{{ item }} # {{ inputs.task }}"}))
    assert do(task, verify="grep -qxF '{{ item }} # {{ inputs.task }}' a.txt").state == "done"
    assert json.dumps(task)[1:-1] in json.dumps(lab.seen()[0].body)


PIECES = st.sampled_from([*"a#:'\"\\-{}\n ", "{{", "}}", "item", "inputs.task", "result", "é", "日本", "1e3", "review"])


@settings(max_examples=60, derandomize=True, deadline=None)
@example("null")
@example("1e3")
@example("Review")
@given(st.lists(PIECES, min_size=1, max_size=12).map(lambda pieces: "".join(pieces).strip()).filter(bool))
def test_any_text_makes_a_sound_plan(tmp_path_factory, text):
    task = Task(text, model="anthropic/m", review=True)
    plan = load(tmp_path_factory.getbasetemp(), task.file, text=task_plan(task, {}, None))
    assert plan.problems == [] and list(plan.briefs) == [task.unit, "review"]
    filled = slots.fill_inputs(plan.briefs[task.unit].keys.task, plan.inputs)
    assert [line.rstrip() for line in filled.split("\n")] == [line.rstrip() for line in text.split("\n")]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Add naturalrate(), with tests", "add-naturalrate"),
        ("Please fix the crash in the configuration parser", "fix-crash"),
        ("Don't log e-mails.\nThey are private.", "dont-log-e-mails"),
        ("Add with_tax to price.py", "add-with_tax-to-price-py"),
        ("Füge Tests hinzu", "füge-tests-hinzu"),
        ("?!", "task"),
    ],
)
def test_the_unit_is_named_by_the_first_words(text, name):
    assert Task(text).unit == name


@pytest.mark.parametrize(
    ("keys", "api", "provider"),
    [
        (["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], None, "anthropic"),
        (["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], "openai-responses", "openai"),
        (["OPENROUTER_API_KEY"], "anthropic", "anthropic"),
        ([], None, "local"),
    ],
)
def test_the_default_model_fits_the_agent(keys, api, provider):
    assert default_model(BUILT_IN, dict.fromkeys(keys, "dummy"), api).partition("/")[0] == provider


def test_each_branch_has_its_own_plan_and_a_second_task_builds_on_the_first(project, lab):
    need_a_sandbox(project.root)
    repository(project)
    lab.on("a", writes({"a.txt": "one"}), writes({"a.txt": "two"}))
    lab.on("b", writes({"b.txt": "b"}))
    first = do(branch="one", verify="grep -q one a.txt")
    said = project.cli("do", GREET, *LAB, "--branch", "two", "--yes")
    assert "committed on the branch two" in said and "Nothing will test" in said
    assert f"git show {project.git('rev-parse', 'two')[:12]}" in said
    assert do("Add more. <<b>>", branch="one", verify="test -f a.txt", squash=True).state == "done"
    assert do(branch="one", confirm=False).state == "done" and len(lab.seen()) == 3
    assert [project.git("show", f"{name}:a.txt") for name in ("one", "two")] == ["one", "two"]
    assert project.git("rev-list", "--count", "main..one") == "2\n" and project.git("status", "--short") == ""
    assert "grep -q one" in project.read(first.plan), "advice names this path, so a person must find it there"


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        ("Greet the user\n\nIt is kind.", "Greet the user\n\nIt is kind."),
        (f"I have{' now' * 20} done it.", f"Add a greeting. <<a>>\n\nI have{' now' * 16}\n{'now ' * 4}done it."),
    ],
    ids=["a subject", "chat"],
)
def test_the_commit_and_the_pull_request_tell_of_the_work_and_not_of_the_plan(project, lab, summary, message):
    repository(project)
    lab.on("a", Says(reply({"a.txt": "x"}, summary=summary)), Says(reply({"a.txt": "y"}, summary="Be warmer.")))
    lab.on("", REJECTS, APPROVES)
    do(review=True, commit=True)
    assert project.git("log", "-1", "--format=%B").strip() == f"{message}\n\nIt was then revised: Be warmer."
    text = project.cli("report", "--format", "markdown")
    assert text.startswith("The task is **done**") and ".haltline" not in text and "## Halts" not in text
    assert "Too curt." in text and "`review`" not in text.partition("## Reviews")[0]
