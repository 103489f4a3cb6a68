"""Some parts of a web page show more than the text between their tags: fields, pictures, lists, tables and formulas.

Each element is looked at after its children, which by then have their old tag in `data-was`.
"""

from bs4 import Tag

from haltline.documents.numbering import spelled

_MOST_COLUMNS = 100
_PICTURES = ("img", "canvas")
_EMBEDDED = ("iframe", "frame", "object", "embed", "video", "audio")
_LIST_STYLES = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}
_FORMULAS = {
    "mfrac": "({})/({})",
    "msup": "{}^({})",
    "msub": "{}_({})",
    "msubsup": "{}_({})^({})",
    "munder": "{}_({})",
    "mover": "{}^({})",
    "munderover": "{}_({})^({})",
    "mroot": "({})^(1/{})",
}
_PLAIN_FORMULAS = ("math", "mrow", "mi", "mn", "mo", "ms", "mtext", "mspace", "mstyle", "mpadded", "semantics")


def written_out(element: Tag) -> str | None:
    """The answer stands in for all that the element holds. With None, it shows only its own text."""
    name = element.name
    if name in _PICTURES or name == "svg":
        return _picture(element)
    if name in _EMBEDDED:
        return " [not shown: embedded content] "
    if name == "input":
        return _field(element)
    if name == "select":
        options = element.find_all(True, {"data-was": "option"})
        chosen = [each for each in options if each.has_attr("selected")]
        if not chosen and not element.has_attr("multiple"):
            chosen = options[:1]
        return f" {', '.join(map(_words, chosen))} "
    if name in ("progress", "meter"):
        return f" {element.get('value', '?')} of {element.get('max', '1')} "
    if name in ("textarea", "button"):
        return f" {element.get_text()} "
    if name == "math" or element.find_parent("math"):
        return _formula(element)
    return None


def label_children(element: Tag) -> None:
    if element.name in ("ol", "ul"):
        _number(element)
    elif element.name == "table":
        _draw(element)


def _picture(element: Tag) -> str:
    if any(element.get(side) in ("0", "1") for side in ("width", "height")):  # It spaces or tracks, and is not seen.
        return ""
    described = " ".join(str(element.get("alt") or element.get("aria-label") or element.get_text(" ")).split())
    return f" [picture: {described}] " if described else " [picture] "


def _field(element: Tag) -> str:
    kind = str(element.get("type", "text")).lower()
    if kind in ("checkbox", "radio"):
        return " [ticked] " if element.has_attr("checked") else " [not ticked] "
    if kind == "image":
        return _picture(element)
    return "" if kind in ("hidden", "password") else f" {element.get('value', '')} "


def _formula(element: Tag) -> str:
    name, parts = element.name, [_words(child) for child in element.find_all(True, recursive=False)]
    if name in ("annotation", "annotation-xml", "mphantom"):
        return ""
    if name in _PLAIN_FORMULAS:
        return " ".join(filter(None, parts)) if parts else _words(element)
    if name == "msqrt":
        return f"√({' '.join(parts)})"
    if name in ("mtable", "mtr", "mtd"):
        return {"mtable": f"({'; '.join(parts)})", "mtr": ", ".join(parts), "mtd": " ".join(parts)}[name]
    if name in _FORMULAS and _FORMULAS[name].count("{}") == len(parts):
        return _FORMULAS[name].format(*parts)
    return "[not shown: part of a formula]"


def _number(listing: Tag) -> None:
    items = listing.find_all(True, {"data-was": "li"}, recursive=False)
    step = -1 if listing.has_attr("reversed") else 1
    number = _whole_number(listing, "start", len(items) if step < 0 else 1)
    style = _LIST_STYLES.get(str(listing.get("type")), "decimal")
    for item in items:
        number = _whole_number(item, "value", number)
        if first := item.find(string=lambda text: bool(text and text.strip())):
            first.insert_before(f"{spelled(number, style)}. " if listing.name == "ol" else "- ")
        number += step


def _draw(table: Tag) -> None:
    """A row of cells gets bars between them. One that holds a table only lays out the page, as in most mail."""
    taken: dict[int, int] = {}  # by column, for how many more rows a cell from above fills it
    for row in _own_rows(table):
        if row.find(True, {"data-was": "table"}):
            continue
        cells: list[str] = []
        for cell in row.find_all(True, recursive=False):
            while taken.get(len(cells)):
                cells.append("")
            columns = min(max(_whole_number(cell, "colspan", 1), 1), _MOST_COLUMNS)
            taken |= dict.fromkeys(range(len(cells), len(cells) + columns), _whole_number(cell, "rowspan", 1))
            cells += [_words(cell), *[""] * (columns - 1)]
        taken = {column: rows - 1 for column, rows in taken.items() if rows > 1}
        if len(cells) > 1 and any(cells):
            row.string = f"| {' | '.join(cells)} |"
            row.name = "span"
            row.append(Tag(name="br"))


def _own_rows(table: Tag) -> list[Tag]:
    groups = table.find_all(True, recursive=False)
    return [row for group in groups for row in group.find_all(True, {"data-was": "tr"}, recursive=False)]


def _words(element: Tag) -> str:
    """An element's text is put on one line, with a space where a block or a line ends."""
    for ending in element.find_all(["div", "br"]):
        ending.insert_before(" ")
        ending.insert_after(" ")
    return " ".join(element.get_text().split())


def _whole_number(element: Tag, attribute: str, default: int) -> int:
    try:
        return int(str(element.get(attribute)))
    except ValueError:
        return default
