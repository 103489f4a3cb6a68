"""The env_file, and which variables count as credentials."""

import os

import pytest
from lab import Says, gives, writes
from project import brief, question

from haltline.briefs.connections.credentials import secrets_of, without_credentials
from haltline.briefs.load import load

SECRET = "dummy-file-7c1e99a04b3d"
UNNAMED = "dummy-unnamed-55d0e1"
PROVIDERS = {"lab": {"api": "openai", "base_url": {"env": "URL"}, "key_env": "FILE_KEY"}}


def loaded(root, **keys):
    return load(root, keys, needs_briefs=False)


def plan(project, *briefs):
    project.write("conf/.env", f"URL={project.lab.url('openai')}\nFILE_KEY={SECRET}\nOTHER={UNNAMED}\n")
    project.write("conf/notes.txt", "plain-notes")
    (project.root / "conf/soft").symlink_to(".env")
    os.link(project.root / "conf/.env", project.root / "conf/hard")
    project.plan(*briefs, env_file="conf/.env", providers=PROVIDERS)


@pytest.mark.parametrize(
    "text",
    [
        f"FILE_KEY={SECRET}",
        f'\ufeffFILE_KEY="{SECRET}"\r\nOTHER=1\r\n',
        f"# keys\n\n  export FILE_KEY = '{SECRET}'  # ours\n",
        f"FILE_KEY=old\rPART={SECRET}\rFILE_KEY=${{PART}}\r",
    ],
)
def test_only_named_variables_are_supplied_however_the_file_is_written(tmp_path, text):
    (tmp_path / ".env").write_bytes(text.encode())
    found = loaded(tmp_path, env_file=".env", providers=PROVIDERS)
    assert (found.from_env_file, found.problems) == ({"FILE_KEY": SECRET}, [])
    assert found.environment({"FILE_KEY": "exported"}) == {"FILE_KEY": "exported"}
    assert SECRET not in repr(found)


@pytest.mark.parametrize(
    ("data", "message", "line", "is_warning"),
    [
        (None, "there is no .env", None, True),
        (f"A=1\n\nFILE_KEY: {SECRET}\n".encode(), "sets no variable", 3, True),
        (f'FILE_KEY="{SECRET}\n'.encode(), "sets no variable", 1, True),
        (f"FILE_KEY={SECRET}".encode("utf-16"), "UTF-16", 1, False),
    ],
)
def test_a_mistake_is_named_and_not_quoted(tmp_path, data, message, line, is_warning):
    if data:
        (tmp_path / ".env").write_bytes(data)
    (problem,) = loaded(tmp_path, env_file=".env", providers=PROVIDERS).problems
    assert message in problem.message
    assert (problem.line, problem.warning) == (line, is_warning)
    assert SECRET not in repr(problem)


@pytest.mark.parametrize(
    "keys",
    [
        {"context_files": ["conf/"]},
        {"context_files": ["**/*", "conf/.*"]},
        {"allowed_files": ["conf/"], "allow_no_change": True},
        {"for_each": {"files": "conf/*"}, "context_files": ["{{ item }}"]},
    ],
)
def test_folders_and_globs_leave_it_out(project, lab, keys):
    project.write("conf/.more", "")
    plan(project, question("a", verify='test -z "$FILE_KEY$URL$OTHER"', **keys))
    lab.on("a", writes([], result={}) if "allowed_files" in keys else gives({}))
    assert UNNAMED not in project.cli("check", "--json")
    project.cli("run")
    sent = "".join(seen.text for seen in lab.seen())
    assert "plain-notes" in sent
    assert UNNAMED not in sent
    assert UNNAMED.encode() not in project.stored()
    assert lab.seen()[0].headers["authorization"] == f"Bearer {SECRET}"
    project.write("conf/.env", project.read("conf/.env") + "MORE=1\n")
    assert not any(unit["stale"] for unit in project.json("status")["units"])


@pytest.mark.parametrize("key", ["context_files", "allowed_files"])
@pytest.mark.parametrize("path", ["conf/.env", "conf/soft", "conf/hard"])
def test_naming_it_is_a_mistake(project, lab, key, path):
    plan(project, brief("a", **{key: [path]}))
    assert "env_file" in project.cli("run", code=2)
    assert not lab.seen()


def test_a_unit_can_neither_browse_nor_write_it(project, lab):
    plan(project, brief("a", browse=["./"], allowed_files=["conf/"]))
    calls = [("read_file", {"path": f"conf/{name}"}) for name in (".env", "soft", "hard", "../conf/.env")]
    calls += [("search_files", {"query": "="}), ("search_files", {"query": "=", "path": "conf/.env"})]
    lab.on("a", Says(calls=calls), writes({"conf/.env": "URL=other"}))
    project.cli("run", code=3)
    assert UNNAMED not in lab.seen()[1].text
    assert project.fault("a")[0] == "out_of_scope"
    assert UNNAMED in project.read("conf/.env")


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "GEMINI_API_KEY"])
def test_a_built_in_key_is_a_credential_even_in_a_plan_that_does_not_use_it(tmp_path, variable):
    plan, environ = loaded(tmp_path), {variable: SECRET}
    assert without_credentials(plan, environ) == {}
    assert secrets_of(plan, environ).spans(SECRET)


def test_a_built_in_provider_keeps_its_key_only_at_its_own_address(tmp_path):
    declared = {"groq": {"api": "openai", "base_url": "http://127.0.0.1:9/v1"}, "mistral": {"api": "openai"}}
    providers = loaded(tmp_path, providers=declared).providers
    assert (providers["groq"].key_env, providers["groq"].dialect) == (None, "groq")
    assert (providers["mistral"].key_env, providers["mistral"].dialect) == ("MISTRAL_API_KEY", "mistral")
