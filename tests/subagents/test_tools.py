"""Tools of real MCP servers: each kind of failure, and conversations that go on where they stopped."""

import json
import shutil
import socket
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from lab import Raw, Says, gives
from project import KEY, REPOSITORY, is_alive, question, until

import haltline

SERVER = [sys.executable, str(REPOSITORY / "tests/support/servers/awkward.py")]
FINISH = gives({})


def act(*things, tool="act", **keys):
    return Says(calls=[(tool, {"do": thing}) for thing in things], **keys)


def with_server(project, server=None, **keys):
    """Write the plan. Returns a function that counts the calls that the server has had."""
    project.plan(question("a", **{"tools": ["s/*"], **keys}), mcp_servers={"s": server or {"command": SERVER}})
    return lambda: Counter((project.read("calls.log") or "").split())


def test_the_loop_escalates_with_partial_results_and_goes_on_without_repeating(each_api, lab):
    calls = with_server(each_api)
    first = act("one", "validation", "business", "empty", thinking="Hm.")
    lab.on("a", first, act("validation", "transient", "two"), Raw(504), FINISH)
    haltline.run()
    assert each_api.fault("a") == ("tool_error", "transient")
    assert calls() == {"one": 1, "validation": 1, "business": 1, "empty": 1, "transient": 3, "two": 1}
    assert all(word in each_api.cli("inspect", "a") for word in ("tries", "did two", "resolve a --continue"))
    each_api.write("mended", "")
    haltline.resume(resend=True)
    (unit,) = haltline.resume(resend=True).units
    assert (unit.state, unit.failed_calls, unit.gaps, len(lab.seen())) == ("done", 3, (), 4)
    assert (calls()["transient"], calls().total()) == (4, 9)
    sent = lab.seen()[-1].text
    assert all(words in sent for words in ("signed-1", "did transient", "Words for the customer.", "returned nothing"))
    assert lab.seen()[-1].body == lab.seen()[-2].body


def test_a_conversation_can_move_to_another_api(project, lab):
    project.api = "anthropic"
    providers = {
        "lab": project.provider(),
        "other": project.provider(api="openai-responses", base_url=lab.url("openai")),
    }
    project.write("notes", "the-notes")
    project.plan(question("a", browse=["notes"]), providers=providers)
    lab.on("a", Says(calls=[("read_file", {"path": "notes"})], thinking="Hm."), Says("no"), FINISH)
    haltline.run()
    assert haltline.experiment("a", reason="r", model="other/m").passed
    call, output = lab.seen()[-1].body["input"][-2:]
    assert (call["call_id"], output["output"]) == (output["call_id"], "the-notes")
    assert "signed" not in lab.seen()[-1].text


def test_continue_tells_the_model_what_failed_and_marks_the_gap(project, lab):
    calls = with_server(project)
    lab.on("a", act("permission", "meta", "prefixed", "final", "one"), FINISH)
    haltline.run()
    assert "and 3 more" in haltline.inspect("a").fault.message
    project.cli("resolve", "a", "--continue")
    (unit,) = haltline.status().units
    assert (unit.state, unit.via, len(unit.gaps), set(calls().values())) == ("done", "human", 4, {1})
    assert "a permission failure" in lab.seen()[-1].text and "without s/act" in project.cli("status")


def test_odd_results_are_marked_and_odd_names_are_mapped(project, lab, monkeypatch):
    monkeypatch.setenv("NAMED", "given")
    monkeypatch.setenv("UNNAMED", "withheld")
    calls = with_server(project, {"command": SERVER, "env": ["NAMED"]})
    odd = [("xxxx", ""), ("act", {"wrong": 1}), ("act", "[]"), ("absent", {})]
    lab.on("a", Says(calls=act("huge", "image", "environment", "pid").calls + odd), FINISH)
    assert haltline.run().state == "done"
    huge, image, environment, pid, nothing, *refused = (m["content"] for m in lab.seen()[1].body["messages"][-8:])
    assert 1_000_000 <= len(huge.encode()) < 1_050_000 and "[cut:" in huge
    assert "image/png" in image
    assert nothing == "did nothing"
    assert json.loads(environment)["NAMED"] == "given" and "withheld" not in environment and KEY not in environment
    assert all("validation" in each for each in refused) and calls().total() == 5
    names = [tool["function"]["name"] for tool in lab.seen()[0].body["tools"]]
    assert len(names) == 3 and all(len(name) <= 64 and " " not in name for name in names)
    assert "response_format" not in lab.seen()[0].body and "no tool call" in project.cli("check")
    until(lambda: not is_alive(int(pid)), 10)


