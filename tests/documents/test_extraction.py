"""The text of real documents, and a named refusal for each that cannot be read."""

import io
import os
import random
import signal
import struct
import subprocess
import sys
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from haltline.documents import kind_of, missing, pdf_pages, read, reading
from haltline.protocol.faults import Faulted

SAMPLES = Path(__file__).parent / "samples"
OFFICE = "http://schemas.openxmlformats.org"


def sample(name):
    return (SAMPLES / name).read_bytes()


def pages(name):
    return read(name, sample(name)).pages


def refusal(name, data):
    with pytest.raises(Faulted) as raised:
        read(name, data)
    fault = raised.value.fault
    assert fault.kind == "bad_input" and fault.message.startswith(f"{name} ")
    return f"{fault.cause}: {fault.message}"


def stream(content, keys=b""):
    return b"<<%s/Length %d>>\nstream\n%s\nendstream" % (keys, len(content), content)


def pdf(content, count=1, page=b"", catalog=b"", more=()):
    """Pages that all have this content. The objects in `more` are numbered from 5."""
    first_page = 5 + len(more)
    kids = b" ".join(b"%d 0 R" % (first_page + number) for number in range(count))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%s>>" % catalog,
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (count, kids),
        b"<</Font<</F <</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>/XObject<</X 5 0 R>>>>",
        content,
        *more,
        *[b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources 3 0 R/Contents 4 0 R%s>>" % page] * count,
    ]
    body, offsets = bytearray(b"%PDF-1.4\n"), []
    for number, text in enumerate(objects, 1):
        offsets.append(b"%010d 00000 n \n" % len(body))
        body += b"%d 0 obj\n%s\nendobj\n" % (number, text)
    size = len(objects) + 1
    table = b"xref\n0 %d\n0000000000 65535 f \n%s" % (size, b"".join(offsets))
    return bytes(body) + table + b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (size, len(body))


def saying(text):
    return stream(b"BT /F 12 Tf 72 720 Td (%s) Tj ET" % text.encode())


def with_part(name, part, change):
    """A sample Office file, with one of its parts changed."""
    data = io.BytesIO()
    with zipfile.ZipFile(SAMPLES / name) as old, zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as new:
        for entry in old.namelist():
            new.writestr(entry, change(old.read(entry).decode()) if entry == part else old.read(entry))
    return data.getvalue()


def docx(body, prologue=""):
    xml = f'{prologue}<w:document xmlns:w="{OFFICE}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    return with_part("invoice.docx", "word/document.xml", lambda _: xml)


def run(text, settings=""):
    return f"<w:r><w:rPr>{settings}</w:rPr><w:t>{text}</w:t></w:r>"


def test_the_kind_is_in_the_extension():
    names = ["a/B.PDF", "a.Jpeg", "a.b.docx", "a.pptx", "pdf", "a.pdf/b", "a.doc"]
    assert list(map(kind_of, names)) == ["pdf", "image", "docx", "pptx", None, None, None]


# PDF


def test_each_row_of_a_pdfs_table_is_one_line():
    assert pages("invoice.pdf")[0].split("\n") == [
        "Invoice 2026-0412",
        "Example Lamps Ltd, Café Street 7",
        "Item Quantity Amount",
        "Desk lamp 2 38.00",
        "Bulb 1 3.20",
        "Total due: 41.20 EUR",
    ]


def test_ligatures_and_hyphens_at_a_lines_end_come_as_plain_characters():
    assert pages("contract.pdf") == [
        "Payment is due within 30 days of the first delivery.",
        "The office bears no respon-\nsibility for third-\nparty goods.",
        "Either side may end this contract with 60 days of notice.",
    ]


def test_a_scanned_page_is_noticed_and_an_empty_one_is_no_scan():
    assert read("a.pdf", sample("scan.pdf")).scans == [1]
    assert read("a.pdf", sample("partly-scanned.pdf")).scans == [2]
    assert read("a.pdf", pdf(stream(b""))).scans == []


def test_some_pages_are_the_same_bytes_in_another_process():
    part = pdf_pages(sample("contract.pdf"), 2, 3)
    assert read("a.pdf", part).pages == pages("contract.pdf")[1:]
    assert b"/CreationDate" not in part
    code = (
        "import sys; from haltline.documents import pdf_pages;"
        "sys.stdout.buffer.write(pdf_pages(sys.stdin.buffer.read(), 2, 3))"
    )
    other = subprocess.run([sys.executable, "-c", code], input=sample("contract.pdf"), capture_output=True)
    assert (other.stdout, other.stderr) == (part, b"")


# Word and PowerPoint


def test_a_word_file_with_everything_in_it():
    assert pages("report.docx")[0].split("\n\n") == [
        "Sales report",
        "Payment is due in 30 days.[^1]",
        "Prices are fixed.[^e1]",
        "In a box",
        "| Region | Sales |  |\n|  | Q1 | Q2 |\n| North | [lamps; 4] [bulbs; 5] | 12 |",
        "The end.",
        "[^1]: Working days.",
        "[^e1]: Until June.",
        "Confidential",
    ]


