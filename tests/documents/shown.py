"""Documents for the tests of what a unit is shown, and the parts of a request."""

import base64
import re
from pathlib import Path

SAMPLES = Path(__file__).parent / "samples"


def sample(name):
    return (SAMPLES / name).read_bytes()


def add(project, *names):
    for name in names:
        project.write(f"in/{name}", sample(name))


def pdf(*pages):
    """One line of text on each page. An empty text gives a page with only a drawing, as a scan has."""
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for text in pages:
        drawing = f"BT /F 12 Tf 50 700 Td ({text}) Tj ET" if text else "50 50 400 400 re f"
        resources = "/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R{resources}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawing)}>>\nstream\n{drawing}\nendstream")
    body, offsets = "%PDF-1.4\n", ""
    for number, text in enumerate(objects, 1):
        offsets += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n{offsets}"
    return f"{body}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


def parts(seen):
    """The files in a request of the Chat API."""
    return [base64.b64decode(data) for data in re.findall(r";base64,([\w+/=]+)", seen.text)]


def words(seen):
    content = seen.body["messages"][-1]["content"]
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
