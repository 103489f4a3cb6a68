"""A Word file gives what a reader sees of it."""

import random
import re

import pytest
from office_files import CHART, CHART_TEXT, JPEG, PNG, docx, size, xml, zipped
from project import question

from haltline.documents import read, word
from haltline.protocol.faults import Faulted

RAISED = '<w:vertAlign w:val="superscript"/>'
LOWERED = '<w:vertAlign w:val="subscript"/>'
STRUCK = "<w:strike/>"


def run(text, look=""):
    return f"<w:r><w:rPr>{look}</w:rPr><w:t>{text}</w:t></w:r>"


def p(*runs, settings=""):
    runs = [one if one.startswith("<") else run(one) for one in runs]
    return f"<w:p><w:pPr>{settings}</w:pPr>{''.join(runs)}</w:p>"


def text(body, **parts):
    [page] = word.read(docx(body, **parts)).pages
    return page


def font(name):
    return f'<w:rFonts w:ascii="{name}"/>'


def symbol(name, code):
    return f'<w:r><w:sym w:font="{name}" w:char="{code}"/></w:r>'


@pytest.mark.parametrize(
    ("runs", "shown"),
    [
        (["$250", run("1", RAISED), " each"], "$250^(1) each"),
        (["10", run("-", RAISED), run("6 ", RAISED), "m"], "10^(-6) m"),
        (["H", run("2", LOWERED), "O"], "H_(2)O"),
        (["10", run("6", '<w:position w:val="6"/>')], "10^(6)"),
        (["10", run("6", '<w:position w:val="-3pt"/>')], "10_(6)"),
        (["10", run("6", '<w:position w:val="1"/>')], "106"),
        ([run("all of it", '<w:position w:val="8"/>')], "all of it"),
        (["1", run("st", RAISED), " Acme", run("®", RAISED), run(" ", RAISED), "x"], "1st Acme® x"),
        ([run("30", STRUCK), "60 days"], "[struck out: 30]60 days"),
        ([run("30 ", "<w:dstrike/>"), "60"], "[struck out: 30] 60"),
        ([run("30", '<w:strike w:val="0"/>'), "60"], "3060"),
        ([run("5 m", STRUCK), run("2", STRUCK + RAISED)], "[struck out: 5 m^(2)]"),
        (["5 ", run("m", font("Symbol")), "g"], "5 μg"),
        ([symbol("Symbol", "F0B3"), "5", run("\uf0b1", font("Symbol")), "1"], "≥5±1"),
        ([symbol("Wingdings", "F0FE"), symbol("Wingdings", "F0A8"), symbol("Wingdings 2", "0050")], "☑☐✓"),
        (["1", symbol("Odd Signs", "F041"), "2"], "1[not shown: Odd Signs symbol 41]2"),
        (['<w:r><x:symEx x:font="Segoe UI Emoji" x:char="1F60A"/></w:r>'], "😊"),
        ([f"<w:r><w:ruby><w:rt>{run('やま')}</w:rt><w:rubyBase>{run('山')}</w:rubyBase></w:ruby></w:r>"], "山^(やま)"),
        (["1", "<w:r><x:hologram/></w:r>", "<x:smell/>", "2"], "1[not shown: hologram][not shown: smell]2"),
        ([f"<x:wrapper>{run('inside')}</x:wrapper>"], "inside"),
        (["a", "<w:proofErr/><w:bookmarkStart/><w:r><w:softHyphen/><w:lastRenderedPageBreak/></w:r>", "b"], "ab"),
    ],
)
def test_lettering(runs, shown):
    assert text(p(*runs)) == shown


def test_the_text_is_the_same_wherever_word_cuts_its_runs():
    chance = random.Random(1)
    for _ in range(100):
        pieces = [
            ("".join(chance.choices("12 a", k=chance.randint(1, 4))), chance.choice(["", RAISED, LOWERED, STRUCK]))
            for _ in range(5)
        ]
        whole = text(p(*(run(letters, look) for letters, look in pieces)))
        assert whole == text(p(*(run(letter, look) for letters, look in pieces for letter in letters)))
        assert re.sub(r"\[struck out: |[\^_()\]]", "", whole) == "".join(letters for letters, _ in pieces).strip()


