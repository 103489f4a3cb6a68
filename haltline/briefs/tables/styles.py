"""A cell's style counts where it changes what the cell means: its number format, and what its font does to text."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element


class Font(NamedTuple):
    is_struck: bool = False
    position: str = ""  # "superscript" or "subscript"
    symbols: str = ""  # the name of a font whose letters are drawn as something else


class Style(NamedTuple):
    number_format: str = "General"
    font: Font = Font()


Run = tuple[str, Font | None]  # with no font of its own, it has the cell's

# These need no definition in the file (ECMA-376, 18.8.30). Dates and times differ only in which parts they show.
_BUILT_IN = {
    1: "0",
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    22: "yyyy-mm-dd h:mm",
    41: '#,##0;(#,##0);"-"',
    42: '$#,##0;$(#,##0);$"-"',
    43: '#,##0.00;(#,##0.00);"-"',
    44: '$#,##0.00;$(#,##0.00);$"-"',
    46: "[h]:mm:ss",
    **dict.fromkeys([5, 6], "$#,##0;($#,##0)"),
    **dict.fromkeys([7, 8], "$#,##0.00;($#,##0.00)"),
    **dict.fromkeys([37, 38], "#,##0;(#,##0)"),
    **dict.fromkeys([39, 40], "#,##0.00;(#,##0.00)"),
    **dict.fromkeys([*range(14, 18), *range(27, 32), *range(34, 37), *range(50, 59)], "yyyy-mm-dd"),
    **dict.fromkeys([*range(18, 22), 32, 33, 45, 47], "h:mm:ss"),
}
_TICKED, _EMPTY = "[ticked]", "[not ticked]"
_SYMBOLS: dict[str, dict[str, str]] = {
    "Wingdings": {"ü": "✓", "û": "✗", "þ": _TICKED, "ý": _TICKED, "x": _TICKED, "¨": _EMPTY, "o": _EMPTY},
    "Wingdings 2": {"P": "✓", "O": "✗", "R": _TICKED, "S": _TICKED, "T": _TICKED, "£": _EMPTY},
    "Wingdings 3": {},
    "Webdings": {"a": "✓", "r": "✗"},
    "Marlett": {"a": "✓", "r": "✗"},
    "Symbol": {
        **dict(zip("abcdefghiklmnopqrstuwxyzDFGLPQSW£³", "αβχδεφγηικλμνοπθρστυωξψζΔΦΓΛΠΘΣΩ≤≥", strict=True)),
        **{same: same for same in "0123456789.,+-=<>()/%°±"},
    },
}
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")  # a control character, or the underscore of a look-alike


def read_styles(sections: Mapping[str, Element]) -> dict[int, Style]:
    """A cell names its style by a number, and the style names its format and its font by others."""
    own = {int(each.attrib["numFmtId"]): each.get("formatCode", "") for each in sections.get("numFmts", ())}
    formats = _BUILT_IN | own
    fonts = dict(enumerate(map(font_of, sections.get("fonts", ()))))
    return {
        number: Style(
            formats.get(int(style.get("numFmtId", 0)), "General"), fonts.get(int(style.get("fontId", 0)), Font())
        )
        for number, style in enumerate(sections.get("cellXfs", ()))
    }


def font_of(properties: Element) -> Font:
    values = {each.tag: each.get("val", "true") for each in properties}
    name, position = values.get("name") or values.get("rFont", ""), values.get("vertAlign", "baseline")
    return Font(
        values.get("strike") in ("1", "true"),
        "" if position == "baseline" else position,
        name if name in _SYMBOLS else "",
    )


def runs_of(text: Element) -> list[Run]:
    """The readings that Japanese text carries beside it are left out."""
    runs: list[Run] = []
    for child in text:
        if child.tag == "t":
            runs.append((unescaped(child.text or ""), None))
        elif child.tag == "r":
            properties = child.find("rPr")
            runs.append((unescaped(child.findtext("t", "")), None if properties is None else font_of(properties)))
    return runs


def written(runs: Iterable[Run], font: Font) -> str:
    """Struck, raised and lowered text is marked, or else a struck 30 before 60 would read as 3060."""
    groups = groupby(runs, lambda run: run[1] or font)
    return "".join(_marked("".join(text for text, _ in group), own) for own, group in groups).strip()


def _marked(text: str, font: Font) -> str:
    if not any(font) or not (core := text.strip()):
        return text
    before, _, after = text.partition(core)
    if font.symbols:
        core = "".join(_symbol(letter, font.symbols) for letter in core)
    if font.position:
        core = f"^({core})" if font.position == "superscript" else f"_({core})"
    if font.is_struck:
        core = f"[struck out: {core}]"
    return before + core + after


def _symbol(letter: str, font: str) -> str:
    if "\uf020" <= letter <= "\uf0ff":  # the same symbol, by its private code
        letter = chr(ord(letter) - 0xF000)
    if letter.isspace() or letter > "\xff":
        return letter
    return _SYMBOLS[font].get(letter, f"[not shown: the symbol {letter} of {font}]")


def unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text).replace("\r\n", "\n").replace("\r", "\n")
