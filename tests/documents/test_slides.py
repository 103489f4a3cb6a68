"""A slide gives what its audience sees."""

import pytest
from lab import gives
from office_files import CHART, CHART_TEXT, JPEG, PNG, pptx, size, slide, xml
from project import question
from shown import parts, words

import haltline
from haltline.documents import slides

NUMBER = '<a:fld type="slidenum"><a:t>#</a:t></a:fld>'


def run(text, look="", inside=""):
    return f"<a:r><a:rPr {look}>{inside}</a:rPr><a:t>{text}</a:t></a:r>"


def box(*lines, holds="", settings="", style=""):
    body = "".join(f"<a:p>{line if line.startswith('<') else run(line)}</a:p>" for line in lines)
    names = f"<p:nvSpPr><p:cNvPr {settings}/><p:nvPr>{holds and f'<p:ph {holds}/>'}</p:nvPr></p:nvSpPr>"
    return f"<p:sp>{names}<p:txBody><a:lstStyle>{style}</a:lstStyle>{body}</p:txBody></p:sp>"


def picture(width, height, name="image1", more=""):
    place = f"<a:xfrm><a:ext {size(width, height)}/></a:xfrm>" if width else ""
    names = f"<p:nvPicPr><p:cNvPr/><p:nvPr>{more}</p:nvPr></p:nvPicPr>"
    return f'<p:pic>{names}<p:blipFill><a:blip r:embed="{name}"/></p:blipFill><p:spPr>{place}</p:spPr></p:pic>'


def frame(content, width=1, height=1):
    graphic = f"<a:graphic><a:graphicData>{content}</a:graphicData></a:graphic>"
    return f"<p:graphicFrame><p:xfrm><a:ext {size(width, height)}/></p:xfrm>{graphic}</p:graphicFrame>"


def numbered(text, form="arabicPeriod", level=0):
    return f'<a:pPr lvl="{level}"><a:buAutoNum type="{form}"/></a:pPr>{run(text)}'


def pages(*contents, **parts):
    return slides.read(pptx(*contents, **parts)).pages


FRACTION = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
ARROW = '<p:cxnSp><p:spPr><a:prstGeom prst="line"/><a:ln><a:tailEnd type="triangle"/></a:ln></p:spPr></p:cxnSp>'
CHANGED = run("30", 'strike="sngStrike"') + run("60")
CELL = f"<a:tc><a:txBody><a:p>{CHANGED}</a:p></a:txBody></a:tc>"


@pytest.mark.parametrize(
    ("shapes", "shown"),
    [
        (box(run("$250") + run("1", 'baseline="30000"')), "$250^(1)"),
        (box(run("CO") + run("2", 'baseline="-25%"') + run("!", 'baseline="0"')), "CO_(2)!"),
        (box(run("30", 'strike="dblStrike"') + run("60", 'strike="noStrike"')), "[struck out: 30]60"),
        (box("30", style='<a:lvl1pPr><a:defRPr strike="sngStrike"/></a:lvl1pPr>'), "[struck out: 30]"),
        (frame(f"<a:tbl><a:tr>{CELL}</a:tr></a:tbl>"), "| [struck out: 30]60 |"),
        (box(run("\uf0fc done", inside='<a:sym typeface="Wingdings"/>')), "✓ done"),
        (box(run("Take 1") + f"<x:m><m:oMath>{FRACTION}</m:oMath></x:m>"), "Take 1 1/2"),
        (
            box(numbered("a"), numbered("b", "alphaLcParenR", 1), numbered("c"), "d", numbered("e")),
            "1. a\na) b\n2. c\nd\n1. e",
        ),
        (box(f'<a:pPr><a:buFont typeface="Wingdings"/><a:buChar char="þ"/></a:pPr>{run("a")}'), "[ticked] a"),
        (frame('<c:chart r:id="chart1"/>'), CHART_TEXT),
        (box("a") + box("secret", settings='hidden="1"') + box("", holds='type="body"'), "a"),
        (box("a") + ARROW * 3, "a\n\n[not shown: 3 shapes]"),
        (picture(1, 1) + picture(9, 7, more="<a:videoFile/>"), "[picture]\n\n[not shown: video]"),
        (frame('<p:oleObj progId="Excel.Sheet.12"/>'), "[not shown: embedded object, Excel.Sheet.12]"),
        (frame("<x:hologram/>") + "<p:contentPart/>", "[not shown: hologram]\n\n[not shown: handwriting]"),
    ],
)
def test_what_a_slide_shows(shapes, shown):
    assert pages(slide(shapes), image1=PNG, chart1=xml("c:chartSpace", CHART)) == [shown]


