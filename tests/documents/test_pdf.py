"""The text of a PDF holds what a reader sees on its pages."""

import io
import random
import zlib
from pathlib import Path

import pytest
from PIL import Image

from haltline.documents import pdf
from haltline.protocol.faults import Faulted

SAMPLES = Path(__file__).parent / "samples"


def sample(name):
    return (SAMPLES / name).read_bytes()


def stream(content, keys=""):
    return f"<<{keys}/Length {len(content)}>>\nstream\n{content}\nendstream"


def image(shade):
    pixels = zlib.compress(bytes(shade(x, y) for y in range(330) for x in range(255))).hex() + ">"
    keys = "/Subtype/Image/Width 255/Height 330/ColorSpace/DeviceGray/BitsPerComponent 8"
    return stream(pixels, keys + "/Filter[/ASCIIHexDecode/FlateDecode]")


FONTS = {
    "F": "/Subtype/Type1/BaseFont/Helvetica",
    "Z": "/Subtype/Type1/BaseFont/ZapfDingbats",
    "W": "/Subtype/TrueType/BaseFont/ABCDEF+Wingdings-Regular/Encoding/WinAnsiEncoding",
    "U": "/Subtype/Type1/BaseFont/Helvetica/Encoding<</Differences[65/g1/g2/uniE001]>>",
}
RESOURCES = "<</Font<<{}>>/XObject<</Scan 4 0 R/Tint 5 0 R/Inner 6 0 R>>/Properties<</Layer 8 0 R>>>>".format(
    "".join(f"/{name}<</Type/Font{keys}>>" for name, keys in FONTS.items())
)
SHARED = [
    RESOURCES,
    image(lambda x, y: 0 if y % 8 < 3 and x % 4 < 2 else 255),
    image(lambda x, y: 200 + y // 8),
    stream("/Scan Do", "/Subtype/Form/BBox[0 0 1 1]/Resources 3 0 R"),
    stream("BT /F 12 Tf 2 5 Td (PAID) Tj ET", "/Subtype/Form/BBox[0 0 100 20]/Resources 3 0 R"),
    "<</Type/OCG/Name(Draft)>>",
]
SAYS_PAID = "/AP<</N 7 0 R>>"


def read(*contents, annotations=(), form=None, catalog="", page=""):
    """Each content is a page. `form` has further keys of a form whose fields are the annotations."""
    objects = ["", "", *SHARED, *(f"<</Type/Annot{keys}>>" for keys in annotations)]
    listed = " ".join(f"{9 + number} 0 R" for number in range(len(annotations)))
    kids = []
    for content in contents:
        objects.append(stream(content))
        keys = f"/MediaBox[0 0 612 792]/Resources 3 0 R/Contents {len(objects)} 0 R/Annots[{listed}]{page}"
        objects.append(f"<</Type/Page/Parent 2 0 R{keys}>>")
        kids.append(f"{len(objects)} 0 R")
    if form is not None:
        catalog += f"/AcroForm<</Fields[{listed}]/DR 3 0 R/DA(/F 12 Tf 0 g){form}>>"
    objects[:2] = f"<</Type/Catalog/Pages 2 0 R{catalog}>>", f"<</Type/Pages/Count {len(kids)}/Kids[{' '.join(kids)}]>>"
    body, table = "%PDF-1.7\n", "0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    size = len(objects) + 1
    end = f"xref\n0 {size}\n{table}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return pdf.read((body + end).encode())


def at(x, y, text, style=""):
    return f"q BT /F 12 Tf {style} {x} {y} Td ({text}) Tj ET Q "


def line(*parts):
    """A part is a text, or a text with its size and its rise."""
    sized = [(part, 12, 0) if isinstance(part, str) else part for part in parts]
    return "BT 72 700 Td " + "".join(f"/F {size} Tf {rise} Ts ({text}) Tj " for text, size, rise in sized) + "ET "


def prose(lines, style=""):
    words = "The tenant shall give the landlord sufficient notice in writing"
    return "".join(at(72, 680 - 16 * number, f"{words} {number}", style) for number in range(lines))


def test_a_pdf_that_only_restricts_copying_is_read_and_one_with_a_password_is_not():
    restricted, plain = pdf.read(sample("restricted.pdf")), pdf.read(sample("invoice.pdf"))
    assert (restricted.is_restricted, plain.is_restricted) == (True, False)
    assert restricted.pages == plain.pages
    with pytest.raises(Faulted, match="is encrypted"):
        pdf.read(sample("encrypted.pdf"))


@pytest.mark.parametrize("name", ["scan.pdf", "restricted.pdf"])
def test_a_page_is_drawn_the_same_every_time(name):
    splitter = pdf.Splitter()
    picture = splitter.picture(sample(name), 1)
    assert picture == splitter.picture(b"", 1) == splitter.picture(sample(name), 1)
    splitter.close()
    image = Image.open(io.BytesIO(picture.data))
    assert picture.name == {"PNG": "page-1.png", "JPEG": "page-1.jpg"}[image.format]
    assert max(image.size) == 1568
    assert image.convert("L").getextrema()[0] < 100


DAYS = at(72, 700, "within 30 60 days")  # "30" lies between 107 and 120
BOX = "72 699 10 10 re S "
SHOWN = [
    (line("$250", ("1", 8, 4), " a month"), "$250^(1) a month"),
    (line("10", ("6", 12, 4)), "10^(6)"),
    (line("H", ("2", 8, -2), "O"), "H_(2)O"),
    (line(("1", 8, 4), "See above"), "^(1)See above"),
    (line("S", ("MALL", 9, 0)), "SMALL"),
    (DAYS + "107 703 13.5 0.6 re f", "within [struck out: 30] 60 days"),
    (DAYS + "107 703.5 m 120.5 703.5 l S", "within [struck out: 30] 60 days"),
    (DAYS + "107 698 13.5 0.6 re f", "within 30 60 days"),
    (DAYS + "40 703 500 0.6 re f", "within 30 60 days"),
    (DAYS + "1 g 105 696 17 16 re f", "within [not shown: covered text] 60 days"),
    (DAYS + "0 g 105 696 17 16 re f", "within [not shown: covered text] 60 days"),
    (at(72, 700, "30") + "q 1 g 70 696 20 16 re f Q " + at(73, 700, "60"), "[not shown: covered text]60"),
    (DAYS + "0 0 5 5 re W n 0 g 60 690 200 30 re f", "within 30 60 days"),
    (DAYS + at(72, 600, "white", "1 g") + at(72, 500, "unseen", "3 Tr") + at(700, 400, "off"), "within 30 60 days"),
    ("60 690 200 30 re f " + at(72, 700, "white on black", "1 g"), "white on black"),
    (BOX + at(90, 700, "Smoker"), "[not ticked] Smoker"),
    (BOX + "72 699 m 82 709 l S 72 709 m 82 699 l S " + at(90, 700, "Smoker"), "[ticked] Smoker"),
    (at(72, 700, "4", "/Z 12 Tf") + at(90, 700, "Smoker"), "✔ Smoker"),
    (at(72, 700, "\\376", "/W 12 Tf") + at(90, 700, "Yes") + at(130, 700, "\\250", "/W 12 Tf"), "☑ Yes ☐"),
    (DAYS + at(200, 700, "xABCx", "/U 12 Tf"), "within 30 60 days x[not shown: unreadable text]x"),
    (DAYS + "q 90 0 0 90 72 590 cm /Scan Do Q " + at(72, 560, "End"), "within 30 60 days\n[picture]\nEnd"),
    (DAYS + "72 600 m 100 650 140 560 180 620 c S", "within 30 60 days\n[picture: a drawing]"),
    ("BT /Z 12 Tf 72 700 Td [(4) -4000 (8)] TJ /F 12 Tf 16 0 Td [(Yes) -3300 (No)] TJ ET", "✔ Yes ✘ No"),
    (at(72, 700, '!"#$ %&\'# "$!'), "[not shown: unreadable text]"),
    (at(72, 700, "pay") + "95 697 40 12 re f " + at(140, 700, "now"), "pay [not shown: blacked out] now"),
    (DAYS + "0.5 g 72 500 20 40 re f 100 500 20 70 re f 128 500 20 55 re f", "within 30 60 days\n[picture: a drawing]"),
    (at(72, 700, "Lamp 2") + at(200, 700, "380.00"), "Lamp 2\t380.00"),
    (at(72, 700, "Total 2 380.00"), "Total 2 380.00"),
]


@pytest.mark.parametrize(("content", "text"), SHOWN, ids=[text for _, text in SHOWN])
@pytest.mark.parametrize("is_turned", [False, True])
def test_the_text_says_what_the_page_shows(content, text, is_turned):
    found = (
        read(f"0 1 -1 0 792 0 cm {content}", page="/Rotate 90/MediaBox[0 0 792 612]") if is_turned else read(content)
    )
    assert found.pages == [text]


WIDGET = "/Subtype/Widget/Rect[200 696 300 712]/T(q)"
TICK = WIDGET + "/FT/Btn/AP<</N<</Yes 7 0 R>>>>"
FIELDS = [
    (WIDGET + "/FT/Tx/V(Oak [hurst])", "[field q: Oak (hurst)]"),
    (WIDGET + "/FT/Tx/TU(Surname:)/V(PAID)" + SAYS_PAID, "[field Surname: PAID]"),
    (WIDGET + "/FT/Tx", "[empty field q]"),
    (WIDGET + "/FT/Tx/Ff 8192/V(secret)", "[not shown: the password field q]"),
    (WIDGET + "/FT/Ch/Ff 131072/Opt[[(no)(Norway)][(pt)(Portugal)]]/V(pt)", "[field q: Portugal]"),
    (WIDGET + "/FT/Ch/Ff 2097152/Opt[(a)(b)(c)]/V[(a)(c)]", "[field q: a; c]"),
    (TICK + "/AS/Yes/V/Yes", "[ticked: q]"),
    (TICK + "/AS/Off/V/Off", "[not ticked: q]"),
    (TICK + "/Ff 49152/AS/Yes/V/Yes", "[ticked: q]"),
    (WIDGET + "/FT/Tx/V(hidden)/F 2", ""),
]


@pytest.mark.parametrize(("keys", "mark"), FIELDS, ids=[mark for _, mark in FIELDS])
def test_a_field_stands_beside_its_label(keys, mark):
    found = read(at(72, 700, "Label") + at(72, 600, "End"), annotations=[keys], form="")
    assert found.pages == [f"Label {mark}".strip() + "\nEnd"]


def test_fields_are_read_though_the_form_that_listed_them_is_lost():
    found = read(at(72, 700, "Label"), annotations=[TICK + "/AS/Yes", WIDGET + "/FT/Tx/V(Oak)"])
    assert found.pages == ["Label [ticked: q] [field q: Oak]"]


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ("/StrikeOut/QuadPoints[106 711 121 711 106 697 121 697]", "within [struck out: 30] 60 days"),
        ("/Text/Contents(Not agreed)", "within 30 60 days\n[note: Not agreed]"),
        ("/Stamp" + SAYS_PAID, "within 30 60 days\nPAID"),
        ("/Stamp/Name/Draft", "within 30 60 days\n[note: stamped Draft]"),
        ("/Stamp/F 32" + SAYS_PAID, "within 30 60 days"),
        ("/Movie", "within 30 60 days\n[not shown: an annotation]"),
        ("/Link", "within 30 60 days"),
    ],
)
def test_what_lies_on_top_of_a_page_is_shown(keys, text):
    assert read(DAYS, annotations=[f"/Rect[72 600 172 620]/Subtype{keys}"]).pages == [text]


