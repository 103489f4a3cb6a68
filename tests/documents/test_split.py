"""`split`: each unit is shown its own piece, and nothing is left out."""

import random
import re
import time

import pytest
from lab import Says, gives
from project import rows, until
from shown import add, parts, pdf, words

import haltline
from haltline import documents
from haltline.briefs.models import SplitKeys
from haltline.planner.inputs import pieces
from haltline.planner.inputs.attached.shelf import Opened
from haltline.system.stamps import stamp_at
from haltline.workspace.read import Files


def in_pieces(split, **keys):
    return rows({"files": "in/*", "split": split}, **{"task": "Piece {{ item.piece }} <<row>>", **keys})


def in_order(lab):
    return sorted(lab.seen(), key=lambda seen: int(re.search(r"Piece (\d+)", seen.text)[1]))


def stale():
    return [unit.id for unit in haltline.status().units if unit.stale]


@pytest.mark.parametrize("context", [[], ["{{ item.path }}"]])
def test_pages_go_as_a_smaller_pdf_and_never_with_the_whole(project, lab, context):
    project.write("in/a.pdf", pdf("one", "two", "three"))
    project.plan(in_pieces({"pages": 2}, context_files=context))
    lab.on("row", gives({}))
    haltline.run()
    first, second = in_order(lab)
    pages = [[documents.read("a.pdf", part).pages for part in parts(seen)] for seen in (first, second)]
    assert pages == [[["one", "two"]], [["three"]]]
    assert "pages 1 to 2 of 3" in words(first)
    assert "page 3 of 3" in words(second)


def test_pages_as_text_keep_their_numbers_and_only_the_scan_halts(project, lab):
    project.write("in/a.pdf", pdf("", "second", "third"))
    project.plan(in_pieces({"pages": 1}, documents="text"), on_halt="continue")
    lab.on("row", gives({}))
    haltline.run()
    assert project.fault("row:in/a.pdf#1") == ("bad_input", "no_text")
    shown = [re.findall(r"\[page (\d)\]\n(\w+)", words(seen)) for seen in in_order(lab)]
    assert shown == [[("2", "second")], [("3", "third")]]


def test_a_long_file_is_read_once_and_each_unit_sees_only_its_part(project, lab, monkeypatch):
    project.write("in/a.txt", "".join(f"Paragraph p{number:03}.\r\n\r\n" for number in range(100)))
    project.plan(in_pieces({"chars": 200}, context_files=["{{ item.path }}"]))
    until(lambda: stamp_at(project.root / "in/a.txt").had_settled(time.time_ns()))
    reads, read = [], Files.read
    monkeypatch.setattr(Files, "read", lambda self, path, *rest: reads.append(path) or read(self, path, *rest))
    lab.on("row", gives({}))
    haltline.run()
    shown = [name for seen in in_order(lab) for name in re.findall(r"p\d{3}", words(seen))]
    assert shown == [f"p{number:03}" for number in range(100)]
    assert f"part 2 of {len(lab.seen())}" in words(in_order(lab)[1])
    assert len(reads) <= 3 < len(lab.seen())  # to list the pieces, to show them, and for the closing status


@pytest.mark.parametrize("seed", range(8))
def test_chars_leave_out_no_word_and_no_scanned_page(seed):
    rng = random.Random(seed)
    texts = [" ".join(f"w{page}x{n}" for n in range(rng.choice([0, 0, 3, 12]))) for page in range(12)]
    file, split = Opened("a.pdf", pdf(*texts), "pdf"), SplitKeys(chars=rng.randint(100, 200))
    cut = [pieces.piece(file, split, number) for number in range(1, len(file.stretches(split.chars)) + 1)]
    shown = [(source.page, word) for piece in cut for source in piece.sources for word in source.text.split()]
    assert shown == [(page, word) for page, text in enumerate(texts, 1) for word in text.split()]
    scans = [page for piece in cut for page in piece.scans]
    assert scans == [page for page, text in enumerate(texts, 1) if not text]


