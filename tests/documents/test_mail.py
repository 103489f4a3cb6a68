"""A mail gives its headers, its body and its attachments."""

import codecs
import io
from email.message import EmailMessage

import pytest
from lab import gives
from PIL import Image
from project import KEY, brief, question, rows
from shown import parts, pdf, sample, words

import haltline
from haltline.documents import read
from haltline.protocol.faults import Faulted

HEAD = "From: billing@example.com\nSubject: Größe"
BODY = "Please refund the 40 € that you charged twice."


def mail(*attachments, body=BODY, **how):
    made = EmailMessage()
    made["From"], made["Subject"], made["Received"] = "billing@example.com", "Größe", "from a server"
    made.set_content(body, **how)
    for name, content_type, data in attachments:
        made.add_attachment(data, *content_type.split("/"), filename=name)
    return made


def png(side):
    Image.new("L", (side, side)).save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def text(made):
    (page,) = read("a.eml", made if isinstance(made, bytes) else bytes(made)).pages
    return page


@pytest.mark.parametrize(
    "data",
    [
        bytes(mail(cte="quoted-printable")),
        bytes(mail(cte="base64", charset="iso-8859-15")),
        bytes(mail(cte="8bit", charset="cp1252")).replace(b"cp1252", b"iso-8859-1"),
        bytes(mail(body=f"<p>{BODY}", subtype="html")).replace(b"\n", b"\r\n"),
        codecs.BOM_UTF8 + f"{HEAD}\n\n{BODY}".encode(),
        f"From MAILER-DAEMON Thu Jan  1 00:00:00 2026\n{HEAD}\n\n{BODY}\n".encode(),
    ],
    ids=range(6),
)
def test_each_way_of_saving_gives_the_same_text(data):
    assert text(data) == f"{HEAD}\n\n{BODY}"


def test_the_body_is_the_form_that_a_mail_program_shows():
    made = mail(body="Open this in a browser.")
    made.add_alternative("<p>Total <s>30</s> 25 <img src='cid:logo' alt=Logo><img src='cid:shot'>", subtype="html")
    for name, side in (("logo", 80), ("shot", 400)):
        made.get_payload()[1].add_related(png(side), "image", "png", cid=f"<{name}>", disposition="inline")
    made.add_alternative("DTSTART:20270104", subtype="calendar")
    found = read("a.eml", bytes(made))
    assert "Total [struck out: 30] 25 [picture: Logo] [picture]" in " ".join(found.pages[0].split())
    assert ("browser" in found.pages[0], "DTSTART:20270104" in found.pages[0]) == (False, True)
    assert [(each.name, each.data) for each in found.enclosures] == [("attachment.png", png(400))]


def test_every_attachment_is_shown_or_marked_also_in_a_forwarded_mail():
    made = mail(
        ("a.pdf", "application/pdf", pdf("one")),
        ("a.pdf", "application/octet-stream", pdf("two")),
        ("../scan", "application/pdf", pdf("three")),
        ("lines.csv", "application/vnd.ms-excel", b"id,total\n1,40"),
        ("logs.zip", "application/zip", b"PK\3\4\0"),
    )
    made.add_attachment(mail(("inner.pdf", "application/pdf", pdf("four")), body="Forwarded words."))
    found = read("a.eml", bytes(made))
    assert [each.name for each in found.enclosures] == ["a.pdf", "2-a.pdf", ".._scan.pdf", "inner.pdf"]
    assert all(each in found.pages[0] for each in ("1,40", "[not shown: the attachment logs.zip]", "Forwarded words."))


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (bytes(mail(("a.pdf", "application/pdf", pdf("one"))))[:-200], "is cut short"),
        (bytes(mail(("a.doc", "application/msword", b"\xd0\xcf\0"))), "attachment a.doc, which is a word processor's"),
        (bytes(mail(*[(f"{n}.pdf", "application/pdf", b"x") for n in range(101)])), "the limit is 100"),
        (f"{HEAD}\nContent-Type: application/pkcs7-mime\n\nMIAG".encode(), "is encrypted"),
        (HEAD.encode() + "\n\nfür".encode("cp1252"), "another encoding than utf-8"),
        (b"\xd0\xcf\x11\xe0\0", "is not a mail"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mail_that_cannot_be_read_is_refused_with_the_cause(data, said):
    with pytest.raises(Faulted, match=said):
        read("a.eml", data)


def with_attachments(project):
    word = ("b.docx", "application/octet-stream", sample("invoice.docx"))
    project.write("in/a.eml", bytes(mail(("a.pdf", "application/pdf", pdf("Due in May", "Page two")), word)))


def test_attachments_go_as_any_document_does_and_can_be_quoted(project, lab):
    with_attachments(project)
    project.plan(question("a", context_files=["in/"], quoted=["/*"]))
    lab.on("a", gives({"ask": BODY, "due": "Due in May", "what": "Desk lamp"}))
    assert haltline.run().state == "done"
    (seen,) = lab.seen()
    assert (parts(seen), "Desk lamp" in words(seen)) == ([pdf("Due in May", "Page two")], True)
    assert "in/a.eml/a.pdf" in project.cli("export")


@pytest.mark.parametrize(("split", "count"), [({"pages": 1}, 4), ({"chars": 5000}, 3)])
def test_a_mail_that_is_split_has_its_attachments_among_its_pieces(project, lab, split, count):
    with_attachments(project)
    project.plan(rows({"files": "in/*", "split": split}, documents="text"))
    lab.on("row", gives({}))
    assert haltline.run().state == "done"
    shown = [words(seen) for seen in lab.seen()]
    assert len(shown) == count
    assert [sum(each in text for text in shown) for each in (BODY, "Due in May", "Page two", "Desk lamp")] == [1] * 4


@pytest.mark.parametrize(
    ("attachment", "cause"),
    [
        (("a.pdf", "application/pdf", sample("encrypted.pdf")), "encrypted"),
        (("a.png", "image/png", png(20)), "no_images"),
        (("a.pdf", "application/pdf", pdf(KEY)), "credential"),
    ],
    ids=["encrypted", "image", "credential"],
)
def test_an_attachment_that_cannot_be_sent_halts_its_unit_by_name(project, lab, attachment, cause):
    project.write("in/a.eml", bytes(mail(attachment)))
    project.plan(rows({"files": "in/*"}, context_files=["{{ item }}"], documents="text"))
    haltline.run()
    assert (project.fault("row:in/a.eml"), lab.seen()) == (("bad_input", cause), [])
    assert haltline.inspect("row:in/a.eml").fault.message.startswith(f"in/a.eml/{attachment[0]} ")


@pytest.mark.parametrize(
    "made", [brief("a", context_files=["in/"]), question("a", context_files=["in/a.eml"], documents="source")]
)
def test_a_mail_among_the_files_of_code_work_stays_as_it_is(project, made):
    project.write("in/a.eml", bytes(mail()))
    project.plan(made)
    assert "Received: from a server" in project.json("check")["briefs"][0]["prompt"]
