"""Which documents a unit is shown, in which form, and what happens to one that cannot be sent."""

import json
import sqlite3
import threading
from contextlib import closing

import pytest
from confining import need_copies
from lab import Raw, Says, gives, reply
from project import KEY, brief, question, rows
from shown import add, parts, pdf, sample, words

import haltline
from haltline import documents
from haltline.protocol import limits
from haltline.protocol.errors import Refused

LITTER = [".DS_Store", "._a.pdf", "~$a.docx", ".~lock.a.xlsx#", "Thumbs.db", "desktop.ini", ".a.txt.swp", "a.txt~"]
LITTER += ["#a.txt#", "~WRL0001.tmp", "__MACOSX/in/a.pdf", "a.pdf:Zone.Identifier"]
BLIND = "blind/deepseek-chat"


def each_file(**keys):
    return rows({"files": "in/*"}, context_files=["{{ item }}"], **keys)


def plan_with_others(project, *briefs, **keys):
    """The provider "text" takes no PDFs, and "blind" has a model that takes no images either."""
    others = {"text": project.provider(dialect="vllm"), "blind": project.provider(dialect="deepseek")}
    project.plan(*briefs, providers={"lab": project.provider(), **others}, **keys)


@pytest.fixture
def readers(monkeypatch):
    """The thread of each extraction."""
    threads, read = [], documents.read

    def noted(path, data):
        threads.append(threading.current_thread())
        return read(path, data)

    monkeypatch.setattr(documents, "read", noted)
    return threads


@pytest.mark.parametrize(
    ("entries", "is_shown"),
    [
        (["in/a.PDF"], True),
        (["in/*.PDF"], True),
        (["**/a*.PDF"], True),
        (["in/", "in/a.PDF"], True),
        (["in/"], False),
        (["in/*"], False),
        (["in/a.*"], False),
    ],
)
def test_a_document_is_shown_only_if_it_or_its_extension_is_named(project, lab, entries, is_shown):
    project.write("in/a.PDF", pdf("one"))  # it is valid UTF-8 too
    project.plan(question("a", context_files=entries, output_schema=None))
    lab.on("a", Says(reply()))
    assert ("a glob that ends in .PDF" in " ".join(project.cli("check").split())) != is_shown
    haltline.run()
    (seen,) = lab.seen()
    assert parts(seen) == ([pdf("one")] if is_shown else [])
    assert ("is not shown" in words(seen)) != is_shown
    assert "%PDF" not in seen.text


@pytest.mark.parametrize("keys", [{"documents": "text"}, {"model": "text/m"}])
def test_text_has_page_marks_and_an_image_still_goes_as_a_part(project, lab, keys):
    add(project, "contract.pdf", "invoice.docx", "slides.pptx", "scan.png")
    plan_with_others(project, question("a", context_files=["in/*.pdf", "in/*.docx", "in/*.pptx", "in/*.png"], **keys))
    lab.on("a", gives({}))
    haltline.run()
    (seen,) = lab.seen()
    assert parts(seen) == [sample("scan.png")]
    assert all(text in words(seen) for text in ("[page 3]\nEither side may end", "Desk lamp", "[slide 2]"))


def test_what_cannot_be_sent_is_named_and_stops_no_other_unit(project, lab):
    add(project, "encrypted.pdf", "partly-scanned.pdf", "scan.pdf")
    project.write("in/torn.docx", sample("invoice.docx")[:900])
    project.write("in/whole.pdf", pdf("one"))
    plan_with_others(project, each_file(model=BLIND), on_halt="continue")
    lab.on("row", gives({}))
    warnings = [warning["message"] for warning in project.json("check")["warnings"]]
    haltline.run()
    causes = {"encrypted.pdf": "encrypted", "partly-scanned.pdf": "no_text", "scan.pdf": "no_text"}
    causes["torn.docx"] = "broken"
    for name, cause in causes.items():
        assert project.fault(f"row:in/{name}") == ("bad_input", cause)
        assert any(f"would halt: in/{name} " in warning for warning in warnings)
    assert "on page 2" in haltline.inspect("row:in/partly-scanned.pdf").fault.message
    assert (project.states()["row:in/whole.pdf"], len(lab.seen())) == ("done", 1)

    project.write("in/scan.pdf", pdf("mended"))
    haltline.run()
    assert (project.states()["row:in/scan.pdf"], len(lab.seen())) == ("done", 2)


