"""Every fault's advice, for a lone unit and for a few among many: each command is accepted, and the first one works."""

import ast
import re
import shlex
import shutil
import sys
from collections import Counter
from dataclasses import dataclass, field

import pytest
from confining import need_copies
from lab import Raw, Says, gives, reply, sse
from project import OBJECT, REPOSITORY, until
from typer.testing import CliRunner

import haltline
from haltline.cli import app
from haltline.planner.rules.advising.cures import WAYS
from haltline.planner.rules.advising.diagnosis import EXPLANATIONS, by_fault
from haltline.protocol.faults import STOP_RULE, fault, lifted_by
from haltline.subagents.providers import failures

BIG, REWORDED = {"model": "lab/big"}, {"task": "With care, row [{{ item }}] <<row>>"}
FILE = {"allowed_files": ["{{ item }}.txt"]}
SERVER = {"command": [sys.executable, str(REPOSITORY / "tests/support/servers/awkward.py")]}
AGENT = """
import json, os, sys, urllib.request
body = {"model": "any", "messages": [{"role": "user", "content": open(os.environ["HALTLINE_PROMPT"]).read()}]}
headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["HALTLINE_API_KEY"]}
url = os.environ["HALTLINE_BASE_URL"] + "/chat/completions"
said = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body | {"stream": True}).encode(), headers)).read()
sys.exit(7) if b"@" in said else print(json.dumps({"summary": "Did it.", "result": {}}))
"""


@dataclass
class Case:
    bad: object  # what the provider answers, until the real cause is dealt with
    cause: str  # the real one: "model", "limit", or "once" for a fault that the next request does not meet
    first: str  # part of the first command for a few among many
    edit: dict = field(default_factory=dict)  # what a person changes, if the first suggestion asks for an edit
    keys: dict = field(default_factory=dict)
    repair: dict = field(default_factory=dict)  # files that a person writes, where the cause is outside the plan


def of_the_model(bad, **keys):
    return Case(bad, "model", "--model lab/big", BIG, keys)


def writing(content, path="{row}.txt", **entry):
    return lambda row: Says(reply([{"path": path.format(row=row), **(entry or {"content": content})}], result={}))


