"""Makes the files here, and those of examples/invoices. It needs LibreOffice, poppler and uv; the tests do not."""

import json
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

HERE = Path(__file__).parent
SPACES = {
    "office": "office",
    "text": "text",
    "table": "table",
    "style": "style",
    "draw": "drawing",
    "presentation": "presentation",
    "svg": "svg-compatible",
    "fo": "xsl-fo-compatible",
}


def open_document(kind, body, styles=""):
    spaces = " ".join(f'xmlns:{key}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for key, name in SPACES.items())
    return (
        f'<?xml version="1.0" encoding="UTF-8"?><office:document {spaces} xmlns:dc="http://purl.org/dc/elements/1.1/" '
        f'office:version="1.3" office:mimetype="application/vnd.oasis.opendocument.{kind}">'
        f"{styles}<office:body><office:{kind}>{body}</office:{kind}></office:body></office:document>"
    )


def p(text, style="Standard"):
    return f'<text:p text:style-name="{style}">{text}</text:p>'


def cell(content, columns=1, rows=1):
    spans = f'table:number-columns-spanned="{columns}" table:number-rows-spanned="{rows}"'
    return f"<table:table-cell {spans}>{content}</table:table-cell>"


def cells(*texts):
    return "".join(cell(p(text)) for text in texts)


def table(columns, *rows):
    lines = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    return f'<table:table><table:table-column table:number-columns-repeated="{columns}"/>{lines}</table:table>'


def listed(*items):
    inner = "".join(f"<text:list-item>{item}</text:list-item>" for item in items)
    return f'<text:list text:style-name="Clauses">{inner}</text:list>'


def note(kind, text):
    return f'<text:note text:note-class="{kind}"><text:note-body>{p(text)}</text:note-body></text:note>'


def change(name, kind, content=""):
    info = (
        "<office:change-info><dc:creator>Legal</dc:creator><dc:date>2026-03-01T00:00:00</dc:date></office:change-info>"
    )
    return f'<text:changed-region text:id="{name}"><text:{kind}>{info}{content}</text:{kind}></text:changed-region>'


def frame(content, top, more=""):
    return f'<draw:frame svg:x="2cm" svg:y="{top}cm" svg:width="15cm" svg:height="2cm" {more}>{content}</draw:frame>'


def box(text, top, more=""):
    return frame(f"<draw:text-box>{p(text)}</draw:text-box>", top, more)


def page_styles(header="", footer=""):
    return f"""<office:automatic-styles>
    <style:style style:name="NewPage" style:family="paragraph">
      <style:paragraph-properties fo:break-before="page"/></style:style>
    <style:page-layout style:name="A4"><style:page-layout-properties fo:page-width="21cm" fo:page-height="29.7cm"
      fo:margin="2cm"/></style:page-layout></office:automatic-styles>
    <office:master-styles><style:master-page style:name="Standard" style:page-layout-name="A4">
      <style:header>{p(header)}</style:header><style:footer>{p(footer)}</style:footer>
    </style:master-page></office:master-styles>"""


COVERED = "<table:covered-table-cell/>"

INVOICE = open_document(
    "text",
    p("Invoice 2026-0412")
    + p("Example Lamps Ltd, Café Street 7")
    + table(3, cells("Item", "Quantity", "Amount"), cells("Desk lamp", "2", "38.00"), cells("Bulb", "1", "3.20"))
    + p("Total due: 41.20 EUR"),
    page_styles(),
)
CONTRACT = open_document(
    "text",
    p("Payment is due within 30 days of the first delivery.")
    + p("The office bears no respon-<text:line-break/>sibility for third-<text:line-break/>party goods.", "NewPage")
    + p("Either side may end this contract with 60 days of notice.", "NewPage"),
    page_styles(),
)
REPORT = open_document(
    "text",
    f"<text:tracked-changes>{change('old', 'deletion', p('60'))}{change('new', 'insertion')}</text:tracked-changes>"
    + p(
        'Payment is due in <text:change text:change-id="old"/><text:change-start text:change-id="new"/>30'
        f'<text:change-end text:change-id="new"/> days.{note("footnote", "Working days.")}'
    )
    + p("Prices " + box("In a box", 1, 'text:anchor-type="char"') + f"are fixed.{note('endnote', 'Until June.')}")
    + table(
        3,
        cell(p("Region"), rows=2) + cell(p("Sales"), columns=2) + COVERED,
        COVERED + cells("Q1", "Q2"),
        cells("North") + cell(table(2, cells("lamps", "4"), cells("bulbs", "5"))) + cells("12"),
    )
    + p("The end."),
    page_styles("Sales report", "Confidential"),
)
CLAUSES = open_document(
    "text",
    listed(p("Payment") + listed(p("In euros") + listed(p("by bank"), p("by card")), p("On time")), p("Notice"))
    + p("Annex")
    + listed(p("Prices") + listed(p("Lamps"))),
    """<office:automatic-styles><text:list-style style:name="Clauses">
    <text:list-level-style-number text:level="1" style:num-format="1" style:num-suffix="."/>
    <text:list-level-style-number text:level="2" style:num-format="1" text:display-levels="2"/>
    <text:list-level-style-number text:level="3" style:num-format="i" style:num-prefix="(" style:num-suffix=")"/>
    </text:list-style></office:automatic-styles>""",
)
SLIDES = open_document(
    "presentation",
    "<draw:page>"
    + box("Sales rose.", 5)
    + box("Results", 1, 'presentation:class="title" presentation:style-name="Title"')
    + f"<draw:g>{box('First in a group', 8)}<draw:g>{box('Deeper', 10)}{box('Last in a group', 12)}</draw:g></draw:g>"
    + "<presentation:notes>"
    + box("Speak slowly.", 12, 'presentation:class="notes" presentation:style-name="Notes"')
    + "</presentation:notes></draw:page><draw:page>"
    + frame(table(3, cell(p("Sales"), columns=2) + COVERED + cells("Sum"), cells("4", "5", "9")), 2)
    + "</draw:page>",
    """<office:automatic-styles><style:style style:name="Title" style:family="presentation"/>
    <style:style style:name="Notes" style:family="presentation"/></office:automatic-styles>""",
)


def convert(source, target, export_filter=None, **options):
    """Have LibreOffice save an OpenDocument text or presentation as the target."""
    form = target.suffix[1:]
    if export_filter:
        typed = {
            name: {"type": "boolean" if isinstance(value, bool) else "string", "value": value}
            for name, value in options.items()
        }
        form += f":{export_filter}:{json.dumps(typed)}"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, target.stem + (".fodp" if target.suffix == ".pptx" else ".fodt"))
        path.write_text(source)
        command = ["soffice", f"-env:UserInstallation=file://{scratch}/profile", "--headless", "--convert-to", form]
        subprocess.run([*command, "--outdir", target.parent, path], check=True)