def test_clauses_have_the_numbers_that_word_shows():
    assert pages("clauses.docx")[0].split("\n\n") == [
        *["1. Payment", "1.1 In euros", "(i) by bank", "(ii) by card", "1.2 On time", "2. Notice"],
        *["Annex", "1. Prices", "1.1 Lamps"],
    ]


def test_a_heading_is_numbered_by_its_style():
    style = '<w:style w:styleId="Clause"><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style>'
    data = with_part("clauses.docx", "word/styles.xml", lambda xml: xml.replace("</w:styles>", style + "</w:styles>"))
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    heading = f'<w:p><w:pPr><w:pStyle w:val="Clause"/></w:pPr>{run("Law")}</w:p></w:body>'
    parts["word/document.xml"] = parts["word/document.xml"].replace(b"</w:body>", heading.encode())
    with zipfile.ZipFile(changed := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    assert read("a.docx", changed.getvalue()).pages[0].endswith("\n\n3. Law")


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (f"<w:p><w:moveFrom>{run('a')}</w:moveFrom>{run('b')}<w:moveTo>{run('a')}</w:moveTo></w:p>", "ba"),
        (f"<w:p><w:pPr><w:rPr><w:del/></w:rPr></w:pPr>{run('one ')}</w:p><w:p>{run('line')}</w:p>", "one line"),
        (f"<w:tbl><w:tr><w:trPr><w:del/></w:trPr><w:tc><w:p>{run('gone')}</w:p></w:tc></w:tr></w:tbl>", ""),
        (f"<w:sdt><w:sdtContent><w:p><w:hyperlink>{run('link')}</w:hyperlink></w:p></w:sdtContent></w:sdt>", "link"),
        (f"<w:p><w:r><w:instrText>PAGE</w:instrText></w:r>{run('7')}</w:p>", "7"),
        (f"<w:p>{run('hidden', '<w:vanish/>')}{run('shown')}</w:p>", "shown"),
        ("<w:p><w:r><w:t>A</w:t><w:noBreakHyphen/><w:t>1</w:t><w:tab/><w:t>b</w:t></w:r></w:p>", "A-1\tb"),
    ],
    ids=["moved", "joined", "deleted row", "content control", "field", "hidden", "characters"],
)
def test_a_word_file_reads_as_word_shows_it(body, text):
    assert read("a.docx", docx(body)).pages == [text]


def test_a_word_file_with_only_a_picture_is_a_scan():
    assert read("a.docx", docx("<w:p><w:r><w:drawing/></w:r></w:p>")).scans == [1]


def test_slides_with_groups_notes_and_a_table():
    assert pages("slides.pptx") == [
        "Results\n\nSales rose.\n\nFirst in a group\n\nDeeper\n\nLast in a group\n\nNotes: Speak slowly.",
        "| Sales |  | Sum |\n| 4 | 5 | 9 |",
    ]


def test_slides_come_in_the_order_of_the_show():
    def swap(xml):
        return xml.replace("slide1.", "slide_.").replace("slide2.", "slide1.").replace("slide_.", "slide2.")

    swapped = with_part("slides.pptx", "ppt/_rels/presentation.xml.rels", swap)
    assert read("a.pptx", swapped).pages == pages("slides.pptx")[::-1]


# Images


@pytest.mark.parametrize(("extension", "name"), [("png", "png"), ("jpg", "jpeg"), ("gif", "gif"), ("webp", "webp")])
def test_an_images_type_comes_from_its_content(extension, name):
    image = read("any.png", sample(f"scan.{extension}"))
    assert (image.media_type, image.width, image.height) == (f"image/{name}", 480, 200)


def test_the_largest_image_fits_in_the_readers_memory():
    """Pillow sets 8 bytes aside for each pixel of a WebP, each time that it opens one."""
    data = bytearray(sample("scan.webp"))
    struct.pack_into("<HH", data, data.index(b"\x9d\x01\x2a") + 3, 8_000, 8_000)
    assert read("a.webp", bytes(data)).width == 8_000


# Refusals

GOOD = ["invoice.pdf", "report.docx", "slides.pptx", "scan.png", "scan.jpg", "scan.gif", "scan.webp"]


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.95])
def test_a_torn_file(name, share):
    data = sample(name)
    assert refusal(name, data[: int(len(data) * share)]).startswith("broken")


@pytest.mark.parametrize("name", GOOD)
def test_damage_gives_a_document_or_a_refusal(name):
    chance = random.Random(name)
    refused = 0
    for _ in range(20):
        data = bytearray(sample(name))
        for _ in range(5):
            start = chance.choice([chance.randrange(40), chance.randrange(len(data))])
            data[start : start + 8] = chance.randbytes(8)
        try:
            read(name, bytes(data))
        except Faulted as error:
            assert error.fault.message.startswith(f"{name} ") and error.fault.message.isprintable()
            refused += 1
    assert refused


