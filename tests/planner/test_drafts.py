"""draft: what is written, what halts, and that each command that it prints does what it says."""

import json
import shlex

import pytest
import yaml
from confining import need_a_sandbox
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import Raw, Says, gives, writes
from msgspec import structs
from project import KEY, brief, need
from strict import strictly

import haltline
from haltline.briefs.connections import providers
from haltline.briefs.drafts.asking import BRIEF_KEYS
from haltline.briefs.drafts.layout import plan_text
from haltline.briefs.source import parse_yaml, plain
from haltline.subagents.coding import adapters

GOAL = "Greet {{ item }}, it's {{ inputs.model }} time. <<d>>"
DRAFT = ("draft", GOAL, "--model", "lab/m", "--plan", "plan.yaml", "--output", "new.yaml", "--yes")
GREET = {"id": "a", "task": "Say \\{{ item }}.\nBe brief. <<a>>", "allowed_files": ["a.txt"], "verify": "touch ran"}
GOOD = gives({"briefs": [GREET]})
CYCLE = gives({"briefs": [{"id": "a", "task": "x", "needs": ["b"]}, {"id": "b", "task": "x", "needs": ["a"]}]})


@pytest.fixture(autouse=True)
def lender(project):
    project.plan(brief("own"), brief("more", model="lab/other"))


def drafts(*briefs):
    """With every key, as a provider that enforces the schema may give them."""
    empty = {"needs": [], "reviews": [], "task": "", "allowed_files": [], "context_files": [], "verify": ""}
    return gives({"briefs": [empty | each for each in briefs]})


def follow(project, command, code=0):
    words = shlex.split(command)[1:]
    if words[0] != "inspect":
        words.insert(1, "--yes")
    return project.json(*words, code=code)


def test_a_draft_browses_and_its_plan_runs_as_it_is(each_api, lab):
    project = each_api
    declared = {"lab": project.provider(headers={"X-Team": "1.10", "X-Key": {"env": "LAB_KEY"}})}
    project.write("keys.env", f"LAB_KEY={KEY}\n")
    spare = {"spare": project.provider()}
    project.plan(brief("own"), providers=declared | spare, budget={"requests": 9}, env_file="keys.env")
    project.write("notes.txt", "Greetings are short.")
    review = {"id": "r", "task": "Is it kind? <<r>>", "reviews": ["a"], "verify": ""}
    suite = {"id": "suite", "task": "", "needs": ["a"], "allowed_files": [], "verify": "test -f a.txt"}
    reads = Says(calls=[("read_file", {"path": "notes.txt"}), ("read_file", {"path": "keys.env"})])
    lab.on("d", reads, drafts(GREET, review, suite))
    said = project.cli(*DRAFT)
    assert GOAL in lab.seen()[0].text and "Greetings are short." in lab.seen()[1].text
    assert KEY not in lab.seen()[1].text
    assert "new.yaml is valid: 3 units" in said and said.endswith("  haltline run new.yaml\n")
    assert project.read("ran") is None
    project.write(".gitignore", "ran\n")
    assert yaml.safe_load(project.read("new.yaml")) == {
        "env_file": "keys.env",
        "providers": declared,
        "budget": {"requests": 9},
        "roles": {"implementer": {"model": "lab/m"}, "reviewer": {"model": "lab/m"}},
        "briefs": [
            {**GREET, "role": "implementer"},
            {"id": "r", "role": "reviewer", "task": review["task"], "reviews": ["a"]},
            {"id": "suite", "needs": ["a"], "verify": "test -f a.txt"},
        ],
    }
    lab.on("a", writes({"a.txt": "hello\n"}))
    project.cli("run", "new.yaml", "--only", "a")
    assert "Say {{ item }}." in lab.seen("a")[0].text and project.last("a").verify.command == "touch ran"


@pytest.mark.parametrize("api", ["anthropic", "openai-responses"])
def test_a_built_in_provider_enforces_the_schema_in_an_empty_project(project, lab, monkeypatch, api):
    name = api.partition("-")[0]
    built_in = structs.replace(providers.BUILT_IN[name], api=api, base_url=lab.url(api), key_env="LAB_KEY")
    monkeypatch.setitem(providers.BUILT_IN, name, built_in)
    (project.root / "plan.yaml").unlink()
    lab.on("d", strictly(drafts(GREET)))
    found = project.json("draft", GOAL, "--model", f"{name}/m", "--yes")
    assert (found["output"], found["next"], found["verify"]) == ("plan.yaml", ["haltline run"], {"a": "touch ran"})
    assert project.json("check", found["record"])["briefs"][0]["output"] == "native"
    assert project.states() == {"a": "pending"}


