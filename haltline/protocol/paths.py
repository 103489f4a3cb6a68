"""These rules judge which paths a unit may name, by their spelling alone."""

import re
import sys
import unicodedata
from collections.abc import Iterable

_PROTECTED = {".git", ".haltline", "git~1"}
_IGNORES_CASE = sys.platform == "darwin"  # a program there may write README.md, and find it listed as Readme.md
_UNSPEAKABLE = re.compile(r"[\x00-\x1f\x7f\\]")


def tidy(path: str) -> str:
    """A tidy path has no `.` steps or doubled slashes. A folder keeps its last slash; the workspace is `./`."""
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if not steps:
        return "./"
    leading = "/" if path.startswith("/") else ""
    trailing = "/" if path.endswith("/") else ""
    return leading + "/".join(steps) + trailing


def fold(path: str) -> str:
    """Paths fold to one spelling if a file system that is blind to case and to accents' encoding confuses them."""
    if path.isascii():
        return path.lower()
    return "".join(c for c in unicodedata.normalize("NFC", path).casefold() if unicodedata.category(c) != "Cf")


def objection(path: str) -> str | None:
    steps = path.split("/")
    if not path.strip():
        return "is empty"
    if _UNSPEAKABLE.search(path):
        return "holds a backslash or a control character (separate folders with /)"
    if path.startswith(("/", "~/")) or re.match(r"[A-Za-z]:/", path):
        return "is absolute, and paths are relative to the workspace"
    if ".." in steps:
        return 'holds ".."'
    if any(fold(step).rstrip(". ") in _PROTECTED for step in steps):
        return "is inside .git or .haltline"
    if any(len(step.encode(errors="replace")) > 255 for step in steps):
        return "has a name longer than 255 bytes"
    return None


def covers(allowed: Iterable[str], path: str) -> bool:
    if _IGNORES_CASE:
        allowed, path = map(fold, allowed), fold(path)
    return any(entry in (path, "./") or (entry.endswith("/") and path.startswith(entry)) for entry in allowed)


def is_glob(pattern: str) -> bool:
    """Brackets are literal, so that `app/[id]/page.tsx` means itself."""
    return "*" in pattern or "?" in pattern


def is_one_file(entry: str) -> bool:
    return not (entry.endswith("/") or is_glob(entry))


def fixed_part(pattern: str) -> str:
    """The fixed part is the folder that holds all that a glob or a template can name, or else the path itself."""
    head, *rest = re.split(r"[*?]|\{\{\s*item\b", pattern, maxsplit=1)
    if not rest:
        return pattern
    return head[: head.rfind("/") + 1] or "./"


def folders_above(path: str) -> list[str]:
    if path == "./":
        return []
    steps = path.rstrip("/").split("/")
    return ["./", *("/".join(steps[:depth]) + "/" for depth in range(1, len(steps)))]