@pytest.mark.parametrize(("state", "more"), [("ON", "\nDraft"), ("OFF", "")])
def test_a_layer_is_read_if_it_is_switched_on(state, more):
    layers = f"/OCProperties<</OCGs[8 0 R]/D<</{state}[8 0 R]>>>>"
    found = read(f"{DAYS} /OC /Layer BDC {at(72, 600, 'Draft')} EMC", catalog=layers)
    assert found.pages == ["within 30 60 days" + more]


def test_an_xfa_form_is_not_passed_off_as_read():
    for catalog in ("/NeedsRendering true", ""):
        with pytest.raises(Faulted, match="is an XFA form"):
            read(at(72, 700, "Please wait..."), form="/XFA 7 0 R", catalog=catalog)
    assert read(DAYS, form="/XFA 7 0 R").pages == ["within 30 60 days"]


def whole_page(name):
    return f"q 612 0 0 792 0 0 cm /{name} Do Q "


HEADER = at(36, 776, "Envelope 7C41")
STRIPS = "".join(f"q 612 0 0 99 0 {99 * number} cm /Scan Do Q " for number in range(8))
OUTLINES = "".join(
    f"{x} {y} m {x + 2} {y + 9} {x + 4} {y + 9} {x + 6} {y} c h f "
    for x in range(72, 500, 8)
    for y in range(400, 680, 14)
)
PAGES = {
    "under a header": (whole_page("Scan") + HEADER, True),
    "under a stamp": (whole_page("Scan") + prose(3), True),
    "in strips": (STRIPS + HEADER, True),
    "in a form": (whole_page("Inner") + HEADER, True),
    "a receipt": ("q 250 0 0 400 72 200 cm /Scan Do Q " + at(72, 650, "Exhibit A"), True),
    "outlines": (OUTLINES + HEADER, True),
    "undecodable": (at(72, 700, "ABAB ABBA", "/U 12 Tf") + HEADER, True),
    "recognised": (whole_page("Scan") + prose(30, "3 Tr"), False),
    "recognised, underneath": (prose(30) + whole_page("Scan"), False),
    "on a background": (whole_page("Tint") + prose(2), False),
    "with a logo": ("q 90 0 0 60 72 710 cm /Scan Do Q " + prose(1), False),
    "painted white": ("1 g 0 0 612 792 re f", False),
}


@pytest.mark.parametrize("name", PAGES)
def test_a_page_that_is_mostly_picture_is_a_scan(name):
    content, is_scan = PAGES[name]
    found = read(content)
    assert found.scans == ([1] if is_scan else [])
    assert "notice in writing 29" in found.pages[0] or "recognised" not in name


@pytest.mark.parametrize("seed", range(5))
def test_headers_footers_and_page_numbers_are_told_from_the_body(seed):
    chance = random.Random(seed)
    first, footer = chance.randrange(1, 900), chance.choice(["{}", "- {} -", "Page {} of 999", "Lease, sheet {}"])
    running = [["Left" if number % 2 else "Right", footer.format(first + number)] for number in range(4)]
    pages = [
        at(72, 760, head) + at(72, 720, f"Rent {7 * number}") + at(72, 90, str(5000 - 9 * number)) + at(300, 40, foot)
        for number, (head, foot) in enumerate(running)
    ]
    assert read(*pages).running_lines == running