@pytest.mark.parametrize(
    ("briefs", "why"),
    [
        ([], "no briefs"),
        ([GREET, GREET], "a second brief"),
        ([{"id": "a"}], 'needs a "task"'),
        ([{**GREET, "id": ""}], "check refuses"),
        ([{**GREET, "needs": ["b"]}], "no brief has that id"),
        ([{**GREET, "allowed_files": ["../a.txt"]}], "../a.txt"),
        ([{**GREET, "context_files": ["gone.txt"]}], "nothing matches"),
        ([{**GREET, "verify": "true\0"}], "NUL"),
        ([{**GREET, "model": "lab/dear"}], "model"),
        ([{**GREET, "verify": f"echo {KEY}"}], "holds a credential"),
    ],
)
def test_a_bad_plan_halts_and_is_not_paid_for_again(project, lab, briefs, why):
    lab.on("d", gives({"briefs": briefs}))
    assert why in project.json(*DRAFT, code=3)["unit"]["fault"]["message"]
    said = project.cli(*DRAFT, "--resend", "--output", "other.yaml", code=3)
    assert "nothing was sent" in said and why in said and KEY not in said
    assert (project.read("new.yaml"), project.read("other.yaml"), len(lab.seen())) == (None, None, 1)


@pytest.mark.parametrize(
    ("failure", "count"),
    [(CYCLE, 4), (Says('{"summ', end="cut"), 4), (Says("Sure!"), 3), (Raw(504), 3), (Raw(401), 3)],
    ids=["cycle", "cut", "prose", "504", "401"],
)
def test_every_next_command_works(project, lab, failure, count):
    for number in range(count):
        lab.on("d", failure)
        halted = project.json("draft", f"{number} {GOAL}", *DRAFT[2:], code=3)
        assert len(halted["next"]) == count
        command = halted["next"][number].replace("GOAL", "'Say hello. <<d>>'")
        lab.on("d", GOOD)
        sent = len(lab.seen())
        found = follow(project, command)
        if command.startswith("haltline inspect"):
            assert (found["fault"], found["next"]) == (halted["unit"]["fault"], halted["next"])
            continue
        if not command.startswith("haltline draft"):
            follow(project, found["next"][0])
        assert len(lab.seen()) == sent + 1, command
        (project.root / "new.yaml").unlink()


def test_new_wording_in_a_later_release_lifts_no_halt(project, lab, monkeypatch):
    lab.on("d", CYCLE)
    project.cli(*DRAFT, code=3)
    monkeypatch.setitem(BRIEF_KEYS, "task", {"type": "string", "description": "New words."})
    project.cli(*DRAFT, code=3)
    assert len(lab.seen()) == 1
    project.cli("draft", "Another goal. <<d>>", *DRAFT[2:], code=3)
    assert "New words." in lab.seen()[1].text


def test_a_person_cannot_accept_a_plan_that_check_refuses(project, lab):
    lab.on("d", CYCLE)
    record = project.json(*DRAFT, code=3)["record"]
    project.cli("experiment", "draft", "--reason", "chance?", "--plan", record, "--yes", code=3)
    project.cli("resolve", "draft", "--accept", "--plan", record, "--yes", code=3)
    project.cli(*DRAFT, code=3)


def test_a_done_draft_is_written_again_for_nothing_while_it_fits(project, lab):
    project.write("notes.txt", "x")
    lab.on("d", gives({"briefs": [{**GREET, "context_files": ["notes.txt"]}]}), GOOD)
    project.cli(*DRAFT)
    first = project.read("new.yaml")
    (project.root / "new.yaml").unlink()
    assert "nothing was sent" in project.cli(*DRAFT[:-1])
    assert (project.read("new.yaml"), len(lab.seen())) == (first, 1)
    (project.root / "new.yaml").unlink()
    (project.root / "notes.txt").unlink()
    for command in project.cli(*DRAFT, code=2).partition("To pay for a new one: ")[2].split(" && "):
        follow(project, command)
    assert "notes.txt" not in project.read("new.yaml")


def test_the_plan_that_ran_last_is_still_the_default(project, lab):
    project.plan(brief("own"))
    (project.root / "plan.yaml").rename(project.root / "mine.yaml")
    lab.on("own", Raw(504), writes({"own.txt": "x\n"}))
    project.cli("run", "mine.yaml", code=3)
    before = project.json("status")
    lab.on("d", GOOD)
    project.cli(*DRAFT, "--plan", "mine.yaml")
    assert project.json("status") == before
    assert haltline.resume(resend=True).plan == "mine.yaml"


