"""The skill tells a user's own coding agent how to work with haltline."""

from importlib.resources import files
from pathlib import Path

from haltline.protocol.digest import digest_of
from haltline.protocol.errors import Refused

# Claude Code reads the first, and Codex the second, both in a project and in the home folder.
PLACES = (".claude/skills/haltline/SKILL.md", ".agents/skills/haltline/SKILL.md")
_STAMP = "\n<!-- `haltline skill --install` renews this file, unless you have edited it. "


def text() -> str:
    return _stamped(files(__name__).joinpath("SKILL.md").read_text("utf-8"))


def install(root: Path) -> dict[str, str]:
    """Each place is given with what became of it: `written`, `unchanged`, or `edited` and so left alone."""
    try:
        return {place: _install_at(root / place) for place in PLACES}
    except OSError as error:
        raise Refused(f"cannot install the skill at {error.filename or root}: {error.strerror}") from None


def _install_at(path: Path) -> str:
    found = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
    if found == text():
        return "unchanged"
    if found and found != _stamped(found.rpartition(_STAMP)[0]):
        return "edited"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text(), "utf-8")
    return "written"


def _stamped(body: str) -> str:
    """By the digest in its last line, the file of any release shows whether someone has edited it."""
    return f"{body}{_STAMP}{digest_of(body)[:12]} -->\n"