@pytest.mark.parametrize("name", ["encrypted.pdf", "encrypted.docx"])
def test_an_encrypted_file(name):
    assert refusal(name, sample(name)).startswith("encrypted")


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.pdf", "scan.png"), ("a.docx", "slides.pptx"), ("a.pptx", "invoice.pdf"), ("a.png", "scan.pdf")],
)
def test_a_file_with_the_wrong_name(name, content):
    assert "is not a" in refusal(name, sample(content))


def test_a_word_file_with_html_in_it_is_not_read_in_part():
    assert "save it again" in refusal("a.docx", docx(f"<w:p>{run('a')}</w:p><w:altChunk/>"))


def declaring(size):
    """A Word file whose directory gives this size for its last part."""
    data = bytearray(docx(""))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size)
    return bytes(data)


def png_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return sample("scan.png")[:12] + header + struct.pack(">I", zlib.crc32(header)) + sample("scan.png")[33:]


@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("a.docx", lambda: declaring(4_000 * 2**20), "expands to 4,000 MB, and the limit is 500 MB"),
        ("a.png", lambda: png_header(32_000), "32,000 by 32,000 pixels, and the limit is 64,000,000"),
        ("a.pdf", lambda: pdf(saying("a"), count=5_001), "5,001 pages, and the limit is 5,000"),
        ("a.pdf", lambda: bytes(128 * 2**20 + 1), "the limit is 128 MB"),
        ("a.docx", lambda: docx(f"<w:p>{run('a' * 1_000_000) * 21}</w:p>"), "the limit is 20,000,000"),
    ],
    ids=["zip", "pixels", "pages", "bytes", "text"],
)
def test_an_enormous_file(name, make, words):
    message = refusal(name, make())
    assert message.startswith("too_large") and words in message


def test_xml_that_expands_without_end():
    entities = "".join(f'<!ENTITY e{number + 1} "{f"&e{number};" * 10}">' for number in range(12))
    refusal("a.docx", docx(f"<w:p>{run('&e12;')}</w:p>", f'<!DOCTYPE d [<!ENTITY e0 "text">{entities}]>'))


def test_a_small_pdf_that_takes_all_memory_stops_no_other_file():
    form = stream(b"BT /F 1 Tf (a) Tj ET " * 3_000, b"/Subtype/Form/BBox[0 0 9 9]/Resources 3 0 R")
    assert "1,000 MB" in refusal("a.pdf", pdf(stream(b"/X Do " * 100_000), more=[form]))
    assert read("b.pdf", pdf(saying("after it"))).pages == ["after it"]


def test_a_reader_that_runs_out_of_time(monkeypatch):
    """Its timer's signal is sent early here."""
    read("a.pdf", pdf(saying("start the child")))
    send = reading.send

    def late(pipe, job):
        os.kill(reading._reader.child.pid, signal.SIGPROF)
        send(pipe, job)

    monkeypatch.setattr(reading, "send", late)
    assert "the limit is 120 seconds" in refusal("a.pdf", pdf(saying("slow")))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert 'pip install ".[documents]"' in missing("pdf")[1]
    assert 'the "documents" extra' in refusal("a.pdf", pdf(saying("with no library")))
    assert missing("docx") is None


# Once for each content


@pytest.fixture
def asked(monkeypatch):
    jobs = []
    send = reading.send

    def counted(pipe, job):
        jobs.append(job)
        send(pipe, job)

    monkeypatch.setattr(reading, "send", counted)
    return jobs


def test_many_threads_read_each_content_once(asked):
    texts = [f"thread {number % 10}" for number in range(80)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda text: read("a.pdf", pdf(saying(text))).pages[0], texts))
    assert (found, len(asked)) == (texts, 10)


def test_a_refusal_is_kept_and_names_each_copy(asked):
    for name in ("a.pdf", "b.pdf"):
        refusal(name, b"the same in both")
    assert len(asked) == 1


def test_the_oldest_answer_is_dropped(asked, monkeypatch):
    monkeypatch.setattr(reading, "KEPT_BYTES", 2_500)
    for text in ["old", "kept", "new", "kept", "old"]:
        read("a.pdf", pdf(saying(text)))
    assert len(asked) == 4


def test_a_piece_is_the_same_whatever_was_cut_before_it():
    data, other = sample("contract.pdf"), sample("partly-scanned.pdf")
    in_a_row = [pdf_pages(data, page, page) for page in (1, 2, 3)]
    reading._reader.stop()
    reading._reader.forget()
    for page in (3, 2, 1):
        pdf_pages(other, page % 2 + 1, 2)
        assert pdf_pages(data, page, page) == in_a_row[page - 1]