def test_a_look_comes_through_styles():
    styles = xml(
        "w:styles",
        f'<w:style w:styleId="Gone"><w:rPr>{STRUCK}</w:rPr></w:style>'
        '<w:style w:styleId="Old"><w:basedOn w:val="Gone"/></w:style>'
        f'<w:style w:styleId="Up"><w:rPr>{RAISED}</w:rPr></w:style>'
        '<w:style w:styleId="Secret"><w:rPr><w:vanish/></w:rPr></w:style>',
    )
    old, up, secret = (f'<w:rStyle w:val="{name}"/>' for name in ("Old", "Up", "Secret"))
    first = p(run("30", old), "60", run("1", up), run("9", secret))
    second = p("a ", run("b ", '<w:strike w:val="0"/>'), run("c", old), settings='<w:pStyle w:val="Old"/>')
    assert text(first + second, styles=styles) == "[struck out: 30]60^(1)\n\n[struck out: a] b c"


def m(tag, *content, settings=""):
    inner = "".join(one if one.startswith("<") else f"<m:r><m:t>{one}</m:t></m:r>" for one in content)
    return f"<m:{tag}><m:{tag}Pr>{settings}</m:{tag}Pr>{inner}</m:{tag}>"


def fraction(top, bottom):
    return m("f", m("num", top), m("den", bottom))


@pytest.mark.parametrize(
    ("parts", "shown"),
    [
        ([fraction("1", "2")], "1/2"),
        (["1", fraction("1", "2")], "1 1/2"),
        ([fraction("1", "2"), "x"], "(1/2)x"),
        ([fraction("1", "2"), fraction("3", "4")], "(1/2)(3/4)"),
        (["y=", fraction("a+b", "2c")], "y=(a+b)/(2c)"),
        ([fraction("(a)+(b)", fraction("1", "2"))], "((a)+(b))/(1/2)"),
        ([m("sSup", m("e", "10"), m("sup", "6"))], "10^(6)"),
        ([m("sSup", m("e", fraction("1", "2")), m("sup", "n"))], "(1/2)^(n)"),
        ([m("sSubSup", m("e", "x"), m("sub", "i"), m("sup", "2"))], "x_(i)^(2)"),
        ([m("rad", m("deg"), m("e", "2")), "+", m("rad", m("deg", "3"), m("e", "8"))], "√(2)+root(3, 8)"),
        ([m("nary", m("sub", "i=1"), m("sup", "n"), m("e", "i"), settings='<m:chr m:val="∑"/>')], "∑_(i=1)^(n) i"),
        ([m("nary", m("e", "x"))], "∫ x"),
        ([m("d", m("e", "0,1"), settings='<m:begChr m:val="["/>')], "[0,1)"),
        (["2", m("func", m("fName", "sin"), m("e", "x"))], "2 sin(x)"),
        ([m("m", m("mr", m("e", "1"), m("e", "2")), m("mr", m("e", "3"), m("e", "4")))], "matrix(1, 2; 3, 4)"),
        ([m("eqArr", m("e", "x&amp;=1"), m("e", "2=y"))], "x=1; 2=y"),
        ([m("limLow", m("e", "lim"), m("lim", "n→∞"))], "lim_(n→∞)"),
        ([m("borderBox", m("e", "3"), settings="<m:strikeH/>"), "4"], "[struck out: 3]4"),
        ([m("phant", m("e", "3"), settings='<m:show m:val="0"/>'), f"<w:del>{run('5')}</w:del>", "4"], "4"),
        (["<m:r><w:ins><m:t>2</m:t></w:ins></m:r>", "<m:r><w:del><m:t>3</m:t></w:del></m:r>", "x"], "2x"),
        ([m("knot", m("e", "3"))], "[not shown: knot in an equation]3"),
    ],
)
def test_equations(parts, shown):
    assert text(p(m("oMath", *parts))) == shown