def test_fixed_text_comes_from_the_layout_and_the_master():
    prompt = box("Click to edit", holds='idx="1"', style='<a:lvl1pPr><a:buAutoNum type="romanUcPeriod"/></a:lvl1pPr>')
    templates = {
        "slideLayout1": slide(prompt + box("In thousands"), "p:sldLayout"),
        "slideMaster1": slide(box("Confidential") + picture(1, 1) + ARROW + box(NUMBER), "p:sldMaster"),
    }
    first, second = slide(box("a", holds='idx="1"')), slide(box("b"), settings='showMasterSp="0"')
    assert pages(first, second, **templates) == ["I. a\n\nIn thousands\n\nConfidential", "b"]


def test_a_slides_number_is_given_only_if_it_is_not_its_place():
    numbered_slide = slide(box("a") + box(NUMBER, holds='type="sldNum"'))
    assert pages(numbered_slide) == ["a"]
    assert pages(numbered_slide, settings='firstSlideNum="40"') == ["a\n\n40"]


def test_a_hidden_slide_says_so():
    assert pages(slide(box("a"), settings='show="0"')) == ["[note: this slide is hidden in the show]\n\na"]


def test_comments_of_the_old_kind_and_the_new():
    reply = f'<x:replyLst><x:reply authorId="2"><x:txBody><a:p>{run("Yes.")}</a:p></x:txBody></x:reply></x:replyLst>'
    new = f'<x:cm authorId="1">{reply}<x:txBody><a:p>{run("Net?")}</a:p></x:txBody></x:cm>'
    parts = {
        "comments1": xml("p:cmLst", f'<p:cm authorId="1"><p:text>Old.</p:text></p:cm>{new}'),
        "authors": xml("x:authorLst", '<x:author id="1" name="Legal"/>'),
    }
    assert pages(slide(""), **parts) == ["[note: Legal comments: Old.]\n\n[note: Legal comments: Net?]\n\n[note: Yes.]"]


TITLE = box("Results", holds='type="title"')
POINTS = box("Sales rose in every region.", "Costs fell.")
BACKGROUND = '<p:bg><p:bgPr><a:blipFill><a:blip r:embed="image1"/></a:blipFill></p:bgPr></p:bg>'
SCALE = f"<p:grpSpPr><a:xfrm><a:ext {size(8, 6)}/><a:chExt {size(1, 1)}/></a:xfrm></p:grpSpPr>"


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (slide(TITLE + picture(8, 5)), ["slide 2.png"]),
        (slide(picture(10, 7.5) + box("Page 4")), ["slide 2.png"]),
        (slide("", before=BACKGROUND), ["slide 2.png"]),
        (slide(TITLE + picture(0, 0, more='<p:ph idx="1"/>')), ["slide 2.png"]),
        (slide(f"{TITLE}<p:grpSp>{SCALE}{picture(1, 1)}</p:grpSp>"), ["slide 2.png"]),
        (slide(TITLE + picture(4, 6) + picture(4, 6, "image2")), ["slide 2, picture 1.png", "slide 2, picture 2.jpg"]),
        (slide(TITLE + frame(f"<p:oleObj>{picture(9, 6)}</p:oleObj>", 9, 6)), ["slide 2.png"]),
        (slide(picture(10, 7.5) + TITLE + POINTS), []),
        (slide(picture(10, 7.5) + box("Results", holds='type="ctrTitle"')), []),
        (slide(TITLE, before=BACKGROUND), []),
        (slide(TITLE + POINTS + picture(4, 3)), []),
        (slide(picture(2, 1)), []),
    ],
    ids=lambda value: "" if isinstance(value, str) else str(len(value)),
)
def test_which_slides_are_mostly_picture(content, names):
    layout = slide(picture(9, 6, more='<p:ph idx="1"/>'), "p:sldLayout")
    document = slides.read(pptx(slide(POINTS), content, image1=PNG, image2=JPEG, slideLayout1=layout))
    assert [one.name for one in document.enclosures] == names
    assert [(one.page, one.data) for one in document.enclosures] == [(2, PNG), (2, JPEG)][: len(names)]
    assert document.scans == ([2] if names else [])


def test_the_model_gets_the_picture_of_a_scanned_slide_beside_the_text(project, lab):
    deck = pptx(slide(POINTS + picture(1, 1, "image2")), slide(TITLE + picture(8, 5)), image1=PNG, image2=JPEG)
    project.write("deck.pptx", deck)
    project.plan(question("a", context_files=["deck.pptx"]))
    lab.on("a", gives({}))
    haltline.run()
    (seen,) = lab.seen()
    assert parts(seen) == [PNG]
    assert "Costs fell.\n\n[picture]" in words(seen)
