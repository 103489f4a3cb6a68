"""What the units of a brief share is sent alike, and ends in the mark that the service's cache needs."""

import json
import re
from pathlib import Path

import pytest
from lab import Raw, Says, reply, writes
from project import brief, question, rows
from strict import objects_in, strictly

import haltline

GUIDE = "Keep every function short, and name things for what they hold.\n" * 40
SERVICES = {
    "claude": ("anthropic", "anthropic", "claude-haiku-5-5"),
    "chat": ("openai", "openai", "gpt-5.6-luna"),
    "responses": ("openai-responses", None, "gpt-6-luna"),
    "openrouter": ("openai", "openrouter", "anthropic/claude-haiku-5.5"),
}
USAGE = (9000, 20)
ANSWER = Says(reply(result={}), usage=USAGE)
MARKS = {"cache_control", "prompt_cache_breakpoint"}
PDF = Path(__file__).parents[1] / "documents/samples/invoice.pdf"
every_service = pytest.mark.parametrize("service", SERVICES)


def run(project, service, one, *steps, model=None):
    """The bodies that a run of the brief sent, each of which the service has accepted."""
    project.api, dialect, usual_model = SERVICES[service]
    provider = project.provider(**{"dialect": dialect} if dialect else {})
    project.plan({**one, "model": f"lab/{model or usual_model}"}, providers={"lab": provider})
    project.lab.on(one["id"], *(strictly(step, dialect) for step in steps or [ANSWER]))
    haltline.run()
    assert set(project.states().values()) == {"done"}
    return [seen.body for seen in project.lab.seen()]


def split_at_last_mark(body):
    """The request's text as far as its last mark, and the rest."""
    parts = [body.get(key) for key in ("tools", "output_config", "response_format", "text", "prompt_cache_key")]
    for message in [{"content": body.get("system", [])}, *(body.get("messages") or body["input"])]:
        content = message["content"]
        parts += content if isinstance(content, list) else [content]
    end = max(place + 1 for place, part in enumerate(parts) if isinstance(part, dict) and part.keys() & MARKS)
    return json.dumps(parts[:end]), json.dumps(parts[end:])


def assert_only_the_guide_is_cached(bodies):
    starts, rests = zip(*map(split_at_last_mark, bodies), strict=True)
    assert len(bodies) > 1 and len(set(starts)) == 1 and len(set(rests)) == len(bodies)
    assert starts[0].count("Keep every function short") == 40
    if "gpt" in bodies[0]["model"]:
        assert all(body["prompt_cache_key"] and body["prompt_cache_options"] == {"mode": "explicit"} for body in bodies)


def marks_in(body):
    return [each[key] for each in objects_in(body) for key in each.keys() & MARKS]


def writes_its_file(seen):
    return Says(reply({re.search(r"Allowed files: ([\w/.]+)", seen.text)[1]: "new\n"}), usage=USAGE)


@every_service
@pytest.mark.parametrize(
    "keys",
    [
        {"context_files": ["guide.md"]},
        {"instructions": GUIDE},
        {"examples": [{"task": GUIDE, "reply": {"summary": "Read it.", "result": {}}}]},
        {"task": GUIDE + "Row [{{ item }}] <<row>>"},
        {"task": GUIDE.replace("\n", " ") + "Row [{{ item }}] <<row>>"},
        {"context_files": ["notes/{{ item }}.md", "guide.md"]},
    ],
    ids=["context", "instructions", "example", "task", "task of one line", "beside each row's own context"],
)
def test_rows_share_their_start_wherever_the_plan_has_the_long_text(project, service, keys):
    for path, text in {"guide.md": GUIDE, "notes/1.md": "One.\n", "notes/2.md": "Two.\n"}.items():
        project.write(path, text)
    assert_only_the_guide_is_cached(run(project, service, rows([1, 2], **keys)))


@every_service
def test_units_over_files_share_one_schema_and_the_context_that_none_of_them_changes(project, service):
    for path, text in {"src/a.py": "a\n", "src/b.py": "b\n", "src/c.py": "c\n", "src/guide.md": GUIDE}.items():
        project.write(path, text)
    each = brief("t", for_each=["a", "b", "c"], allowed_files=["src/{{ item }}.py"], context_files=["src/"])
    bodies = run(project, service, each, writes_its_file)
    assert_only_the_guide_is_cached(bodies)
    assert all(json.dumps(body).count("<file path=") == 4 for body in bodies)