def test_an_equation_does_not_touch_the_digits_beside_it():
    assert text(p("Take 1", m("oMath", fraction("1", "2")), "3 times.")) == "Take 1 1/2 3 times."


def field(code, result=None, form=""):
    def step(kind, inside=""):
        return f'<w:r><w:fldChar w:fldCharType="{kind}">{inside}</w:fldChar></w:r>'

    code = code if code.startswith("<") else f"<w:r><w:instrText>{code}</w:instrText></w:r>"
    shown = "" if result is None else step("separate") + run(result)
    return step("begin", form and f"<w:ffData>{form}</w:ffData>") + code + shown + step("end")


def control(settings, content):
    return f"<w:sdt><w:sdtPr>{settings}</w:sdtPr><w:sdtContent>{content}</w:sdtContent></w:sdt>"


CHOICES = '<w:listEntry w:val="Red"/><w:listEntry w:val="Blue"/>'
TICKED = '<x:checkbox><x:checked x:val="1"/></x:checkbox>'
PROMPT = '[empty field: its prompt is "Choose an item."]'


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (field("FORMCHECKBOX", form="<w:checkBox><w:checked/></w:checkBox>"), "[ticked]"),
        (field("FORMCHECKBOX", "", '<w:checkBox><w:default w:val="1"/></w:checkBox>'), "[ticked]"),
        (
            field("FORMCHECKBOX", form='<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>'),
            "[not ticked]",
        ),
        (field("FORMCHECKBOX", form='<w:name w:val="Check1"/><w:checkBox/>'), "[not ticked]"),
        (field("FORMDROPDOWN", form=f'<w:ddList><w:result w:val="1"/>{CHOICES}</w:ddList>'), "Blue"),
        (field("FORMDROPDOWN", form=f"<w:ddList>{CHOICES}</w:ddList>"), "Red"),
        (field("FORMTEXT", "B-22", '<w:name w:val="Order"/><w:textInput/>'), "[field Order: B-22]"),
        (field("FORMTEXT", "\u2002" * 5, "<w:textInput/>"), "[empty field]"),
        (field("FORMTEXT", "", '<w:name w:val="Order"/><w:textInput/>'), "[empty field Order]"),
        (run("1") + field("FORMDROPDOWN", form='<w:ddList><w:listEntry w:val="2"/></w:ddList>'), "1 2"),
        (field(field("MERGEFIELD sex", "F"), "Madam"), "Madam"),
        (field('SYMBOL 163 \\f "Symbol"'), "≤"),
        (field("MACROBUTTON NoMacro Your name"), "Your name"),
        (field("EQ \\f(1,2)"), "[not shown: the field EQ \\f(1,2)]"),
        (field('XE "index"') + run("a"), "a"),
        ('<w:r><w:fldChar w:fldCharType="begin"/></w:r>' + run("never ended"), "never ended"),
        (control(TICKED, run("☒")), "[ticked]"),
        (control(f'<w:alias w:val="Consent"/>{TICKED}', symbol("Wingdings", "F0FE")), "[ticked: Consent]"),
        (control('<x:checkbox><x:checked x:val="0"/></x:checkbox>', run("☐")), "[not ticked]"),
        (control('<w:alias w:val="Due"/><w:date/>', run("2 May") + run(" 2026")), "[field Due: 2 May 2026]"),
        (control("<w:showingPlcHdr/><w:dropDownList/>", run("Choose an item.")), PROMPT),
    ],
)
def test_fields_and_controls(content, shown):
    assert text(p(content)) == shown


