"""PDFs and images in the results of a real MCP server."""

import base64
import json
import sqlite3
import sys
import threading
from contextlib import closing

import pytest
from lab import Raw, Says, gives
from project import REPOSITORY, question, until
from strict import strictly

import haltline

SAMPLES = REPOSITORY / "tests/documents/samples"
SERVER = [sys.executable, str(REPOSITORY / "tests/support/servers/awkward.py")]
FINISH = strictly(gives({}))


def shows(*results):
    return strictly(Says(calls=[("act", {"do": f"show:{names}"}) for names in results]))


def plan(project, providers=None, **keys):
    for name in ("invoice.pdf", "scan.pdf", "scan.png", "scan.jpg", "encrypted.pdf"):
        project.write(name, (SAMPLES / name).read_bytes())
    providers = providers or {"lab": project.provider()}
    project.plan(question("a", tools=["s/act"], **keys), mcp_servers={"s": {"command": SERVER}}, providers=providers)


def times_sent(seen, name):
    return json.dumps(seen.body).count(base64.b64encode((SAMPLES / name).read_bytes()).decode())


def test_files_reach_the_model_and_come_back_after_a_halt(each_api, lab):
    plan(each_api)
    lab.on("a", shows("invoice.pdf,scan.png", "scan.jpg"), shows("scan.png"), Raw(504), FINISH)
    assert haltline.run().state == "halted"
    assert "invoice.pdf" in each_api.cli("inspect", "a")
    assert haltline.resume(resend=True).state == "done"
    *_, before, after = lab.seen()
    assert [times_sent(after, name) for name in ("invoice.pdf", "scan.png", "scan.jpg")] == [1, 2, 1]
    assert after.body == before.body and len(each_api.read("calls.log").split()) == 3
    with closing(sqlite3.connect(each_api.root / ".haltline/ledger.db")) as db:
        stored = [data for (data,) in db.execute("SELECT data FROM contents")]
    png = (SAMPLES / "scan.png").read_bytes()
    assert stored.count(png) == 1 and not any(base64.b64encode(png) in data for data in stored)


def test_files_come_back_after_a_crash(project, lab):
    plan(project)
    lab.on("a", shows("invoice.pdf"), Says(after=threading.Event()), FINISH)
    run = project.start("run")
    until(lambda: len(lab.seen()) == 2)
    run.kill()
    run.wait()
    haltline.resume()
    assert haltline.resume(resend=True).state == "done"
    assert times_sent(lab.seen()[-1], "invoice.pdf") == 1 and len(project.read("calls.log").split()) == 1


def test_what_cannot_be_read_or_is_too_much_is_left_out_and_both_are_told(project, lab):
    project.api = "anthropic"
    plan(project)
    project.write("torn.png", b"\x89PNG")
    lab.on("a", shows("encrypted.pdf,torn.png", "scan.jpg,error", ",".join(["scan.png"] * 21)), FINISH)
    output = project.cli("run")
    seen = lab.seen()[-1]
    assert [times_sent(seen, name) for name in ("encrypted.pdf", "scan.jpg", "scan.png")] == [0, 0, 20]
    assert seen.text.count("[left out:") == 4 and "encrypted.pdf is encrypted" in seen.text
    assert " ".join(output.split()).count("does not see all") == 2


@pytest.mark.parametrize(("dialect", "keys", "images"), [("groq", {}, 5), ("openai", {"documents": "text"}, 0)])
def test_where_parts_cannot_go_a_pdf_goes_as_text_and_the_rest_is_named(project, lab, dialect, keys, images):
    plan(project, {"lab": project.provider(dialect=dialect, base_url=lab.url("openai", dialect))}, **keys)
    lab.on("a", shows("invoice.pdf,scan.pdf", ",".join(["scan.png"] * 6)), FINISH)
    output = " ".join(project.cli("run").split())
    seen = lab.seen()[-1]
    assert (times_sent(seen, "invoice.pdf"), times_sent(seen, "scan.png")) == (0, images)
    assert "[invoice.pdf, page 1]" in seen.text
    for words in ("scan.pdf goes as text", "at most 5" if images else "documents: text"):
        assert words in seen.text and words in output


def test_a_file_that_one_provider_could_not_take_reaches_the_next(project, lab):
    other = project.provider(api="anthropic", base_url=lab.url("anthropic"))
    plan(project, {"lab": project.provider(dialect="vllm"), "other": other})
    lab.on("a", shows("scan.pdf"), Says("no"), FINISH)
    haltline.run()
    assert haltline.experiment("a", reason="r", model="other/m").passed
    assert [times_sent(seen, "scan.pdf") for seen in lab.seen()] == [0, 0, 1]
