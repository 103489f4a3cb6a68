"""Named signs suggest that a valid reply is not real work. The score is a heuristic, not a probability."""

import re
from collections.abc import Iterable

from msgspec import Struct

from haltline.protocol.messages import Usage


class Sign(Struct, frozen=True):
    name: str
    points: float
    detail: str


_QUOTED = re.compile(
    r"""\"[^"\n]{0,400}+"|`[^`\n]{0,400}+`|“[^”\n]{0,400}+”|«[^»\n]{0,400}+»|(?<!\w)'.{0,400}?'(?!\w)"""
)
_DOING = (
    r"(?:\w+ly )?(?:help|assist|do|comply|complete|provide|fulfill?|proceed|continue|access|generate|create|write"
    r"|perform|answer|process|implement|modify|finish|carry out|support|classify|extract)\b"
)
_REFUSAL = re.compile(
    r"(?:^|[.!?\n] ?|\b(?:sorry|unfortunately|however|apologi[sz]e|afraid|lamentablemente|desafortunadamente)"
    r",? (?:but |pero )?)("
    rf"I (?:cannot|can't|can not|won't|will not|could not|couldn't) {_DOING}"
    rf"|I(?: am|'m| was| won't be| will not be) (?:unable|not able|able(?<=be able)|not allowed) to {_DOING}"
    r"|I(?: am|'m) sorry,? (?:but )?I\b|I (?:cannot|can't)(?=[.!]|$)|I (?:must|have to) (?:decline|refuse)|I refuse\b"
    r"|I (?:do not|don't) have (?:access|the ability|permission)|As an AI\b"
    r"|lo siento,? (?:pero )?no\b|no (?:puedo|podré|me es posible|tengo acceso|soy capaz)\b"
    r"|como (?:modelo de lenguaje|una? IA)\b)",
    re.IGNORECASE,
)
_ERROR = re.compile(
    r"\s*+(\[(?:ERROR|FATAL)\]|(?:API ?)?(?:Error|Exception|Fatal) ?:|Traceback \(most recent call last\)"
    r"|<\|\w+\|>|(?:5\d\d )?(?:Internal Server Error|Service Unavailable|Bad Gateway)\W*+$)",
    re.IGNORECASE,
)
_CODE = (
    r"(?:file|code|module|class(?:es)?|functions?|methods?|implementation|contents?|imports|tests|logic|body"
    r"|component|script|lines|config(?:uration)?|document)"
)
_SAME = (
    r"(?:(?:is|are|remains?|stays?|goes|left) )?(?:unchanged|the same|as before|as is|omitted|here)(?: for brevity)?"
)
_PART = rf"(?:(?:the |all )?(?:rest|remainder)(?: of (?:the |your )?(?:\w+ )?{_CODE})?|(?:keep )?(?:the |all )?"
_PART += rf"(?:existing|remaining|previous|original|other|unchanged) {_CODE}|everything else)"
_DOTS = r"(?:\.\.\.|…)"
_PLACEHOLDER = re.compile(
    rf"(?:#+|//+|\{{?/\*+|<!--|--|;+|(?=[.…(\[])) ?(?:{_DOTS} ?[(\[]?(?:{_PART}(?: {_SAME})?|unchanged|same as before)"
    rf"|[(\[]?{_PART}(?: {_SAME}| ?{_DOTS})|rest of (?:the )?(?:file|code)"
    rf"|(?:el )?resto del (?:c[oó]digo|archivo)(?: (?:sin cambios|igual))?)[\s.…)\]*/}}>-]*+",
    re.IGNORECASE,
)


def least_tokens(text: str) -> int:
    """Every tokenizer in use makes more tokens of this text."""
    words = text.split()
    return max(len(words) * 3 // 4, sum(map(len, words)) // 12)


def signs(summary: str, usage: Usage | None, least: int, edits: Iterable[tuple[str, str, str]]) -> list[Sign]:
    """`least` is the fewest tokens that the prompt can have had; `edits` are (path, text before, text after)."""
    found = []
    unquoted = _QUOTED.sub("_", summary[:4000].replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")).strip()
    if not unquoted:
        found.append(Sign("empty_summary", 0.25, "the summary is empty"))
    if marker := _ERROR.match(unquoted):
        found.append(Sign("error_marker", 0.4, f'the summary starts with "{marker[1]}"'))
    if refusal := _REFUSAL.search(unquoted):
        found.append(Sign("refusal", 0.5, f'the summary says "{refusal[1]}"'))
    if usage and usage.output_tokens == 0:
        found.append(Sign("zero_output", 0.2, "the provider reported 0 output tokens"))
    if usage and usage.input_tokens and least >= 2000 and usage.input_tokens < least:
        detail = f"the provider reported {usage.input_tokens:,} input tokens for a prompt of at least {least:,}"
        found.append(Sign("input_dropped", 0.5, detail))
    for path, before, after in edits:
        if stub := placeholder(before, after):
            return [*found, Sign("placeholder", 1.0, f'in {path}, "{stub}" stands where code was')]
    return found


def placeholder(before: str, after: str) -> str | None:
    """A placeholder is a new line that says "the rest is unchanged", in a file that lost lines."""
    old, new = _distinct_lines(before), _distinct_lines(after)
    if old <= new:
        return None
    for line in sorted(new - old):
        if len(line) < 200 and _PLACEHOLDER.fullmatch(line):
            return line
    return None


def _distinct_lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines()} - {""}


def score(found: Iterable[Sign]) -> float:
    return round(max(0.0, 1.0 - sum(sign.points for sign in found)), 2)
