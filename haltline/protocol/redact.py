"""Text that is kept or shown loses its credentials, personal identifiers and live control characters."""

import re

from haltline.protocol import excerpts
from haltline.protocol.limits import SAMPLE_CHARS
from haltline.protocol.secrets import Secrets

MARK = "[redacted"

# Every pattern either is bounded or can start only at the edge of a word, so matching takes linear time.
_EDGE = r"(?<![\w-])"
_ESCAPED_BLANK = re.compile(r"\\[nrt]")
_MARGIN = 50_000  # characters that are searched around each part of a sample; far more than any credential has
_PATTERNS = [
    (label, re.compile(pattern))
    for label, pattern in [
        ("key", r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*+)"),
        ("key", _EDGE + r"((?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza|xai-)[\w-]{16,})"),
        ("key", _EDGE + r"((?:hf_|gsk_|npm_)[A-Za-z0-9]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16})"),
        ("key", _EDGE + r"(eyJ[\w-]{8,}+\.[\w-]{8,}+\.?[\w-]*+)"),
        ("key", r"(?:Bearer|Authorization: Basic) ([\w.~+/=-]{16,})"),
        ("key", r"""(?i:password|passwd|secret|token|api[_-]?key)\\?["']? ?[:=] ?\\?["']([^\s"'\\]{6,256})"""),
        ("key", r"""(?:PASSWORD|SECRET|TOKEN|_KEY|password|api_?key|access_token)=([^\s"'\\&()]{8,256})"""),
        ("key", r"://[^\s/:@]{0,64}+:([^\s/@]{1,256}+)@"),
        ("email", r"(?<![\w.+%-])([\w.+%-]++@(?:[\w-]{1,63}+\.){1,8}[A-Za-z]{2,24})"),
        ("phone", r"(?<![\w+])(\+\d{1,3}(?:[ ().-]{0,2}\d){8,12}|\(?\d{3}\)?[ .-]\d{3}[.-]\d{4})(?!\d)"),
        ("number", r"(?<![\w-])(\d{3}-\d{2}-\d{4}|[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?\d{1,3})?)(?![\w-])"),
        ("card", r"(?<![\w.])([3-6]\d{3}(?:[ -]?\d){11,12})(?!\d)"),
    ]
]

_HIDDEN = [*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_VISIBLE = {
    code: f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"
    for code in [*_HIDDEN, *range(0xD800, 0xE000)]
    if chr(code) not in "\n\t"
}


def visible(text: str) -> str:
    """Whatever could steer a terminal is spelled out. Line breaks and tabs stay."""
    return text.translate(_VISIBLE)


def redact(text: str, secrets: Secrets) -> str:
    return _redact(text, secrets, 0)[0]


def line_for_line(text: str, secrets: Secrets) -> str:
    """Each line keeps its number. A key of several lines leaves a mark on each."""
    return _redact(text, secrets, 0, keeps_lines=True)[0]


def without_keys(text: str, secrets: Secrets) -> str:
    """Addresses and account numbers stay, for a person who is to compare a result with this text."""
    return _redact(text, secrets, 0, only_keys=True)[0]


def line(text: str, secrets: Secrets, size: int = 400) -> str:
    flat = visible(" ".join(redact(text[:_MARGIN], secrets)[: size * 4].split()))
    return flat if len(flat) <= size else flat[: size - 3] + "..."


def sample(text: str, secrets: Secrets, offset: int | None = None, size: int = SAMPLE_CHARS) -> tuple[str, int | None]:
    """A sample is the redacted head, tail and surroundings of `offset`. It comes with that offset's place in it."""
    # A long text is cut down before it is searched, with a margin around each part that can be shown.
    at = offset or 0
    cut_before = max(0, at - 2 * _MARGIN)
    cut_after = max(0, len(text) - at - 2 * _MARGIN)
    text = text[:_MARGIN] + text[_MARGIN + cut_before : at + _MARGIN] + text[at + _MARGIN + cut_after :]
    text, at = _redact(text, secrets, at - cut_before)
    if len(text) <= size and len(shown := visible(text)) <= size:
        mark = None if offset is None else len(visible(text[:at]))
        return shown, mark
    reach = (size - 100) // 2
    while True:
        shown, mark, reached = "", None, 0
        for start, end in _windows(len(text), reach, None if offset is None else at):
            if start > reached:
                already_cut = cut_before if start <= at else cut_after
                shown += f"\n... {start - reached + already_cut:,} characters left out ...\n"
            start = max(start, reached)
            if offset is not None and mark is None and start <= at <= end:
                mark = len(shown) + len(visible(text[start:at]))
            shown += visible(text[start:end])
            reached = max(reached, end)
        if len(shown) <= size:
            return shown, mark
        reach //= 2  # spelling out control characters made it longer


def output(text: str, secrets: Secrets, size: int = SAMPLE_CHARS) -> str:
    """What a program printed is redacted, and is shortened to its start, its errors and its end."""
    shown = visible(redact(excerpts.without_colours(text), secrets))
    if len(shown) <= size:
        return shown
    quarter = (size - 120) // 4  # The rest is for the mark of the gap.
    return excerpts.in_characters(shown, quarter, quarter, 2 * quarter)


def _windows(length: int, reach: int, at: int | None) -> list[tuple[int, int]]:
    """Each window is the start and end of a part of a sample. Together they hold up to twice `reach` characters."""
    if at is None:
        windows = [(0, reach), (length - reach, length)]
    else:
        third = reach * 2 // 3
        windows = [(0, third), (at - third // 2, at + third // 2), (length - third, length)]
    return sorted((max(0, start), min(length, end)) for start, end in windows)


def _redact(
    text: str, secrets: Secrets, offset: int, *, keeps_lines: bool = False, only_keys: bool = False
) -> tuple[str, int]:
    """The redacted text comes with the place in it to which `offset` has moved."""
    spans = [(start, end, "key") for start, end, _, _ in secrets.spans(text, may_be_cut=not only_keys)]
    spaced = _ESCAPED_BLANK.sub("  ", text)  # inside JSON, the n of a line break is not part of the next word
    for label, pattern in _PATTERNS:
        if only_keys and label != "key":
            continue
        spans += [(*hit.span(1), label) for hit in pattern.finditer(spaced) if label != "card" or _luhn(hit[1])]
    pieces, reached, moved = [], 0, offset
    for start, end, label in sorted(spans):
        if end > reached:
            mark = f"{MARK} {label}]" if start >= reached else ""
            start = max(start, reached)
            if keeps_lines:
                mark = re.sub(r"[^\r\n]+", f"{MARK} {label}]", text[start:end])
            pieces += [text[reached:start], mark]
            if offset > start:
                moved += len(mark) - (min(offset, end) - start)
            reached = end
    return "".join(pieces) + text[reached:], moved


def _luhn(number: str) -> bool:
    """The last digit of every card number checks the others."""
    digits = [int(c) for c in reversed(number) if c.isdigit()]
    doubled = [2 * digit for digit in digits[1::2]]
    total = sum(digits[::2]) + sum(value // 10 + value % 10 for value in doubled)
    return total % 10 == 0
