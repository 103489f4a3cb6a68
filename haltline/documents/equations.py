"""An equation (OMML) is written on one line, as it would be typed: `(a+b)/2`, `x^(2)`, `√(x)`."""

import re
from collections.abc import Callable
from xml.etree.ElementTree import Element

from haltline.documents.lettering import struck
from haltline.documents.office import attribute, is_invisible, is_on, mark

WRAPPERS = ("oMath", "box", "e", "ins", "moveTo", "sdt", "sdtContent", "AlternateContent", "Choice", "hyperlink")
RUNNING_ON = {"r", "ins", "sSup", "sSub", "sSubSup"}  # Only these can continue a word or a number.
ONE_TERM = re.compile(r"\d+([.,]\d+)?|\w")
SIMPLE_FRACTION = re.compile(r"\d+/\d+")
TOUCHING = re.compile(r"[\w()√/]")


class Equations:
    def __init__(self, run_text: Callable[[Element], str]) -> None:
        self.run_text = run_text

    def text(self, holder: Element | None) -> str:
        if holder is None:
            return ""
        parts = [(child.tag, text) for child in holder if not is_invisible(child) and (text := self.part(child))]
        line = ""
        for place, (tag, text) in enumerate(parts):
            before = line[-1:]
            after = parts[place + 1][1][0] if place + 1 < len(parts) else ""
            if tag == "f" and before.isdigit() and SIMPLE_FRACTION.fullmatch(text) and not TOUCHING.match(after):
                text = f" {text}"  # one and a half
            elif tag == "f" and (TOUCHING.match(before) or TOUCHING.match(after)):
                text = f"({text})"
            elif before.isalnum() and text[0].isalnum() and not {parts[place - 1][0], tag} <= RUNNING_ON:
                text = f" {text}"
            line += text
        return line

    def part(self, element: Element) -> str:
        def inner(tag: str) -> str:
            return self.text(element.find(tag))

        def setting(name: str, default: str = "") -> str:
            found = element.find(f"{element.tag}Pr/{name}")
            if found is None:
                return default
            value = attribute(found, "val")
            return "on" if value is None else value

        def scripts() -> str:
            lower = "" if is_on(setting("subHide")) else inner("sub")
            upper = "" if is_on(setting("supHide")) else inner("sup")
            return (f"_({lower})" if lower else "") + (f"^({upper})" if upper else "")

        match element.tag:
            case "r":
                return self.run_text(element)
            case "f":
                line = " atop " if setting("type") == "noBar" else "/"
                return _term(inner("num")) + line + _term(inner("den"))
            case "sSup" | "sSub" | "sSubSup":
                base = inner("e")
                return (_term(base) if element.find("e/f") is not None else base) + scripts()
            case "sPre":
                return f" {scripts()}{inner('e')}"
            case "rad":
                degree = "" if is_on(setting("degHide")) else inner("deg")
                return f"root({degree}, {inner('e')})" if degree else f"√({inner('e')})"
            case "nary":
                return f"{setting('chr', '∫')}{scripts()} {_term(inner('e'))}"
            case "d":
                return setting("begChr", "(") + setting("sepChr", "|").join(self.each(element)) + setting("endChr", ")")
            case "func":
                argument = inner("e")
                return inner("fName") + (argument if _is_bracketed(argument) else f"({argument})")
            case "limLow" | "limUpp":
                return f"{inner('e')}{'_' if element.tag == 'limLow' else '^'}({inner('lim')})"
            case "m":
                return "matrix(" + "; ".join(", ".join(self.each(row)) for row in element.findall("mr")) + ")"
            case "eqArr":
                return "; ".join(line.replace("&", "") for line in self.each(element))  # `&` only aligns
            case "acc":
                return _term(inner("e")) + setting("chr", "\u0302")
            case "bar":
                return f"{'overline' if setting('pos') == 'top' else 'underline'}({inner('e')})"
            case "groupChr":
                return f"{setting('chr', '⏟')}({inner('e')})"
            case "borderBox":
                is_struck = any(is_on(setting(f"strike{way}")) for way in ("H", "V", "BLTR", "TLBR"))
                return struck(inner("e")) if is_struck else inner("e")
            case "phant":
                return inner("e") if is_on(setting("show", "on")) else ""
        if element.tag in WRAPPERS:
            return self.text(element)
        return mark("not shown", f"{element.tag} in an equation") + self.text(element)

    def each(self, element: Element) -> list[str]:
        return [self.text(entry) for entry in element.findall("e")]


def _term(text: str) -> str:
    return text if ONE_TERM.fullmatch(text) or _is_bracketed(text) else f"({text})"


def _is_bracketed(text: str) -> bool:
    """It is so if the bracket that opens it closes only at its end."""
    depth = 0
    for place, character in enumerate(text, 1):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return place == len(text) > 1
    return False
