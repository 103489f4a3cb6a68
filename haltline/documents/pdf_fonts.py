"""Symbol fonts draw ticks and bullets for letters, and some fonts do not say at all what their characters are."""

import ctypes
import re
from typing import Any

from pypdfium2 import raw

from haltline.documents.pdf_drawing import address
from haltline.documents.pdf_letters import Letters

UNREADABLE = "\ufffd"

_NO_CHARACTER = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd-\uffff\U000f0000-\U0010ffff]")


def _table(codes: str, symbols: str) -> dict[int, str]:
    return dict(zip(map(ord, codes), symbols, strict=True))


_LATIN = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
# The first entry whose name is part of a font's name gives the symbols for the font's codes.
_SYMBOLS = {
    "wingdings2": _table("OPQRST\xa3*\x97\xa2", "✗✓☒☑☒☒☐☐•■"),
    "wingdings3": {},
    "wingdings": _table("\xfb\xfc\xfd\xfex\xa8opqr\xa1lnuv\xa7\x9f\xd8\xe0\xe8(*", "✗✓☒☑☒☐☐☐☐☐○●■◆❖▪•➢→➔☎✉"),
    "webdings": _table("acr", "✓☐✗"),
    "dingbats": _table("345678lmnopqrHu", "✓✔✕✖✗✘●○■☐☐☐☐★◆"),
    "symbol": _table(_LATIN, "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ")
    | _table("\xb7\xa3\xb3\xb1\xb4\xb8\xb9\xbb\xb0\xae\xac\xa5\xd6\xe5-", "•≤≥±\xd7÷≠≈°→←∞√∑\u2212")
    | {ord(same): same for same in " !#%&()+,./0123456789:;<=>?[]_{|}"},
}


def decode(letters: Letters) -> None:
    """Each character is put right, or becomes UNREADABLE. It is looked into once for each font."""
    fonts: dict[int, tuple[str | None, set[str], dict[str, str]]] = {}
    for run in letters.runs:
        key = address(run.font)
        if key not in fonts:
            fonts[key] = _symbol_font(run.font), {" "}, {}
        symbol_font, seen, changed = fonts[key]
        text = letters.drawn[run.start : run.end]
        if letters.is_hyphen(run.end - 1):
            letters.shown[run.end - 1], text = "-", text[:-1]
        for char in set(text) - seen:
            seen.add(char)
            meant = _meant(char, symbol_font, is_unmapped=letters.is_unmapped(run.start + text.index(char)))
            if meant != char:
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