EXAMPLE_INVOICES = {
    "lamps.pdf": ("Example Lamps Ltd", "L-2041", "2026-03-02", [("Desk lamp", 2, 38.00), ("Bulb", 1, 3.20)]),
    "paper.docx": ("Sample Paper Mill", "P-0077", "2026-03-09", [("Copy paper", 10, 54.50), ("Envelopes", 4, 18.00)]),
    "freight.pdf": ("Specimen Freight Co", "F-5310", "2026-03-16", [("Pallet", 3, 420.00), ("Insurance", 1, 35.75)]),
    "coffee.docx": ("Placeholder Coffee", "C-1188", "2026-03-23", [("Beans", 6, 87.60), ("Filters", 2, 5.80)]),
}


def printed_invoice(seller, number, date, lines, total):
    """A PDF with a letterhead and a ruled table. Its places are in points."""
    navy, grey, black = "0.11 0.21 0.34", "0.78 0.81 0.84", "0.1 0.1 0.1"

    def words(x, y, text, font="/Plain 12", colour=black):
        return f"BT {colour} rg {font} Tf {x:.1f} {y} Td ({text}) Tj ET\n"

    def figure(right, y, text):
        return words(right - sum(3.34 if sign == "." else 6.67 for sign in text), y, text)

    def rule(y, width, colour):
        return f"{colour} RG {width} w 72 {y} m 472 {y} l S\n"

    drawing = words(72, 750, f"Seller: {seller}", "/Bold 20", navy) + rule(734, 2, navy)
    drawing += words(72, 702, f"Invoice number: {number}") + words(72, 680, f"Date: {date}")
    for x, heading in [(72, "Item"), (311, "Quantity"), (426, "Amount")]:
        drawing += words(x, 628, heading, "/Bold 12", navy)
    drawing, y = drawing + rule(617, 1, navy), 597
    for item, quantity, amount in lines:
        drawing += words(72, y, item) + figure(360, y, str(quantity)) + figure(472, y, f"{amount:.2f}")
        drawing, y = drawing + rule(y - 12, 0.5, grey), y - 32
    drawing += words(324, y - 14, f"Total due: {total:.2f} EUR", "/Bold 14")
    fonts = (
        "/Plain<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>/Bold<</Type/Font/Subtype/Type1/BaseFont/Helvetica-Bold>>"
    )
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Count 1/Kids[3 0 R]>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<<{fonts}>>>>/Contents 4 0 R>>",
        f"<</Length {len(drawing)}>>\nstream\n{drawing}\nendstream",
    ]
    body, offsets = "%PDF-1.4\n%\xe2\xe3\0\n", "0000000000 65535 f \n"  # The second line tells git that it is no text.
    for count, text in enumerate(objects, 1):
        offsets += f"{len(body):010} 00000 n \n"
        body += f"{count} 0 obj\n{text}\nendobj\n"
    return f"{body}xref\n0 5\n{offsets}trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode(
        "latin-1"
    )