def test_a_lender_needs_no_values_for_its_inputs(project, lab):
    project.plan(brief("own", task="{{ inputs.what }}", model="{{ inputs.who }}"), inputs={"what": None, "who": None})
    lab.on("d", CYCLE)
    halted = project.json(*DRAFT, code=3)
    assert project.json("inspect", "--plan", halted["record"])["units"][0]["next"] == halted["next"]


def test_the_budget_binds(project, lab):
    project.plan(brief("own"), budget={"requests": 1})
    lab.on("d", Says(calls=[("list_files", {"path": "."})]), GOOD)
    found = project.json(*DRAFT, code=3)
    assert (found["stopped"], found["output"], len(lab.seen())) == ("budget", None, 1)
    project.plan(brief("own"), budget={"requests": 2})
    assert follow(project, found["next"][0])["usage"]["requests"] == 2


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ([*DRAFT, "--output", "plan.yaml"], "is there already"),
        ([*DRAFT, "--output", "no/new.yaml"], "its folder is missing"),
        ([*DRAFT, "--plan", "gone.yaml"], "there is no gone.yaml"),
        ([*DRAFT, "--model", "lob/m"], "unknown provider"),
        (["draft", " ", *DRAFT[2:]], "say what the plan is for"),
        (["draft", "caf\udce9", *DRAFT[2:]], "not UTF-8"),
        (["draft", f"Use {KEY}", *DRAFT[2:]], "hold a credential"),
        (DRAFT[:-1], "add --yes"),
    ],
)
def test_refusals_send_nothing(project, lab, words, why):
    assert why in project.cli(*words, code=2)
    assert (lab.seen(), project.read("new.yaml")) == ([], None)
    assert KEY.encode() not in project.stored()


def test_a_credential_that_was_typed_into_a_header_is_not_copied(project, lab):
    project.plan(brief("own"), providers={"lab": project.provider(headers={"X-Api-Key": "dummy-typed-in-1234"})})
    assert "give it as {env: NAME}" in project.cli(*DRAFT, code=2)
    assert (lab.seen(), project.stored()) == ([], b"")


def test_a_file_that_appears_meanwhile_is_kept(project, lab):
    def answer(_):
        project.write("new.yaml", "mine")
        return GOOD

    lab.on("d", answer)
    assert "another --output costs nothing" in project.cli(*DRAFT, code=2)
    project.cli(*DRAFT, "--output", "other.yaml")
    assert (project.read("new.yaml"), len(lab.seen())) == ("mine", 1)


def test_commands_are_shown_whole_and_inert(project, lab):
    long = "test -f " + "a" * 5000
    lab.on("d", gives({"briefs": [{**GREET, "verify": f"{long}\n\x1b[2K\r[bold]true"}]}))
    said = project.cli(*DRAFT)
    assert f"    | {long}\n    | \\x1b[2K\\x0d[bold]true\n" in said and "\x1b" not in said


PIECES = [*"\n\n  \t\r'\"#:-|>\\,[]{}?&*!%@~\x85\u2028\ufeff\u202e\xa0\0é😀", "{{ item }}", "---", "...", "word " * 20]
PIECES += ["word", "null", "true", "no", "1e3", "1.10", "-.5", "<<", "=", ": ", " #"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text()


@settings(max_examples=200)
@given(TEXTS, st.lists(st.fixed_dictionaries({"task": TEXTS, "needs": st.lists(TEXTS), "verify": TEXTS}), min_size=1))
def test_any_text_reads_back_exactly(text, briefs):
    plan = {"providers": {"lab": {"headers": {"X": text}}}, "briefs": briefs}
    written, problems = plan_text(text, plan), []
    assert plain(parse_yaml(written, "plan.yaml", problems)) == plan == yaml.safe_load(written)
    assert problems == []
    assert written.replace("\n", "").isprintable()


@pytest.mark.parametrize("each_api", ["anthropic"], indirect=True)
def test_a_draft_for_an_agent_gives_it_the_work_and_leaves_the_review_to_the_model(each_api, lab):
    project = each_api
    need_a_sandbox(project.root)
    need(adapters.program("claude"), "the extra claude")
    project.plan(brief("own"))
    lab.on("d", Raw(504), drafts(GREET, {"id": "r", "task": "Is it kind?", "reviews": ["a"]}))
    assert "speaks only" in project.cli(*DRAFT, "--agent", "codex", code=2) and not lab.seen()
    follow(project, project.json(*DRAFT, "--agent", "claude", code=3)["next"][0])
    assert "goes to a coding agent" in json.dumps(lab.seen()[0].body)
    roles = yaml.safe_load(project.read("new.yaml"))["roles"]
    assert roles == {"implementer": {"model": "lab/m", "agent": "claude"}, "reviewer": {"model": "lab/m"}}
