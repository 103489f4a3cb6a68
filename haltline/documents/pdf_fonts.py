"""Symbol fonts draw ticks and bullets for letters, and some fonts do not say at all what their characters are."""

import ctypes
import re
from typing import Any

from pypdfium2 import raw

from haltline.documents import symbols
from haltline.documents.pdf_drawing import address
from haltline.documents.pdf_letters import Letters, Run

UNREADABLE = "\ufffd"

_NO_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff\U000f0000-\U0010ffff]")


# The first of these that is part of a font's name gives the signs for the font's codes.
_SYMBOLS = {
    "dingbats": symbols.FONTS["zapf dingbats"] | dict(enumerate("●○■☐☐☐☐▲▼◆❖", ord("l"))),
    **{name.replace(" ", ""): symbols.FONTS[name] for name in sorted(symbols.FONTS, key=len, reverse=True)},
}
# A font that is cut down to the letters in use may number them from "!", and PDFium takes the numbers for ASCII.
_FIRST_CODES = '!"#$%&'


def decode(letters: Letters) -> None:
    """Each character is put right, or becomes UNREADABLE."""
    by_font: dict[int, list[Run]] = {}
    for run in letters.runs:
        by_font.setdefault(address(run.font), []).append(run)
    for runs in by_font.values():
        _decode_font(letters, runs)


def _decode_font(letters: Letters, runs: list[Run]) -> None:
    symbol_font = _symbol_font(runs[0].font)
    whole = "".join(letters.drawn[run.start : run.end] for run in runs)
    counts = [whole.count(code) for code in _FIRST_CODES]
    is_renumbered = all(counts) and sum(counts) > len(whole) / 8
    seen, changed = {" "}, {}
    for run in runs:
        text = letters.drawn[run.start : run.end]
        if letters.is_hyphen(run.end - 1):
            letters.shown[run.end - 1], text = "-", text[:-1]
        for char in set(text) - seen:
            seen.add(char)
            is_unmapped = is_renumbered or letters.is_unmapped(run.start + text.index(char))
            if (meant := _meant(char, symbol_font, is_unmapped=is_unmapped)) != char:
                changed[char] = meant
        if changed:
            letters.shown[run.start : run.start + len(text)] = [changed.get(char, char) for char in text]


def _meant(char: str, symbol_font: str | None, *, is_unmapped: bool) -> str:
    code = ord(char)
    is_private = 0xF020 <= code <= 0xF0FF  # where Windows puts the codes of a symbol font
    if symbol_font and (is_private or is_unmapped or (code <= 0xFF and symbol_font != "symbol")):
        return " " if code & 0xFF == 0x20 else _SYMBOLS[symbol_font].get(code & 0xFF, UNREADABLE)
    if char == "\uf0b7":  # Word's bullet, whichever font stood in for Symbol
        return "•"
    return UNREADABLE if is_unmapped or _NO_CHARACTER.match(char) else char


def _symbol_font(font: Any) -> str | None:
    buffer = ctypes.create_string_buffer(256)
    raw.FPDFFont_GetBaseFontName(font, buffer, len(buffer))
    name = re.sub(r"[^a-z0-9]", "", buffer.value.decode("latin-1").rpartition("+")[2].lower())
    if "symbol" in name and not name.startswith("symbol"):  # such as OpenSymbol, whose codes are its own
        return None
    return next((known for known in _SYMBOLS if known in name), None)
