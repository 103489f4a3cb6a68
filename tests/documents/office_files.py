"""These build small Word files and presentations, in the XML that Office writes."""

import io
import zipfile
from pathlib import Path

AT = "http://schemas.openxmlformats.org"
SPACES = " ".join(
    f'xmlns:{prefix}="{name}"'
    for prefix, name in {
        "w": f"{AT}/wordprocessingml/2006/main",
        "p": f"{AT}/presentationml/2006/main",
        "a": f"{AT}/drawingml/2006/main",
        "c": f"{AT}/drawingml/2006/chart",
        "wp": f"{AT}/drawingml/2006/wordprocessingDrawing",
        "pic": f"{AT}/drawingml/2006/picture",
        "m": f"{AT}/officeDocument/2006/math",
        "r": f"{AT}/officeDocument/2006/relationships",
        "mc": f"{AT}/markup-compatibility/2006",
        "v": "urn:schemas-microsoft-com:vml",
        "o": "urn:schemas-microsoft-com:office:office",
        "x": "urn:a-later-version-of-office",
    }.items()
)
INCH = 914_400
PNG = (Path(__file__).parent / "samples/scan.png").read_bytes()
JPEG = (Path(__file__).parent / "samples/scan.jpg").read_bytes()
CHART = """<c:chart><c:plotArea><c:pieChart><c:ser>
<c:cat><c:strLit><c:pt idx="0"><c:v>North</c:v></c:pt></c:strLit></c:cat>
<c:val><c:numLit><c:pt idx="0"><c:v>4817</c:v></c:pt></c:numLit></c:val></c:ser></c:pieChart></c:plotArea></c:chart>"""
CHART_TEXT = "[chart: pie]\n|  | Series 1 |\n| North | 4817 |"


def xml(tag, content, settings=""):
    return f"<{tag} {SPACES} {settings}>{content}</{tag}>"


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def package(main, parts):
    """Each part has its content and the names that it links to. A name is the link's id, and gives its kind."""

    def links(names, kind=None):
        lines = [
            f'<Relationship Id="{name}" Type="{AT}/{kind or name.rstrip("0123456789")}" Target="/parts/{name}.bin"/>'
            for name in names
        ]
        return f"<Relationships>{''.join(lines)}</Relationships>"

    files = {"_rels/.rels": links([main], "officeDocument")}
    for name, (content, linked) in parts.items():
        files |= {f"parts/{name}.bin": content, f"parts/_rels/{name}.bin.rels": links(linked)}
    return zipped(files)


def docx(body, **parts):
    main = xml("w:document", f"<w:body>{body}</w:body>")
    return package("main", {"main": (main, parts), **{name: (content, parts) for name, content in parts.items()}})


def slide(shapes, tag="p:sld", settings="", before=""):
    return xml(tag, f"<p:cSld>{before}<p:spTree>{shapes}</p:spTree></p:cSld>", settings)


def pptx(*slides, settings="", **parts):
    """Its slides are 10 by 7.5 inches."""
    names = [f"slide{number}" for number in range(len(slides))]
    order = "".join(f'<p:sldId id="1" r:id="{name}"/>' for name in names)
    main = xml("p:presentation", f"<p:sldIdLst>{order}</p:sldIdLst><p:sldSz {size(10, 7.5)}/>", settings)
    contents = parts | dict(zip(names, slides, strict=True))
    return package("main", {"main": (main, contents), **{name: (one, parts) for name, one in contents.items()}})


def size(width, height):
    return f'cx="{round(width * INCH)}" cy="{round(height * INCH)}"'