def test_controls_around_cells_and_a_bar_in_one():
    cells = control(TICKED, f"<w:tc>{p('☒')}</w:tc>") + f"<w:tc>{p('a|b')}</w:tc>"
    cells += control("<w:showingPlcHdr/>", f"<w:tc>{p('Choose an item.')}</w:tc>")
    assert text(f"<w:tbl><w:tr>{cells}</w:tr></w:tbl>") == f"| [ticked] | a\\|b | {PROMPT} |"


def test_the_bullets_of_a_checklist():
    levels = [("\uf0fe", "Wingdings"), ("☐", "Arial"), ("\uf0b7", "Symbol")]
    design = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:numFmt w:val="bullet"/><w:lvlText w:val="{sign}"/>'
        f"<w:rPr>{font(name)}</w:rPr></w:lvl>"
        for depth, (sign, name) in enumerate(levels)
    )
    lists = f'<w:abstractNum w:abstractNumId="0">{design}</w:abstractNum>'
    lists += '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    items = [p("a", settings=f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="1"/></w:numPr>') for depth in range(3)]
    assert text("".join(items), numbering=xml("w:numbering", lists)) == "[ticked] a\n\n[not ticked] a\n\n- a"


def test_a_dropped_capital_belongs_to_its_word():
    capital = p(run("O", '<w:position w:val="-9"/>'), settings='<w:framePr w:dropCap="drop"/>')
    assert text(capital + p("nce")) == "Once"


def test_a_comment_is_a_note_with_its_author():
    comments = xml("w:comments", f'<w:comment w:id="4" w:author="Legal">{p("Too long.")}</w:comment>')
    body = p("60 days", '<w:r><w:commentReference w:id="4"/></w:r>')
    assert text(body, comments=comments) == "60 days[note: Legal comments: Too long.]"


def test_a_watermark_shows_and_a_header_that_is_turned_off_does_not():
    watermark = '<w:r><w:pict><v:shapetype/><v:shape><v:textpath string="DRAFT"/></v:shape></w:pict></w:r>'
    headers = {"header1": xml("w:hdr", p(watermark)), "header2": xml("w:hdr", p("First"))}
    section = '<w:headerReference w:type="default" r:id="header1"/><w:headerReference w:type="first" r:id="header2"/>'
    assert text(f"{p('a')}<w:sectPr>{section}</w:sectPr>", **headers) == "DRAFT\n\na"
    assert text(f"{p('a')}<w:sectPr>{section}<w:titlePg/></w:sectPr>", **headers) == "First\n\nDRAFT\n\na"


def drawing(content, width=1, height=1, settings=""):
    frame = f"<wp:extent {size(width, height)}/><wp:docPr {settings}/><a:graphic><a:graphicData>{content}"
    return f"<w:r><w:drawing><wp:inline>{frame}</a:graphicData></a:graphic></wp:inline></w:drawing></w:r>"


def picture(width=1, height=1, name="image1", settings=""):
    return drawing(
        f'<pic:pic><pic:blipFill><a:blip r:embed="{name}"/></pic:blipFill></pic:pic>', width, height, settings
    )


def shape(form):
    return f'<x:wsp><x:spPr><a:prstGeom prst="{form}"/></x:spPr></x:wsp>'


OBJECT = (
    '<w:r><w:object><v:shape><v:imagedata r:id="image1"/></v:shape><o:OLEObject ProgID="Equation.3"/></w:object></w:r>'
)


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (picture(settings='descr="A [red]&#10;seal"'), "a[picture: A (red) seal]b"),
        (picture(settings='hidden="1"'), "ab"),
        (drawing('<c:chart r:id="chart1"/>'), f"ab\n\n{CHART_TEXT}"),
        (drawing('<c:chart r:id="lost"/>'), "a[not shown: chart]b"),
        (drawing(shape("line")), "ab"),
        (drawing(f"<x:wgp>{shape('ellipse')}{shape('rightArrow')}</x:wgp>"), "a[not shown: 2 shapes]b"),
        (drawing("<x:contentPart/>"), "a[not shown: handwriting]b"),
        (drawing("<x:hologram/>", settings='descr="A cube"'), "a[not shown: hologram, A cube]b"),
        (OBJECT, "a[not shown: embedded object, Equation.3]b"),
    ],
)
def test_drawings(content, shown):
    document = word.read(docx(p("a", content, "b"), image1=PNG, chart1=xml("c:chartSpace", CHART)))
    assert (document.pages, document.scans, document.enclosures) == ([shown], [], [])