@pytest.mark.parametrize(("tool", "do", "tries"), [("act", "hang", 1), ("look", "hang", 3), ("look", "die", 3)])
def test_a_call_with_no_answer_is_repeated_only_if_that_is_safe(project, lab, tool, do, tries):
    calls = with_server(project, {"command": SERVER, "timeout": 1})
    lab.on("a", act(do, "one", tool=tool))
    haltline.run()
    assert (project.fault("a"), calls()) == (("tool_error", "no_answer"), {do: tries, "one": 1})


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["no-such-program"], "No such file"),
        ([sys.executable, "-c", "raise SystemExit('no licence')"], "no licence"),
        (["sleep", "100"], "no answer within 2 s"),
    ],
)
def test_a_server_that_does_not_start_halts_before_any_request(project, lab, command, words):
    with_server(project, {"command": command, "start_timeout": 2})
    assert words in haltline.run().units[0].fault.message and not lab.seen()


def test_only_the_named_tools_are_offered_or_callable(project, lab):
    calls = with_server(project, tools=["s/look"])
    lab.on("a", act("one", tool="s__act"), FINISH)
    haltline.run()
    assert [tool["function"]["name"] for tool in lab.seen()[0].body["tools"]] == ["s__look"]
    assert [call.category for call in project.last("a").tool_calls] == ["validation"]
    assert calls() == {}


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (act("one", usage=(9, 300)), "truncated"),
        (Says(calls=[("act", {"do": "one"}), ("act", '{"do": ')]), "arguments"),
    ],
)
def test_cut_or_malformed_arguments_call_nothing(each_api, lab, step, cause):
    each_api.write("notes", "")
    each_api.plan(question("a", browse=["notes"]))
    lab.on("a", step)
    haltline.run()
    assert (each_api.fault("a"), each_api.last("a").tool_calls, len(lab.seen())) == (("invalid_json", cause), [], 1)


def test_after_a_kill_only_the_unfinished_call_is_made_again(project, lab):
    calls = with_server(project)
    lab.on("a", act("one", "hang"), FINISH)
    run = project.start("run")
    until(lambda: calls()["hang"])
    run.kill()
    run.wait()
    project.write("mended", "")
    haltline.resume()
    assert project.fault("a") == ("interrupted", "call_out")
    assert (haltline.resume(resend=True).state, calls()) == ("done", {"one": 1, "hang": 2})
    *_, asked, first, second = lab.seen()[1].body["messages"]
    assert [first["tool_call_id"], second["tool_call_id"]] == [call["id"] for call in asked["tool_calls"]]


def test_a_spent_budget_pauses_a_conversation_that_then_goes_on(project, lab):
    project.write("notes", "")
    read = Says(calls=[("list_files", {})])
    lab.on("a", read, read, FINISH)
    for most, state in [(1, "pending"), (2, "pending"), (3, "done")]:
        project.plan(question("a", browse=["notes"]), budget={"requests": most})
        assert (haltline.run().units[0].state, len(lab.seen())) == (state, most)
    assert [len(attempt.tool_calls) for attempt in haltline.inspect("a").attempts] == [2]


