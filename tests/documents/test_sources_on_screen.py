"""What the review page is given of a unit's sources: their text, their pictures and the places of quotes."""

import io
import random

import pypdfium2 as pdfium
import pytest
from lab import gives
from PIL import Image
from project import KEY, question, rows
from shown import pdf, sample

import haltline
from haltline import api, documents
from haltline.commands.fields import with_fields
from haltline.commands.forms.building import form_of, walk
from haltline.commands.forms.sources import _keep_surroundings
from haltline.protocol.errors import Mistake, Refused
from haltline.protocol.forms import Mark, Passage

ANY = {"type": "object", "additionalProperties": True}


def run(project, lab, name, data, result, **keys):
    project.write(name, data)
    project.plan(question("read", **{"context_files": [name], "quoted": ["/*"], "output_schema": ANY} | keys))
    lab.on("read", gives(result))
    haltline.run()
    return api.case("read", None).result


def marked(source):
    return {
        mark.pointer: (mark.kind, each.page, each.text[mark.start : mark.end])
        for each in source.passages
        for mark in each.marks
    }


def turned(data, rotation):
    document, saved = pdfium.PdfDocument(data), io.BytesIO()
    document[0].set_cropbox(30, 500, 400, 800)
    document[0].set_rotation(rotation)
    document.save(saved)
    return saved.getvalue()


def ink(data):
    """The left, top, right and bottom of what is printed on the first page, as shares of it."""
    picture = documents.pdf_picture(data, 1, repr(data))
    image = Image.open(io.BytesIO(picture.data)).convert("L").point(lambda shade: 255 * (shade < 128))
    return [edge / size for edge, size in zip(image.getbbox(), image.size * 2, strict=True)]


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_box_lies_on_the_right_one_of_two_equal_words(rotation):
    text = "Due 130 or 30 days"
    # The same line, with all but the second "30" drawn invisibly, shows where that is.
    only = pdf(") Tj 3 Tr (Due 130 or ) Tj 0 Tr (30) Tj 3 Tr ( days")
    data = turned(pdf(text), rotation)
    (((x, y, width, height),),) = documents.pdf_boxes(data, documents.Spans(1, text, ((11, 13),)), repr(data))
    assert [x, y, x + width, y + height] == pytest.approx(ink(turned(only, rotation)), abs=0.012)


def test_a_quote_is_marked_on_each_of_its_pages_and_a_changed_file_is_not_drawn(project, lab):
    project.write("other.pdf", pdf("Not for this unit"))
    case = run(project, lab, "a.pdf", pdf("Cover", "Rent is due", "within 30 days"), {"term": "due within", "n": 31})
    (source,) = case.sources
    assert [[each.text[mark.start : mark.end] for mark in each.marks] for each in source.passages] == [
        [],
        ["due"],
        ["within", "30"],
    ]
    assert [(box.pointer, box.kind) for box in api.boxes("read", "a.pdf", 3, None)] == [
        ("/term", "quote"),
        ("/n", "nearest"),
    ]
    assert api.picture("read", "a.pdf", 3, None).media_type == "image/png"
    for name, page in [("other.pdf", 1), ("./a.pdf", 1), ("plan.yaml", 1), ("a.pdf", 4), ("a.pdf", 0)]:
        with pytest.raises(Refused, match="not shown"):
            api.picture("read", name, page, None)

    project.write("a.pdf", pdf("Something else"))
    (source,) = api.case("read", None).result.sources
    assert "has changed" in source.note and source.passages[1].text == "Rent is due"
    assert not any(each.is_drawn for each in source.passages)
    with pytest.raises(Refused):
        api.picture("read", "a.pdf", 1, None)
    (project.root / "a.pdf").unlink()
    assert "has changed" in api.case("read", None).result.sources[0].note


def test_a_piece_is_shown_only_its_own_pages(project, lab):
    project.write("a.pdf", pdf("One", "Two"))
    project.plan(question("read", for_each={"files": "*.pdf", "split": {"pages": 1}}, quoted=["/*"], output_schema=ANY))
    lab.on("read", gives({"word": "Two"}), gives({"word": "Two"}))
    haltline.run(only=(unit := haltline.status().units[1].id))
    assert marked(api.case(unit, None).result.sources[0]) == {"/word": ("quote", 2, "Two")}
    assert len(api.boxes(unit, "a.pdf", 2, None)) == 1
    with pytest.raises(Refused):
        api.picture(unit, "a.pdf", 1, None)