PAGE = p("The parties agree. " * 170)
OLD_SCAN = '<w:r><w:pict><v:shape style="width:450pt;height:9in"><v:imagedata r:id="image1"/></v:shape></w:pict></w:r>'
FIRST, SECOND = ("picture 1.png", PNG), ("picture 2.jpg", JPEG)


@pytest.mark.parametrize(
    ("body", "pictures"),
    [
        (p("Scanned on 2 May") + p(picture(6.5, 9)) + p(picture(6.5, 9, "image2")), [FIRST, SECOND]),
        (p("Receipt") + p(picture(1, 1, "image2")) + p(picture(3, 5)), [FIRST]),
        (p("Annex") + p(OLD_SCAN), [FIRST]),
        (PAGE * 10 + p(picture(4, 3, "image2")) + p(picture(6.5, 9)), [FIRST]),
        (p(picture(6.5, 9, "elsewhere")), [("picture 1", b"")]),
        (p(picture(2, 1)) + p("Thank you."), []),
        (PAGE + p(picture(6.5, 4.8)), []),
    ],
    ids=["stamped", "receipt", "old drawing", "annex", "linked", "logo", "screenshot"],
)
def test_which_pictures_are_scans(body, pictures):
    document = read("a.docx", docx(body, image1=PNG, image2=JPEG))
    assert [(one.name, one.data) for one in document.enclosures] == pictures
    assert document.scans == ([1] if pictures else [])


def compound(stream):
    return bytes.fromhex("d0cf11e0a1b11ae1") + stream.encode("utf-16-le")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (compound("WordDocument"), "but in an older format of Office (.doc). Open it and save it as .docx."),
        (compound("DRMEncryptedTransform EncryptedPackage"), "rights management"),
        (b"{\\rtf1 a}", "but RTF. Open it"),
        (b"\xef\xbb\xbf\r\n<HTML>", "but a web page. Open it"),
        (b"%PDF-1.7", "but a .pdf file. Change its name"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (zipped({"mimetype": "application/vnd.oasis.opendocument.text"}), "OpenDocument file (.odt). Open it"),
        (zipped({"xl/workbook.xml": "<workbook/>"}), "but a .xlsx file"),
        (zipped({"a.docx": ""}), "Unpack it"),
        (docx("<w:p>"), "is damaged in its part"),
        (docx('<w:sectPr><w:headerReference r:id="lost"/></w:sectPr>'), "lacks a part"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_told_why(data, words):
    with pytest.raises(Faulted) as raised:
        read("a.docx", data)
    assert words in raised.value.fault.message


@pytest.mark.parametrize(
    ("content", "parts", "cause"),
    [
        (picture(6, 9), {}, "it only links to its picture"),
        (picture(6, 9), {"image1": b"II*\0"}, "no model takes that type of picture"),
        (drawing(shape("star5"), 6, 9), {}, "what it shows is drawn"),
    ],
    ids=["linked", "tiff", "shapes"],
)
def test_a_scan_with_no_picture_to_send_halts_with_its_true_cause(project, lab, content, parts, cause):
    project.write("a.docx", docx(f"<w:p>{content}</w:p>", **parts))
    project.plan(question("a", context_files=["a.docx"]))
    project.cli("run", code=3)
    assert (project.fault("a"), lab.seen()) == (("bad_input", "no_text"), [])
    assert cause in project.cli("inspect", "a").replace("\n", " ")