def test_a_piece_of_text_knows_its_first_line():
    lines = [f"line {number}" for number in range(1, 100)]
    (source,) = pieces.piece(Opened("a.txt", "\n".join(lines).encode(), None), SplitKeys(chars=100), 3).sources
    assert source.text.split("\n")[0] == lines[source.first_line - 1] != lines[0]


@pytest.mark.parametrize("way", ["auto", "text"])
def test_a_piece_goes_stale_only_with_its_own_pages(project, lab, way):
    project.write("in/a.pdf", pdf("one", "two", "three"))
    project.plan(in_pieces({"pages": 1}, documents=way))
    lab.on("row", gives({}))
    haltline.run()
    assert stale() == []
    project.write("in/a.pdf", pdf("one", "another", "three", "four"))
    assert stale() == ["row:in/a.pdf#2"]
    haltline.run()
    assert (len(lab.seen()), stale()) == (5, [])
    project.plan(in_pieces({"pages": 2}, documents=way))
    assert stale() == ["row:in/a.pdf#1", "row:in/a.pdf#2"]


def test_a_change_to_another_piece_lifts_no_halt(project, lab):
    project.plan(in_pieces({"pages": 1}))
    lab.on("row", Says("Sure."))
    for pages, requests in [(("one", "two"), 1), (("one", "new"), 1), (("new", "new"), 2)]:
        project.write("in/a.pdf", pdf(*pages))
        haltline.run()
        assert len(lab.seen()) == requests


def test_a_file_that_cannot_be_split_halts_alone_and_says_why(project, lab):
    add(project, "encrypted.pdf", "invoice.docx", "scan.png", "slides.pptx")
    project.write("in/notes.txt", "A note.")
    project.plan(in_pieces({"pages": 1}), on_halt="continue")
    lab.on("row", gives({}))
    assert "in/notes.txt has no pages" in project.cli("check")
    haltline.run()
    for name, cause in {"encrypted.pdf": "encrypted", "invoice.docx": "no_pages", "notes.txt": "no_pages"}.items():
        assert project.fault(f"row:in/{name}#1") == ("bad_input", cause)
    done = [unit for unit, state in project.states().items() if state == "done"]
    assert done == ["row:in/scan.png#1", "row:in/slides.pptx#1", "row:in/slides.pptx#2"]


def test_the_file_that_is_split_cannot_be_edited(project, lab):
    project.write("in/a.txt", "A note.")
    project.plan(in_pieces({"chars": 100}, allowed_files=["{{ item.path }}"]))
    haltline.run()
    assert (project.fault("row:in/a.txt#1"), lab.seen()) == (("bad_input", "split"), [])


def test_a_quote_must_be_in_the_units_own_piece(project, lab):
    project.write("in/a.pdf", pdf("alpha", "beta"))
    project.plan(in_pieces({"pages": 1}, quoted=["/word"]))
    lab.on("row", gives({"word": "alpha"}))
    haltline.run()
    assert (project.states()["row:in/a.pdf#1"], project.fault("row:in/a.pdf#2")[0]) == ("done", "ungrounded")


@pytest.mark.parametrize("seed", range(20))
def test_struck_text_is_marked_in_every_piece_that_has_some_of_it(seed):
    rng = random.Random(seed)
    page = "".join(f"{'kept ' * rng.randint(1, 30)}<del>{'gone ' * rng.randint(0, 50)}gone</del> " for _ in range(5))
    file, split = Opened("a.html", f"<p>{page}</p>".encode(), "html"), SplitKeys(chars=rng.randint(100, 200))
    for number in range(1, len(file.stretches(split.chars)) + 1):
        (source,) = pieces.piece(file, split, number).sources
        outside = re.sub(r"\[struck out: [gone ]*(\]|$)", "", source.text)
        assert set(outside.split()) <= {"kept"}