@pytest.mark.parametrize("secret", [KEY, "sk-" + "a1B2" * 8])
def test_a_page_with_a_credential_is_not_drawn(project, lab, secret):
    case = run(project, lab, "a.pdf", pdf("Write to ann@example.com", f"Use {secret} now"), {})
    first, second = case.sources[0].passages
    assert (first.is_drawn, first.text) == (True, "Write to ann@example.com")
    assert (second.is_drawn, second.text) == (False, "Use [redacted key] now")
    with pytest.raises(Refused):
        api.picture("read", "a.pdf", 2, None)


def test_text_on_record_and_images_are_shown_without_the_extra(project, lab, monkeypatch):
    project.write("b.png", sample("scan.png"))
    run(project, lab, "a.pdf", pdf("Only here: 12 EUR"), {"sum": 12}, context_files=["a.pdf", "b.png"])
    assert api.picture("read", "b.png", 1, None).data == sample("scan.png")
    for module in (documents, documents.reading):
        monkeypatch.setattr(module, "missing", lambda _: Mistake("It needs the extra", "Install it"))
    monkeypatch.setattr(documents.reading, "_reader", documents.reading.Reader())
    text, image = api.case("read", None).result.sources
    assert marked(text) == {"/sum": ("quote", 1, "12")} and "needs the extra" in text.note
    assert image.kind == "image" and api.picture("read", "b.png", 1, None).data == sample("scan.png")


def test_a_value_that_is_repeated_is_marked_in_its_own_row(project, lab):
    text = "Tea 5.00\nCake 5.00\nTotal 10.00\n"
    lines = [{"item": "Cake", "amount": 5}, {"item": "Tea", "amount": 5}]
    case = run(project, lab, "a.txt", text, {"lines": lines}, quoted=["/lines/*/*"])
    starts = {mark.pointer: mark.start for mark in case.sources[0].passages[0].marks}
    assert (starts["/lines/0/amount"], starts["/lines/1/amount"]) == (text.rindex("5.00"), text.index("5.00"))


def test_the_report_has_values_and_quotes_and_no_form(project, lab):
    schema = {"type": "object", "properties": {"days": {"type": "integer"}}}
    project.plan(rows(["Pay 30 days"], quoted=["/days"], output_schema=schema, approve=True))
    lab.on("row", gives({"days": 30, "to": "<b>ann@example.com</b>"}))
    haltline.run()
    project.cli("report", "--output", "report.html")
    shown = project.read("report.html").partition('<div class="result">')[2].partition("</section>")[0]
    assert "<q>30</q> in item" in shown and "&lt;b&gt;[redacted email]" in shown
    assert not any(tag in shown for tag in ("<textarea", "<button", "<img"))


@pytest.mark.parametrize("seed", range(20))
def test_a_long_text_keeps_its_marks_when_it_is_shortened(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices("abcdefg \n", k=20_000))
    starts = sorted(chance.sample(range(19_900), 6))
    marks = [Mark(f"/{start}", "quote", start, start + chance.randrange(1, 100)) for start in starts]
    passage = Passage("", text, marks=marks)
    _keep_surroundings(passage, 500)
    assert len(passage.text) < 14_000
    assert [passage.text[mark.start : mark.end] for mark in passage.marks] == [text[m.start : m.end] for m in marks]
    assert "".join(run for run, _ in passage.runs) == passage.text


def test_a_schema_that_holds_itself_and_a_very_long_list_end_in_json():
    schema = {
        "type": "object",
        "properties": {"parts": {"type": "array", "items": {"$ref": "#"}}, "next": {"$ref": "#"}},
    }
    controls = {each.pointer: each.control for each in walk(form_of(schema, {"next": {}}))}
    assert (controls["/next"], controls["/next/next"]) == ("object", "json")
    form = form_of({"properties": {"all": {"type": "array"}, "n": {"type": "number"}}}, {"all": [1] * 5000, "n": 1})
    assert [each.control for each in form.parts] == ["json", "number"]


def test_fields_are_removed_and_set_in_their_order():
    fields = {"-/a/0": "", "/a/0": "7", "=/b": "null", "-/c": ""}
    result, problems = with_fields({"a": [1, 2], "b": 1}, fields, ANY)
    assert (result, problems) == ({"a": [7], "b": "null"}, [("/c", "there is nothing to remove")])