def make_example():
    for name, (seller, number, date, lines) in EXAMPLE_INVOICES.items():
        rows = [cells(item, quantity, f"{amount:.2f}") for item, quantity, amount in lines]
        total = sum(amount for _, _, amount in lines)
        body = p(f"Seller: {seller}") + p(f"Invoice number: {number}") + p(f"Date: {date}")
        body += table(3, cells("Item", "Quantity", "Amount"), *rows) + p(f"Total due: {total:.2f} EUR")
        target = HERE.parents[2] / "examples/invoices/invoices" / name
        if target.suffix == ".pdf":
            target.write_bytes(printed_invoice(seller, number, date, lines, total))
        else:
            convert(open_document("text", body, page_styles()), target)


def main():
    make_example()
    convert(INVOICE, HERE / "invoice.pdf")
    convert(INVOICE, HERE / "invoice.docx")
    convert(CONTRACT, HERE / "contract.pdf")
    convert(REPORT, HERE / "report.docx")
    convert(CLAUSES, HERE / "clauses.docx")
    convert(SLIDES, HERE / "slides.pptx")
    convert(INVOICE, HERE / "encrypted.pdf", "writer_pdf_Export", EncryptFile=True, DocumentOpenPassword="secret")
    convert(
        INVOICE, HERE / "restricted.pdf", "writer_pdf_Export", RestrictPermissions=True, PermissionPassword="secret"
    )
    encrypt = ["uv", "tool", "run", "msoffcrypto-tool", "-e", "-p", "secret"]  # LibreOffice's command line cannot
    subprocess.run([*encrypt, "invoice.docx", "encrypted.docx"], cwd=HERE, check=True)

    top_of_page = ["-r", "60", "-W", "480", "-H", "200", "-gray", "-png", "-singlefile"]
    subprocess.run(["pdftoppm", *top_of_page, "invoice.pdf", "scan"], cwd=HERE, check=True)
    with Image.open(HERE / "scan.png") as scan:
        for extension in ("jpg", "gif", "webp", "pdf"):
            scan.save(HERE / f"scan.{extension}")
    subprocess.run(["pdfunite", "invoice.pdf", "scan.pdf", "partly-scanned.pdf"], cwd=HERE, check=True)


if __name__ == "__main__":
    main()
