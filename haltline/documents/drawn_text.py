"""Slides, charts and SmartArt all store their text in one way (DrawingML), which differs from Word's."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from haltline.documents import symbols
from haltline.documents.equations import Equations
from haltline.documents.lettering import SCRIPT, Span, joined
from haltline.documents.numbering import spelled
from haltline.documents.office import is_invisible, mark

LEAST_SHIFT = 5  # percent of the letters' height
WRAPPERS = ("AlternateContent", "Choice", "m", "oMathPara")
BULLETS = ("buNone", "buChar", "buAutoNum", "buBlip")
NUMBER_FORMS = {"alphaLc": "lowerLetter", "alphaUc": "upperLetter", "romanLc": "lowerRoman", "romanUc": "upperRoman"}
PUNCTUATION = {"ParenBoth": "({}) ", "ParenR": "{}) ", "Period": "{}. "}


def text(body: Element, inherited: Sequence[Element] = ()) -> str:
    """`inherited` has the list styles of the layout and the master, the nearest first."""
    styles = [*body.iter("lstStyle"), *inherited]
    counts: dict[int, tuple[object, int]] = {}
    lines = []
    for paragraph in body.iter("p"):
        own = paragraph.findall("pPr")
        level = int(own[0].get("lvl", 0)) if own else 0
        settings = [found for style in styles for found in style.findall(f"lvl{level + 1}pPr")]
        defaults = [found for setting in settings for found in setting.findall("defRPr")]
        line = joined(_spans(paragraph, defaults))
        lines.append(_label([*own, *settings], level, counts) + line if line.strip() else "")
    return "\n".join(lines)


def _label(settings: list[Element], level: int, counts: dict[int, tuple[object, int]]) -> str:
    """`counts` has each level's kind of numbering and last number. Any other paragraph at a level ends its count."""
    previous, count = counts.get(level, (None, 0))
    for deeper in [depth for depth in counts if depth >= level]:
        del counts[deeper]
    bullet = next((child for setting in settings for child in setting if child.tag in BULLETS), None)
    if bullet is None:
        return ""
    if bullet.tag != "buAutoNum":
        font = next((font.get("typeface") for setting in settings for font in setting.findall("buFont")), None)
        return symbols.bullet(bullet.get("char", ""), font).removeprefix("- ")
    form, start = bullet.get("type", ""), int(bullet.get("startAt", 1))
    count = count + 1 if previous == (form, start) else start
    counts[level] = ((form, start), count)
    pattern = next((pattern for end, pattern in PUNCTUATION.items() if form.endswith(end)), "{} ")
    return pattern.format(spelled(count, NUMBER_FORMS.get(form[:7])))


def _spans(holder: Element, defaults: list[Element]) -> Iterator[Span]:
    for child in holder:
        if child.tag in ("r", "fld"):
            yield _run(child, defaults)
        elif child.tag == "br":
            yield Span("\n")
        elif child.tag == "oMath":
            yield Span(Equations(lambda run: joined([_run(run, defaults)])).text(child), is_apart=True)
        elif child.tag in WRAPPERS:
            yield from _spans(child, defaults)
        elif not is_invisible(child):
            yield Span(mark("not shown", child.tag))


def _run(run: Element, defaults: list[Element]) -> Span:
    looks = [*run.findall("rPr"), *defaults]

    def setting(name: str, default: str) -> str:
        return next((look.attrib[name] for look in looks if name in look.attrib), default)

    def font(tag: str) -> str | None:
        return next((found.get("typeface") for look in looks for found in look.findall(tag)), None)

    baseline = setting("baseline", "0")
    percent = float(baseline.removesuffix("%")) if baseline.endswith("%") else float(baseline) / 1_000
    height = 0 if abs(percent) < LEAST_SHIFT else SCRIPT if percent > 0 else -SCRIPT
    letters = re.sub("_x000[BD]_", "\n", run.findtext("t") or "")  # the way that a line break is escaped
    is_struck = setting("strike", "noStrike") != "noStrike"
    return Span(symbols.as_drawn(letters, font("latin"), font("sym")), height, is_struck)