def with_http_server(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen([*SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])
        project.children.append(server)
        return with_server(project, {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"})


@pytest.mark.parametrize("status", [401, 403])
def test_a_denied_call_is_a_permission_failure_even_if_it_is_safe_to_repeat(project, lab, status):
    calls = with_http_server(project)
    project.write("deny", f"{status} tools/call")
    lab.on("a", act("one", tool="look"), FINISH)
    haltline.run()
    assert (project.fault("a"), calls()) == (("tool_error", "permission"), {"denied": 1})
    assert f"HTTP {status}: Not for you." in haltline.inspect("a").fault.message


def test_a_server_that_denies_access_at_the_start(project, lab):
    with_http_server(project)
    project.write("deny", "401 *")
    haltline.run()
    assert (project.fault("a"), lab.seen()) == (("tool_error", "permission"), [])
    assert "key_env" in haltline.inspect("a").fault.message


def test_streamable_http(project, lab):
    calls = with_http_server(project)
    lab.on("a", act("one", "business"), act("die"))
    haltline.run()
    assert (project.fault("a"), calls()) == (("tool_error", "no_answer"), {"one": 1, "business": 1, "die": 1})
    assert "did one" in lab.seen()[1].text


def test_a_published_server(project, lab):
    project.git("init", "-q")
    project.write("unusual-name.txt", "")
    with_server(project, {"command": [sys.executable, "-m", "mcp_server_git"]}, tools=["s/git_status"])
    lab.on("a", Says(calls=[("git_status", {"repo_path": str(project.root)})]), FINISH)
    assert haltline.run().state == "done" and "unusual-name.txt" in lab.seen()[1].text


def test_browsing_respects_its_paths_links_and_gitignore(project, lab):
    files = {".gitignore": "*.key\nbuild/", "src/sub/.gitignore": "local\n!kept.key", "src/a.py": "one\nNeedle\n"}
    files |= dict.fromkeys(["src/x.key", "src/build/out", "src/sub/local", "outside"], "needle hidden")
    for path, text in {**files, "src/sub/kept.key": ""}.items():
        project.write(path, text)
    (project.root / "src/link").symlink_to("../outside")
    project.plan(question("a", browse=["src"]))
    barred = ["src/x.key", "src/build/out", "src/sub/local", "src/link", "outside", "/etc/hostname", ".haltline/lock"]
    calls = [
        ("list_files", {}),
        ("search_files", {"query": "needle"}),
        ("read_file", {"path": "src/a.py", "first_line": 2}),
    ]
    lab.on("a", Says(calls=calls + [("read_file", {"path": path}) for path in barred]), FINISH)
    haltline.run()
    listed, found, read, *refused = project.last("a").tool_calls
    assert listed.output.split() == ["src/a.py", "src/sub/.gitignore", "src/sub/kept.key"]
    assert (found.output, read.output.split("\n")[0]) == ("src/a.py:2: Needle", "Needle")
    assert [call.category for call in refused] == ["validation"] * len(barred) and "hidden" not in lab.seen()[1].text


def example(project, name):
    shutil.copytree(REPOSITORY / "examples" / name, project.root, dirs_exist_ok=True)
    plan = yaml.safe_load(project.read("plan.yaml"))
    project.write(
        "plan.yaml", yaml.safe_dump({**plan, "providers": {"anthropic": project.provider()}, "concurrency": 1})
    )


def test_the_pickup_example(project, lab):
    example(project, "pickup")
    book = [Says(calls=[("book_pickup", {"street": "s", "postcode": code})]) for code in ("28013", "28 013", "29005")]
    answer = gives({"booked": True, "answer": ""})
    lab.on("", book[0], answer, book[1], book[0], answer, book[2], answer)
    assert haltline.run().state == "done"
    calls = [
        [(c.tries, c.category) for c in project.last(f"pickup:{name}").tool_calls] for name in ("plain", "typo", "far")
    ]
    assert calls == [[(2, None)], [(1, "validation"), (1, None)], [(1, "business")]]


def test_the_stock_example(project, lab):
    example(project, "stock")
    ask = Says(calls=[("stock", {"warehouse": name, "sku": "LAMP-9"}) for name in ("north", "centre", "south")])
    lab.on("", ask, gives({"units": 17, "not_counted": []}))
    haltline.run()
    north, centre, south = project.last("stock").tool_calls
    assert (north.output, "12" in centre.output, south.category, south.tries) == ("[]", True, "no_answer", 2)
    project.write("south-is-up", "")
    assert haltline.resume(resend=True).state == "done" and "S-2" in lab.seen()[1].text