CASES = {
    "invalid_json/truncated": Case(Says("{", end="cut", usage=(9, 300)), "limit", "--max-tokens", {"max_tokens": 2000}),
    "invalid_json/prose": of_the_model(Says("Sure!")),
    "invalid_json/fenced": Case(
        Says(f"```\n{reply(result={})}\n```"), "model", "--model lab/big", {"unwrap": ["fence"]}
    ),
    "invalid_schema/type": of_the_model(gives([])),
    "refused/content_filter": of_the_model(Says("", end="filtered")),
    "blocked/model": Case(Says(reply(blocked="Unclear.")), "once", "--model lab/big"),
    "out_of_scope/not_allowed": Case(writing("good", "other.txt"), "once", "revise row", keys=FILE),
    "bad_edit/old_missing": Case(writing("", old="absent", new="good"), "once", "revise row", keys=FILE),
    "no_work/no_change": Case(Says(reply([], result={})), "once", "revise row", keys=FILE),
    "verify_failed/exit_code": Case(
        writing("bad"), "once", "revise row", keys={**FILE, "verify": "grep -q good {{ item }}.txt"}
    ),
    "verify_failed/rule": Case(gives({"bad": 1}), "once", "revise row", keys={"require": "result.bad is none"}),
    "verify_failed/stray": Case(
        writing("bad"),
        "once",
        "resume",
        {"verify": "true"},
        {**FILE, "isolate": False, "verify": "grep -q good {{ item }}.txt || touch {{ item }}.left"},
    ),
    "verify_failed/timeout": Case(
        writing("slow"),
        "once",
        "--accept",
        keys={**FILE, "verify": {"run": "test -e idle || grep -q good {{ item }}.txt || sleep 60", "timeout": 2}},
        repair={"idle": ""},
    ),
    "low_confidence/error_marker": Case(
        Says(reply(summary="Error: no", result={})), "once", "--model lab/big", REWORDED
    ),
    "ungrounded/not_in_source": Case(
        gives({"quote": "made up"}), "once", "revise row", keys={"quoted": "/quote", "context_files": "{{ item }}.txt"}
    ),
    "disputed/differs": Case(gives({"quote": "another"}), "model", "--accept", keys={"cross_check": "lab/big"}),
    "rejected/review": Case(
        Says(reply(verdict="reject", findings=["Wrong."], result={})),
        "once",
        "revise author",
        keys={"reviews": "author"},
    ),
    "turn_limit/max_turns": Case(
        Says(calls=[("act", {"do": "one"})]), "once", "resume", {"max_turns": 5}, {"tools": "s/*", "max_turns": 1}
    ),
    "bad_input/not_text": Case(
        None, "once", "resume", keys={"context_files": "{{ item }}.txt"}, repair={"r4.txt": "a", "r5.txt": "b"}
    ),
    "gateway_error/http_504": Case(Raw(504), "once", "resume --resend"),
    "interrupted/request_out": Case(Says(after=30), "once", "resume --resend"),
    "internal_error/http_501": Case(Raw(501), "once", "resume --resend"),
    "tool_error/permission": Case(
        Says(calls=[("act", {"do": "permission"})]), "once", "--resend", keys={"tools": "s/*"}, repair={"mended": ""}
    ),
    "agent_failed/exit_code": Case(
        Says("@"), "once", "resume --resend", keys={"agent": {"command": [sys.executable, "-S", "agent.py"]}}
    ),
    "transport_error/overloaded": Case(Raw(529), "once", "resume"),
    "transport_error/deadline": Case(
        Raw(
            200,
            [sse({"choices": [{"delta": {"content": " "}}]})] * 100,
            {"content-type": "text/event-stream"},
            drip=0.2,
        ),
        "once",
        "--model lab/big",
        keys={"timeout": 3},
    ),
    "provider_error/key": Case(Raw(401), "once", "resume"),
    "provider_error/bad_request": Case(Raw(400), "once", "--model lab/big"),
    "provider_error/too_large": of_the_model(Raw(413)),
}
# These are not provoked here. Each is lifted and cured as the case that it stands under.
ALIKE = {
    "invalid_json/prose": "arguments duplicate_key empty provider_reported syntax too_large tool_call unfinished",
    "invalid_json/fenced": "thinking",
    "invalid_schema/type": "bad_plan no_class provider_reported validator",
    "refused/content_filter": "refusal",
    "out_of_scope/not_allowed": "ignored link path",
    "turn_limit/max_turns": "looping",
    "bad_edit/old_missing": "changed_after_crash changed_meanwhile no_such_file not_shown old_ambiguous same_file "
    "masked too_large unreadable unwritable",
    "no_work/no_change": "undone_by_verify",
    "low_confidence/error_marker": "empty_summary input_dropped placeholder refusal zero_output",
    "ungrounded/not_in_source": "no_quote value_not_in_source",
    "bad_input/not_text": "before_documents broken credential encrypted git items link missing missing_extra no_field "
    "no_images no_pages no_piece no_text not_a_file nothing_to_quote split too_large unreadable",
    "gateway_error/http_504": "credential error_object finish_reason not_a_reply",
    "internal_error/http_501": "exception",
    "interrupted/request_out": "call_out worker_lost",
    "tool_error/permission": "server_start transient unknown_tool",
    "agent_failed/exit_code": "asked_again crashed hung no_request not_started unaccountable",
    "transport_error/overloaded": "connection rate_limit server_error stream_cut this_machine timeout unavailable "
    "unreachable",
    "provider_error/key": "local_model no_worker not_found permission quota redirect worker",
}


def alike():
    for name, causes in ALIKE.items():
        for cause in causes.split():
            yield name, f"{name.partition('/')[0]}/{cause}"


def causes_in_the_source():
    found = {f"transport_error/{cause}" for cause in (*failures._TRANSPORT.values(), *failures._IN_STREAM.values())}
    found |= {f"provider_error/{cause}" for cause in failures._PROVIDER.values()}
    found |= {"/".join(pair) for pair in failures._CODES.values()}
    for file in (REPOSITORY / "haltline").rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_text("utf-8"))):
            if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
                continue
            first, second, *_ = [getattr(each, "value", None) for each in call.args] + [None, None]
            if call.func.id in ("fault", "Faulted") and isinstance(first, str) and isinstance(second, str):
                found.add(f"{first}/{second}")
            elif call.func.id == "Sign" and isinstance(first, str):
                found.add(f"low_confidence/{first}")
            elif call.func.id == "Unreadable" and "documents" in file.parts and isinstance(first, str):
                found.add(f"bad_input/{first}")
    return found


def test_every_kind_and_known_cause_has_a_row():
    listed = {*CASES, *(name for _, name in alike())}
    assert causes_in_the_source() - listed == set()
    assert {name.partition("/")[0] for name in listed} == set(STOP_RULE)
    assert set(STOP_RULE) <= WAYS.keys() & EXPLANATIONS.keys()
    for names in alike():
        one, other = (fault(*name.split("/"), "") for name in names)
        assert (by_fault(WAYS, one), lifted_by(one)) == (by_fault(WAYS, other), lifted_by(other)), names