@every_service
def test_a_shared_document_comes_before_the_mark_and_a_units_own_after_it(project, service):
    for path in ("terms.pdf", "1.pdf", "2.pdf"):
        project.write(path, PDF.read_bytes())
    bodies = run(project, service, rows([1, 2], context_files=["{{ item }}.pdf", "terms.pdf"]))
    (start, rest), (other_start, _) = map(split_at_last_mark, bodies)
    assert start == other_start and "terms.pdf" in start
    assert start.count("JVBER") == rest.count("JVBER") == 1  # how a PDF begins in base64


def test_a_path_that_the_shared_schema_does_not_list_is_still_out_of_scope(project, lab):
    project.plan(brief("t", for_each=["a"], allowed_files=["{{ item }}.txt"]))
    lab.on("t", writes({"other.txt": "new\n"}))
    haltline.run()
    assert project.fault("t:a")[0] == "out_of_scope" and project.read("other.txt") is None


@pytest.mark.parametrize(
    ("dialect", "path", "is_listed"),
    [("openai", "{{ item }}.txt", False), ("openai", "a.txt", True), ("llama.cpp", "{{ item }}.txt", True)],
)
def test_paths_are_listed_in_the_schema_where_that_costs_nothing(project, lab, dialect, path, is_listed):
    project.plan(brief("t", for_each=["a"], allowed_files=[path]), providers={"lab": project.provider(dialect=dialect)})
    lab.on("t", writes_its_file)
    haltline.run()
    assert ('["a.txt"]' in json.dumps(lab.seen()[0].body["response_format"])) == is_listed


@every_service
def test_a_brief_of_one_request_writes_nothing_to_the_cache(project, service):
    (body,) = run(project, service, question("a", instructions=GUIDE))
    assert marks_in(body) == []
    assert ("gpt" in body["model"]) == (body.get("prompt_cache_options") == {"mode": "explicit"})


@every_service
def test_each_turn_of_a_conversation_is_cached_for_the_next(project, service):
    project.write("src/notes.txt", "Say hello.\n")
    looks = Says(calls=[("read_file", {"path": "src/notes.txt"})], usage=USAGE)
    _, body = run(project, service, question("a", browse=["src/"]), looks, ANSWER)
    if "gpt" in body["model"]:  # the service itself marks the end
        assert body["prompt_cache_key"] and "prompt_cache_options" not in body
    else:
        assert marks_in(body["messages"][-1])


@pytest.mark.parametrize("service", ["claude", "openrouter"])
def test_marks_live_as_long_as_the_one_in_params(project, service):
    project.write("guide.md", GUIDE)
    hour = {"type": "ephemeral", "ttl": "1h"}
    each = rows([1, 2], context_files=["guide.md"], browse=["./"], params={"cache_control": hour})
    assert marks_in(run(project, service, each)[0]) == [hour] * 3


@pytest.mark.parametrize(("service", "param"), [("claude", "cache_control"), ("chat", "prompt_cache_options")])
def test_a_null_in_params_turns_the_marks_off(project, service, param):
    body, _ = run(project, service, rows([1, 2], params={param: None}))
    assert "cache" not in json.dumps(body)


def test_cache_options_in_params_have_the_last_word(project):
    options = {"mode": "implicit", "ttl": "30m"}
    body, _ = run(project, "responses", rows([1, 2], params={"prompt_cache_options": options, "prompt_cache_key": "k"}))
    assert (body["prompt_cache_options"], body["prompt_cache_key"]) == (options, "k")


@pytest.mark.parametrize("model", ["gpt-5.5", "gpt-35-turbo", "gpt-oss-120b"])
def test_an_older_model_gets_no_mark_and_the_task_as_it_was_written(project, model):
    body, _ = run(project, "chat", rows([1, 2], task=GUIDE + "Row [{{ item }}] <<row>>"), model=model)
    assert "cache" not in json.dumps(body)
    assert body["messages"][-1]["content"] == GUIDE + "Row [1] <<row>>"


def test_the_limit_on_new_schemas_is_waited_out_beyond_the_usual_tries_and_costs_nothing(project, lab):
    project.api = "anthropic"
    error = {"type": "invalid_request_error", "message": "Grammar compilation rate limit exceeded. Try again later."}
    project.plan(question("a"), retry={"base_delay": 0.001, "attempts": 2, "patience": 60})
    lab.on("a", *[Raw(400, {"type": "error", "error": error})] * 3, Says(reply(result={})))
    spend = haltline.run().usage
    assert project.states() == {"a": "done"} and len(lab.seen()) == 4
    assert (spend.input_tokens, spend.unreported) == (100, 0)