def test_check_names_every_bad_document_of_a_unit_and_the_plan_still_runs(project, lab):
    add(project, "encrypted.pdf", "scan.pdf", "invoice.pdf")
    project.plan(question("a", context_files=["in/*.pdf"], documents="text"), question("b"), on_halt="continue")
    lab.on("b", gives({}))
    named = [warning["message"].split()[3] for warning in project.json("check")["warnings"]]
    assert named == ["in/encrypted.pdf", "in/scan.pdf"]
    haltline.run()
    assert project.states() == {"a": "halted", "b": "done"}


def test_files_past_a_limit_halt_with_nothing_sent(project, lab, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", limits.MB)
    project.api = "anthropic"
    project.write("in/long.pdf", pdf(*["page"] * 601))
    project.write("in/large.pdf", pdf("one") + b" " * limits.MB)
    project.plan(each_file(), on_halt="continue", providers={"lab": project.provider(dialect="anthropic")})
    haltline.run()
    assert {project.fault(unit) for unit in project.states()} == {("bad_input", "too_large")}
    assert lab.seen() == []


def test_the_local_model_takes_no_image(project):
    add(project, "scan.png")
    project.write("model.gguf", "")
    project.plan(each_file(model="local/model.gguf"))
    checked = project.json("check")
    assert any("in/scan.png is an image" in warning["message"] for warning in checked["warnings"])
    assert checked["requests"] == 0


def test_a_coding_agent_is_told_the_names_of_documents_and_the_text_of_its_piece(project):
    need_copies(project.root)
    add(project, "contract.pdf", "encrypted.pdf")
    for_each = {"files": "in/contract.pdf", "split": {"pages": 2}}
    project.plan(rows(for_each, context_files=["in/encrypted.pdf"], agent={"command": ["true"]}))
    (checked,) = project.json("check")["briefs"]
    assert '"Read these.">\nin/encrypted.pdf' in checked["prompt"]
    assert ("Payment is due" in checked["prompt"], "Either side" in checked["prompt"]) == (True, False)


def test_check_counts_the_pages_of_a_pdf(project):
    add(project, "contract.pdf")
    providers = {"lab": project.provider(prices={"m": {"input": 1, "output": 1}})}
    as_text = question("b", context_files=["in/*.pdf"], documents="text")
    project.plan(question("a", context_files=["in/*.pdf"]), as_text, providers=providers)
    part, text = project.json("check")["briefs"]
    assert part["files"] == text["files"] == ["in/contract.pdf"]
    assert "[attached: in/contract.pdf, 3 pages" in part["prompt"]
    assert part["cost_usd"] - text["cost_usd"] > 3 * 1500 / 1e6


def test_each_model_gets_its_own_form(project, lab):
    add(project, "invoice.pdf")
    fallback = {"when": ["invalid_json"], "steps": [{"model": "text/m"}]}
    plan_with_others(project, question("a", context_files=["in/*.pdf"], fallback=fallback))
    lab.on("a", Says("Sure."), gives({}))
    assert haltline.run().state == "done"
    assert [(len(parts(seen)), "Desk lamp" in words(seen)) for seen in lab.seen()] == [(1, False), (0, True)]


def test_no_other_model_is_sent_a_scan_as_empty_text(project, lab):
    add(project, "scan.pdf")
    fallback = {"when": ["invalid_json"], "steps": [{"model": BLIND}]}
    plan_with_others(project, question("a", context_files=["in/*.pdf"], fallback=fallback))
    lab.on("a", Says("Sure."))
    assert f"would not fall back on {BLIND}" in project.cli("check")
    haltline.run()
    assert project.fault("a")[0] == "invalid_json"
    with pytest.raises(Refused, match="as a scan is"):
        haltline.experiment("a", reason="Why not.", model=BLIND, confirm=True)
    assert "as a scan is" in " ".join(project.cli("trial", "a", "--model", BLIND, "--yes", code=2).split())
    assert len(lab.seen()) == 1


@pytest.mark.parametrize("split", [None, {"pages": 2}, {"chars": 1000}])
def test_a_scanned_page_goes_as_a_picture_where_the_pdf_cannot(project, lab, split):
    project.write("in/a.pdf", pdf("typed", ""))
    plan_with_others(
        project, rows({"files": "in/*", "split": split}, context_files=["{{ item.path }}"], model="text/m")
    )
    lab.on("row", gives({}))
    assert haltline.run().state == "done"
    (seen,) = lab.seen()
    assert [part[:4] for part in parts(seen)] == [b"\x89PNG"]
    assert "[page 1]\ntyped" in words(seen)
    assert "[page 2, which is attached as a picture]" in words(seen)
    assert [unit.stale for unit in haltline.status().units] == [False]


def test_an_extraction_is_shown_the_documents_of_its_folder_but_no_image_and_no_litter(project, lab):
    add(project, "invoice.pdf", "invoice.docx", "scan.png")
    for litter in LITTER:
        project.write(f"in/{litter}", b"litter \xff")
    project.plan(question("a", context_files=["in/"]))
    lab.on("a", gives({}))
    assert [each["message"].split()[0] for each in project.json("check")["warnings"]] == ["in/scan.png"]
    haltline.run()
    (seen,) = lab.seen()
    assert (parts(seen), "Desk lamp" in words(seen)) == ([sample("invoice.pdf")], True)


def test_litter_is_no_item_unless_it_is_named(project):
    for name in (*LITTER, "a.txt", ".hidden", "~a.txt", "a#"):
        project.write(f"in/{name}", "text")
    project.plan(rows({"files": ["in/**", "in/a.txt~"]}))
    assert [unit.id for unit in haltline.status("plan.yaml").units] == [
        f"row:in/{name}" for name in (".hidden", "a#", "a.txt", "a.txt~", "~a.txt")
    ]


@pytest.mark.parametrize(
    ("name", "data", "said", "stops_a_folder"),
    [
        ("a.doc", b"\xd0\xcf\x11\xe0\0", "save it as .docx or .pdf", True),
        ("a.XLS", b"\xd0\xcf\x11\xe0\0", "is a workbook of a type that haltline does not read; save it as .xlsx", True),
        ("a.msg", b"\xd0\xcf\x11\xe0\0", "save it as .eml", True),
        ("a.heic", b"\0\0\0\x18ftypheic", "save it as .png", True),
        ("a.txt", "Größe".encode("cp1252"), "save it as UTF-8", True),
        ("a.txt", "Größe".encode("utf-16"), "save it as UTF-8", True),
        ("a", b"%PDF-1.4\n%\xe2\xe3\0", "is a PDF", False),
        ("a.zip", b"PK\3\4\0", "unpack it", False),
        ("a.bin", b"\0\1", "is neither text nor", False),
    ],
)
def test_a_file_that_cannot_be_read_is_told_what_it_is(project, name, data, said, stops_a_folder):
    project.write(f"in/{name}", data)
    project.plan(each_file())
    assert said in project.json("check")["warnings"][0]["message"]
    project.plan(question("a", context_files=["in/"]))
    assert (said in " ".join(project.cli("check", code=2 if stops_a_folder else 0).split())) == stops_a_folder


def test_a_file_that_changes_after_an_experiment_is_approved_is_not_sent(project, lab):
    add(project, "invoice.pdf")
    plan_with_others(project, question("a", context_files=["in/*.pdf"]))
    lab.on("a", Says("Sure."))
    haltline.run()

    def confirm(_):
        project.write("in/invoice.pdf", sample("scan.pdf"))
        return True

    haltline.experiment("a", reason="Why not.", model=BLIND, confirm=confirm)
    assert (project.fault("a"), len(lab.seen())) == (("bad_input", "no_text"), 1)


@pytest.mark.parametrize("answer", [Says("Sure."), Raw(504)])
@pytest.mark.parametrize(
    ("name", "model", "requests"),
    [("invoice.pdf", "lab/m", 2), ("invoice.pdf", "text/m", 1), ("invoice.docx", "lab/m", 1), ("scan.png", "lab/m", 1)],
)
def test_documents_text_lifts_a_halt_only_if_it_changes_what_is_sent(project, lab, answer, name, model, requests):
    add(project, name)
    lab.on("a", answer)
    for way in ("auto", "text", "auto"):
        plan_with_others(project, question("a", context_files=[f"in/{name}"], model=model, documents=way))
        haltline.run()
    assert len(lab.seen()) == requests


@pytest.mark.parametrize(("way", "requests"), [("auto", 2), ("text", 1)])
def test_new_bytes_with_the_same_text_are_a_change_only_for_a_part(project, lab, way, requests):
    project.plan(question("a", context_files=["a.pdf"], documents=way))
    lab.on("a", Says("Sure."))
    for content in (pdf("one"), pdf("one") + b"\n"):
        project.write("a.pdf", content)
        haltline.run()
    assert len(lab.seen()) == requests


def test_extraction_is_off_the_loop_and_staleness_needs_none(project, lab, readers):
    add(project, "invoice.pdf", "contract.pdf")
    project.plan(each_file(documents="text"))
    lab.on("row", gives({}))
    haltline.run()
    assert len(readers) == 2
    assert threading.main_thread() not in readers
    assert [unit.stale for unit in haltline.status().units] == [False, False]
    project.write("in/invoice.pdf", pdf("other"))
    assert [unit.stale for unit in haltline.status().units] == [False, True]
    assert len(readers) == 2


def test_a_file_is_stored_once_as_it_is_and_one_that_holds_a_credential_is_not_sent(project, lab):
    add(project, "invoice.pdf")
    project.write("in/keyed.pdf", pdf(KEY))
    project.plan(
        rows([1, 2, 3], context_files=["in/invoice.pdf"]), question("a", context_files=["in/*.pdf"]), on_halt="continue"
    )
    lab.on("row", gives({}))
    haltline.run()
    assert (project.fault("a"), len(lab.seen())) == (("bad_input", "credential"), 3)
    with closing(sqlite3.connect(project.root / ".haltline/ledger.db")) as ledger:
        kept = [data for (data,) in ledger.execute("SELECT data FROM contents") if b"%PDF" in data]
    assert kept == [sample("invoice.pdf")]
    assert KEY.encode() not in project.stored()


def test_a_document_is_attached_though_text_is_only_listed_and_can_never_be_edited(project, lab):
    add(project, "invoice.pdf")
    project.write("notes.txt", "a-note")
    project.plan(question("a", context_files=["notes.txt", "in/*.pdf"], inline=False))
    lab.on("a", gives({}))
    haltline.run()
    (seen,) = lab.seen()
    assert (parts(seen), "a-note" in seen.text) == ([sample("invoice.pdf")], False)
    project.plan(brief("b", allowed_files=["in/invoice.pdf"]))
    assert "in/invoice.pdf is a document, which a model cannot edit" in project.cli("check", code=2)


def test_a_missing_extra_is_named_before_anything_is_sent(project, lab, monkeypatch):
    add(project, "invoice.pdf")
    project.plan(question("b"), each_file())
    monkeypatch.setattr(documents, "missing", lambda _: ("no library", "install it"))
    assert "install it" in project.cli("run", code=2)
    assert lab.seen() == []


def test_quoted_is_refused_where_no_unit_has_text_and_otherwise_halts_only_those_with_none(project, lab):
    add(project, "scan.png", "scan.pdf")
    project.plan(each_file(quoted=["/total"]), on_halt="continue")
    for command in ("check", "run"):
        assert "no text to compare with" in project.cli(command, code=2)
    add(project, "invoice.pdf")
    lab.on("row", gives({"total": "41.20 EUR"}))
    haltline.run()
    assert project.fault("row:in/scan.pdf") == ("bad_input", "nothing_to_quote")
    assert (project.states()["row:in/invoice.pdf"], len(lab.seen())) == ("done", 1)


def test_check_counts_a_later_stage_before_the_earlier_one_is_done(project):
    add(project, "invoice.pdf", "contract.pdf")
    later = question("b", for_each={"after": "row"}, task="{{ result.x }}", context_files=["{{ item }}"], quoted=["/x"])
    project.plan(each_file(), later)
    assert [each["requests"] for each in project.json("check")["briefs"]] == [2, 2]


def test_an_upgrade_lifts_no_halt_and_makes_nothing_stale(project, lab):
    project.restore("format-1-documents")  # the release left the PDF out of two units, and halted the third on it
    for tag in ("done", "halted", "row"):
        lab.on(tag, gives({}))
    for _ in range(2):
        assert [unit.id for unit in haltline.resume().units if unit.stale] == ["done"]
        halted = [unit for unit, state in project.states().items() if state != "done"]
        assert (halted, lab.seen()) == (["halted", "row:docs/a.pdf"], [])

    project.write("plan.yaml", project.read("plan.yaml").replace("max_tokens:", "documents: auto\n    max_tokens:"))
    haltline.resume()
    assert [seen.tag for seen in lab.seen()] == ["row"]
    project.write("plan.yaml", project.read("plan.yaml").replace("max_tokens: 300", "max_tokens: 301"))
    assert haltline.run().state == "done"
    assert sorted((seen.tag, len(parts(seen))) for seen in lab.seen()) == [("done", 1), ("halted", 1), ("row", 1)]


@pytest.mark.parametrize(("context", "is_cached"), [("guide.pdf", True), ("{{ item }}.pdf", False)])
def test_a_pdf_that_all_units_see_is_marked_for_the_cache(project, lab, context, is_cached):
    project.api = "anthropic"
    project.write("guide.pdf", sample("invoice.pdf"))
    project.write("other.pdf", sample("invoice.pdf"))
    project.plan(rows(["guide", "other"], context_files=[context]))
    lab.on("row", gives({}))
    project.cli("run")
    assert ('"cache_control"' in json.dumps(lab.seen()[0].body["messages"])) == is_cached