def write_plan(project, name, items, edit=None):
    keys = {"id": "row", "role": "worker", "task": "Row [{{ item }}] <<row>>", "output_schema": OBJECT}
    keys |= CASES[name].keys | (edit or {})
    if len(items) > 1:
        keys["for_each"] = items
    else:
        keys = ast.literal_eval(repr(keys).replace("{{ item }}", items[0]))
    briefs = [keys]
    if "reviews" in keys:
        briefs.insert(0, {"id": "author", "role": "worker", "task": "<<author>>", "allowed_files": ["work.txt"]})
    roles = {**project.head()["roles"], "careful": BIG}
    more = {"mcp_servers": {"s": SERVER}} if "tools" in keys else {}
    project.plan(*briefs, roles=roles, on_halt="continue", retry={"attempts": 1}, **more)


def provider_for(case, asked):
    def answer(seen):
        row = re.search(r"[Rr]ow \[(r\d)\]", seen.text)[1]
        asked[row] += 1
        is_cured = {
            "model": seen.body["model"] == "big",
            "limit": seen.body["max_tokens"] >= 2000,
            "once": asked[row] > 1,
        }[case.cause]
        if row in ("r4", "r5") and case.bad and not is_cured:
            return case.bad(row) if callable(case.bad) else case.bad
        if "reviews" in case.keys:
            return Says(reply(verdict="approve", findings=[], result={}))
        files = {f"{row}.txt": "good"} if "allowed_files" in case.keys else None
        return Says(reply(files, result={"quote": "as it was"}))

    return answer


def follow(command):
    """A command that is refused exits with 2."""
    words = shlex.split(command.replace("/bad=VALUE", "/bad=null"))[1:]
    if words[0] in ("experiment", "revise", "resolve"):
        words.append("--yes")
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code in (0, 3), f"{command}: {result.output}"


def situations():
    for name, case in CASES.items():
        if case.bad is not None:  # otherwise it is a bad file, which for a lone unit `check` reports before any run
            yield pytest.param(name, ["r5"], id=f"{name}-lone")
        yield pytest.param(name, ["r1", "r2", "r3", "r4", "r5"], id=f"{name}-few")


@pytest.mark.parametrize(("name", "items"), list(situations()))
def test_each_command_is_accepted_and_the_first_ends_the_halt(project, lab, monkeypatch, name, items):
    case, asked = CASES[name], Counter()
    if "agent" in case.keys:
        need_copies(project.root)
        project.write("agent.py", AGENT)
    for row in items:
        project.write(f"{row}.txt", b"\xff\0" if case.bad is None and row >= "r4" else "as it was")
    write_plan(project, name, items)
    lab.on("row", provider_for(case, asked))
    lab.on("author", *(Says(reply({"work.txt": f"draft {number}"})) for number in range(9)))
    if name == "interrupted/request_out":
        child = project.start("run")
        until(lambda: asked.total() == len(items))
        until(lambda: list(project.states().values()).count("done") == max(0, len(items) - 2))
        child.kill()
        child.wait()
        status = haltline.status()
    else:
        status = haltline.run()
    found = haltline.inspect("row:r5" if len(items) > 1 else "row")
    assert f"{found.fault.kind}/{found.fault.cause}" == name
    first, *others = found.advice
    if len(items) > 1 and "--allow" in first.command:  # That settles one unit, and the next advice is for them all.
        first, others = others[0], [first, *others[1:]]
    if len(items) > 1:
        assert case.first in first.command
        if by_fault(WAYS, found.fault):
            assert [status.next[0]] == haltline.queue().groups[0].next == [first.command]
    for path, content in case.repair.items():
        project.write(path, content)

    before = asked.copy()
    for number, command in enumerate(dict.fromkeys(each.command for each in others)):
        monkeypatch.chdir(shutil.copytree(project.root, project.root.with_name(f"copy-{number}")))
        follow(command)
        asked.clear()
        asked.update(before)

    monkeypatch.chdir(project.root)
    if first.text.endswith("then") and case.edit:
        write_plan(project, name, items, case.edit)
    follow(first.command)
    if found.dispute and len(items) > 1:  # Each dispute is decided by itself.
        follow(haltline.inspect("row:r4").next[0])
    if "reviews" in case.keys:  # the work has changed, and is yet to be judged again
        follow(haltline.inspect(found.id).next[0])
    assert set(project.states().values()) == {"done"}
