import re
from collections.abc import Iterable, Sequence

from haltline.protocol import globs
from haltline.protocol.events import Change

_FOLDER = re.compile(r"(?i)tests?|__tests__|specs?|e2e|cypress|testdata|__snapshots__|.*[._-]tests?")
_FILE = re.compile(
    r"test_.*|tests?\.\w+|conftest\.py|.*[._-](?:tests?|spec|cy)\.\w+|.*(?:Tests?|Spec|IT)\.\w+|.*\.(?:snap|bats|feature)"
)


def unasked_tests(allowed: Sequence[str], changes: Iterable[Change]) -> tuple[str, ...]:
    """A test is unasked if it was there before, and the brief reaches it only through a wider folder or glob."""
    meant = [entry for entry in allowed if _is_of_tests(entry)]
    existing = (change.path for change in changes if change.before)
    return tuple(path for path in existing if _is_of_tests(path) and not globs.covers(meant, path))


def _is_of_tests(path: str) -> bool:
    *folders, name = path.split("/")
    return bool(_FILE.fullmatch(name)) or any(map(_FOLDER.fullmatch, folders))
