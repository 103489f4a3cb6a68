"""Neither a .env file nor a credential reaches a model, by a prompt or by any output."""

import pytest
from lab import Says, gives, reply, writes
from project import KEY, brief, question, rows

import haltline
from haltline.protocol.secrets import Secrets
from haltline.workspace.read import Files

PASSWORD, OPAQUE = "made-up-walnut-7731", "Zq81-made-up-5512"
DOTENV = f"DB_PASSWORD={PASSWORD}\nexport SHOP='{OPAQUE}'\nMODE=development\nREGION=eu-central-1\n"


def sent(lab):
    return "\n".join(seen.text for seen in lab.seen())


@pytest.mark.parametrize("name", [".env", ".env.local", ".ENV"])
@pytest.mark.parametrize(
    "keys", [{"context_files": ["app/"]}, {"context_files": ["app/*", "**/.e*"]}, {"allowed_files": ["./"]}]
)
def test_a_folder_or_a_glob_does_not_show_it(project, lab, name, keys):
    project.write(f"app/{name}", DOTENV)
    project.write("app/.example", "shown-text")
    project.plan(question("a", allow_no_change=True, **keys))
    lab.on("a", gives({}))
    haltline.run()
    assert "shown-text" in sent(lab) and PASSWORD not in sent(lab)


def test_it_is_shown_if_git_tracks_it_or_the_plan_names_it(project, lab):
    project.git("init", "-q")
    for name in ("a/.env.example", "a/.env", "b/.env"):
        project.write(name, f"FROM={name}!\n")
    project.git("add", "a/.env.example")
    project.plan(question("a", context_files=["a/", "b/.env"]))
    lab.on("a", gives({}))
    haltline.run()
    assert [name for name in ("a/.env.example", "a/.env", "b/.env") if f"{name}!" in sent(lab)] == [
        "a/.env.example",
        "b/.env",
    ]


def test_a_row_cannot_name_it(project, lab):
    project.write(".env", DOTENV)
    project.plan(rows([".env"], context_files=["{{ item }}"]))
    haltline.run()
    assert project.fault("row:.env") == ("bad_input", "credential") and not lab.seen()


def test_browsing_does_not_reach_it_even_by_a_link(project, lab):
    project.write("app/.env", DOTENV)
    (project.root / "app/settings").symlink_to(".env")
    project.plan(question("a", browse=["app/"]))
    calls = [("read_file", {"path": path}) for path in ("app/.env", "app/settings")]
    lab.on("a", Says(calls=[*calls, ("search_files", {"query": "MODE"})]), gives({}))
    haltline.run()
    assert len(lab.seen()) == 2 and "development" not in sent(lab)


def test_a_unit_may_make_a_new_one_and_undo_it(project, lab):
    project.plan(brief("a", allowed_files=["app/"]))
    lab.on("a", writes({"app/.env.example": "MODE=\n"}))
    assert haltline.run().state == "done"
    project.cli("undo", "a")
    assert project.read("app/.env.example") is None


def test_its_secrets_are_masked_in_output_and_its_plain_settings_are_not(project, lab):
    project.git("init", "-q")
    project.write("deploy/.env", DOTENV)
    project.write(".gitignore", "deploy/\n")
    project.write("README", "We run in eu-central-1.")
    project.git("add", "README")
    project.write("log.txt", DOTENV)
    project.plan(brief("a", verify="cat log.txt; false"))
    lab.on("a", writes({"a.txt": "a"}))
    haltline.run()
    haltline.revise("a")
    told = lab.seen()[1].text
    assert all(text in told for text in ("[redacted DB_PASSWORD]", "[redacted SHOP]", "development", "eu-central-1"))
    assert [secret for secret in (PASSWORD, OPAQUE) if secret in told or secret.encode() in project.stored()] == []


@pytest.mark.parametrize("key", ["context_files", "allowed_files"])
def test_a_shown_file_that_holds_a_credential_halts_until_it_is_taken_out(project, lab, key):
    project.write("src/client.py", f"KEY = {KEY!r}\n")
    project.plan(question("a", allow_no_change=True, **{key: ["src/"]}))
    lab.on("a", Says(reply([] if key == "allowed_files" else None, result={})))
    said = project.cli("run", code=3)
    assert project.fault("a") == ("bad_input", "credential") and not lab.seen()
    assert "src/client.py holds the value of LAB_KEY" in said
    project.write("src/client.py", f"KEY = '{KEY[:13]}...'\n")
    assert haltline.resume().state == "done"


def test_a_credential_in_a_tools_result_is_masked_and_the_mask_is_not_written_back(project, lab):
    project.write("a.txt", f"key = {KEY}\n")
    project.plan(brief("a", inline=False))
    lab.on("a", Says(calls=[("read_file", {"path": "a.txt"})]), writes({"a.txt": "key = [redacted LAB_KEY]\nmore\n"}))
    haltline.run()
    assert "key = [redacted LAB_KEY]" in sent(lab) and KEY not in sent(lab)
    assert (project.fault("a"), project.read("a.txt")) == (("bad_edit", "masked"), f"key = {KEY}\n")


@pytest.mark.parametrize(
    ("value", "text", "masked"),
    [
        (f"postgres://shop:{PASSWORD}@db/shop", f"db said {PASSWORD}", "db said [redacted X]"),
        ("postgres://postgres:postgres@db/shop", "import postgres", "import postgres"),
        (KEY, f"assert '{KEY[:17]}...' == ''", "assert '[redacted X]...' == ''"),
        ('say "walnut" twice', r'{"x": "say \"walnut\" twice"}', '{"x": "[redacted X]"}'),
    ],
)
def test_what_is_masked(value, text, masked):
    secrets = Secrets()
    secrets.mask_too("X", value)
    assert (secrets.mask(text), secrets.seal(text)) == (masked, text)


@pytest.mark.parametrize(
    "text",
    [f"\ufeffTOKEN={PASSWORD}\r\n", f'export TOKEN = "{PASSWORD}"  # ours\r', f"broken line\nTOKEN='{PASSWORD}'"],
)
def test_its_secrets_are_found_however_it_was_saved(project, text):
    project.write(".env", text)
    assert list(Files(project.root).dotenvs.secrets_in([".env"])) == [("TOKEN", PASSWORD)]
