"""Earlier turns go back in a form that the model takes, whatever has changed since they were made."""

import json

import pytest
from lab import APIS, Raw, Says, reply, writes
from msgspec import structs
from project import brief
from strict import strictly
from test_dialects import TOOLS, ask, round_of, sent

import haltline
from haltline.protocol.messages import Prompt, Round, ToolResult

LOOKS = Says(thinking="I should look first.", calls=[("read_file", {"path": "src/notes.txt"})])
HELLO = writes({"a.txt": "hello\n"})
SEEN = {0: ToolResult(True, "seen")}


@pytest.fixture(params=["anthropic", "openrouter"])
def browse(request, project, lab):
    """It writes a plan for a model that binds its thinking, and has the strict provider play the steps."""
    dialect = request.param
    project.api = "anthropic" if dialect == "anthropic" else "openai"
    model = "lab/claude-sonnet-5-5" if dialect == "anthropic" else "lab/anthropic/claude-sonnet-5.5"
    for path, text in {"src/notes.txt": "Say hello.\n", "a.txt": "old\n", "guide.md": "Be brief.\n"}.items():
        project.write(path, text)

    def plan(*steps, others=()):
        author = brief("a", model=model, browse=["src/"], context_files=["guide.md"])
        project.plan(author, *others, providers={"lab": project.provider(dialect=dialect)})
        lab.on("a", *(strictly(step, dialect) for step in steps))

    return plan


def thoughts_sent(lab):
    assert not any(seen.refused for seen in lab.seen())
    return [seen.text.count(LOOKS.thinking) for seen in lab.seen("a")]


@pytest.mark.parametrize(("edit", "thoughts"), [(None, [0, 1, 2, 2, 3]), ("guide.md", [0, 1, 2, 0, 1])])
def test_thinking_outlasts_a_halt_unless_a_shown_file_is_edited(project, lab, browse, edit, thoughts):
    browse(LOOKS, LOOKS, Raw(504), LOOKS, HELLO)
    haltline.run()
    if edit:
        project.write(edit, "Be very brief.\n")
    project.cli("resume", "--resend")
    assert thoughts_sent(lab) == thoughts
    assert lab.seen()[-1].text.count("Say hello.") == 3  # no call is lost


def test_rework_leaves_out_the_thinking_that_saw_the_old_file(project, lab, browse):
    reviewer = brief("r", allowed_files=[], reviews=["a"], rework=1)
    browse(LOOKS, HELLO, LOOKS, writes({"a.txt": "hello there\n"}), others=[reviewer])
    lab.on("r", Says(reply(findings=["Too curt."], verdict="reject")), Says(reply(findings=[], verdict="approve")))
    haltline.run()
    assert thoughts_sent(lab) == [0, 1, 0, 1] and project.read("a.txt") == "hello there\n"


def test_a_higher_limit_keeps_the_thinking_and_a_revision_of_done_work_does_not(project, lab, browse):
    browse(LOOKS, Says("Sure!"), HELLO, LOOKS, writes({"a.txt": "hello there\n"}))
    haltline.run()
    project.cli("experiment", "a", "--max-tokens", "900", "--reason", "more room", "--yes")
    project.cli("revise", "a", "--note", "Look again.", "--yes")
    assert thoughts_sent(lab) == [0, 1, 1, 0, 1]  # a.txt has changed by the time of the revision


@pytest.mark.parametrize("api", APIS)
def test_a_signature_goes_back_only_behind_the_same_prompt_tools_and_results(lab, api):
    looks = Says(thinking="Hm.", calls=[("look", {})])
    first = Round(ask(lab, looks, api, tools=TOOLS).turn, SEEN)
    second = Round(ask(lab, looks, api, tools=TOOLS, rounds=[first]).turn, SEEN)

    def signatures(**changed):
        return json.dumps(sent(lab, api=api, **{"tools": TOOLS, "rounds": [first, second]} | changed)).count("signed-1")

    assert signatures() == signatures(max_tokens=50) == 2
    assert signatures(rounds=[first, second, Round(note="Go on.")]) == 2
    assert signatures(rounds=[Round(first.turn, {0: ToolResult(True, "other")}), second]) == 1
    assert signatures(rounds=[first, Round(note="Go on."), second]) == 1
    assert signatures(prompt=Prompt("other", [], "", "u")) == signatures(prompt=Prompt("s", [], "", "other")) == 0
    assert signatures(tools=[structs.replace(TOOLS[0], description="other")]) == signatures(model="other") == 0
    stored_by_release_1 = Round(structs.replace(first.turn, prefix=""), SEEN)
    assert signatures(rounds=[stored_by_release_1]) == 0


@pytest.mark.parametrize(
    ("dialect", "model"),
    [("gemini", "gemini-3.5-flash"), ("openrouter", "google/gemini-3.5-flash"), ("deepseek", "deepseek-v4-pro")],
)
def test_another_models_calls_come_with_what_stands_for_thinking(lab, dialect, model):
    keys = {"model": model, "tools": TOOLS, "rounds": [round_of("c1"), round_of("c2")]}
    step = strictly(Says(reply()), dialect)
    assert ask(lab, step, dialect=dialect, **keys).fault is None
    assert ask(lab, step, dialect="vllm", **keys).status == 400  # as it is with nothing added


def test_reasoning_that_is_not_signed_goes_back_behind_a_changed_prompt_too(lab):
    message = {"reasoning_content": "Hm.", "tool_calls": [{"id": "c1", "function": {"name": "look"}}]}
    answer = Raw(200, {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    rounds = [Round(ask(lab, answer, tools=TOOLS, dialect="deepseek").turn, SEEN)]
    body = sent(lab, tools=TOOLS, dialect="deepseek", rounds=rounds, prompt=Prompt("other", [], "", "u"))
    assert body["messages"][-2]["reasoning_content"] == "Hm."
