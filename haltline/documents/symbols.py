"""A symbol font draws its own signs in the places of ordinary letters, so that a stored `m` can be a seen `μ`."""
# ruff: noqa: RUF001

import re

from haltline.documents.office import mark

PRIVATE = 0xF000  # Office often adds this to a symbol's code
PRIVATE_USE = re.compile("[\ue000-\uf8ff]")


def _from(first: int, signs: str) -> dict[int, str]:
    return dict(enumerate(signs, first))


FONTS = {
    "symbol": {
        **_from(0x21, "!∀#∃%&∋()*+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"),
        **_from(0x60, "‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}~"),
        **_from(0xA0, "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪"),
        **_from(0xF1, "⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭"),
    },
    "wingdings": {
        **_from(0x21, "✎✂✁"),
        **_from(0x28, "☎✆✉"),
        **_from(0x43, "👍👎☜☞☝☟"),
        **_from(0x4A, "☺😐☹"),
        **_from(0x6C, "●○■☐☐❑❒⬧⧫◆❖⬩☒"),
        **_from(0x80, "⓪①②③④⑤⑥⑦⑧⑨⑩⓿❶❷❸❹❺❻❼❽❾❿"),
        **_from(0x9E, "·•▪○○○◉◎○▪☐"),
        0xAB: "★",
        **_from(0xD7, "⮘➢⮙⮛←→↑↓←→↑↓↖↗↙↘←→↑↓↖↗↙↘⇦⇨⇧⇩⬄⇳"),
        **_from(0xFB, "✗✓☒☑"),
    },
    "wingdings 2": {
        **_from(0x4F, "✗✓☒☑☒☒"),
        **_from(0x69, "⓪①②③④⑤⑥⑦⑧⑨⑩⓿❶❷❸❹❺❻❼❽❾❿"),
        **_from(0x97, "•●○"),
        **_from(0xA2, "■☐"),
    },
    "wingdings 3": {},
    "webdings": {0x61: "✓", 0x63: "☐", 0x72: "✗"},
    "zapf dingbats": _from(0x33, "✓✔✕✖✗✘"),
    "monotype sorts": _from(0x33, "✓✔✕✖✗✘"),
    "marlett": _from(0x61, "✓✓"),
    "mt extra": {},
}
BULLETS = {"☐": "[not ticked]", "☑": "[ticked]", "☒": "[ticked]", "✓": "✓", "✔": "✓", "✗": "✗", "✘": "✗"}


def as_drawn(text: str, font: str | None, symbol_font: str | None = None) -> str:
    """A slide can name a second font, which draws only the private codes."""
    if (font or "").lower() in FONTS:
        return "".join(_sign(character, font) for character in text)
    if text.isascii():
        return text
    return PRIVATE_USE.sub(lambda found: _sign(found[0], symbol_font or font), text)


def bullet(character: str, font: str | None) -> str:
    """Most bullets are ornaments, but those of a checklist say something."""
    return BULLETS.get(as_drawn(character, font), "-") + " "


def _sign(character: str, font: str | None) -> str:
    code = ord(character)
    if PRIVATE <= code <= PRIVATE + 0xFF:
        code -= PRIVATE
    elif code > 0xFF and not PRIVATE_USE.match(character):  # another font stands in
        return character
    if code <= ord(" "):
        return chr(code)
    unknown = character if character.isspace() else mark("not shown", f"{font or ''} symbol {code:X}")
    return FONTS.get((font or "").lower(), {}).get(code, unknown)
