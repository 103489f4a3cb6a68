"""Every tree has a folder to read, a record of what stood there before, and a scratch folder."""

import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from haltline.protocol.digest import digest
from haltline.protocol.errors import StorageError
from haltline.system.branches import branch_at, checkout_of
from haltline.system.stamps import Stamp

VERIFY = "verify"  # the kind of scratch folder


class Tree(ABC):
    files: Path  # what the command writes is found here
    layers: tuple[Path, ...] = ()  # for an overlay, what lies beneath `files`, with the nearest first

    def __init__(self, root: Path, folder: Path, withheld: Collection[str]) -> None:
        """`folder` is a scratch folder of the tree's own. The command must not read the files that are `withheld`."""
        self.root, self.folder, self.withheld = root, folder, withheld
        self.branch = branch_at(root)
        self.place = checkout_of(root)  # where a command finds the files, if they are mounted
        self.around = folder / "around"  # a layer over the rest of a branch's worktree
        self.caches = folder / "caches"  # takes what the command writes to the package managers' caches
        self.earlier_caches: Path | None = None  # the same of an agent, for the verify of its change

    def cache_for(self, place: Path) -> Path:
        """This folder takes what the command writes to a place that is mounted apart from the workspace."""
        return self.caches / digest(os.fsencode(place))[:12]

    @abstractmethod
    def before(self, path: str) -> Stamp | None:
        """The stamp is that of what stood at the path when the command began."""

    @abstractmethod
    def content_before(self, path: str) -> bytes:
        """A link's content is its target."""

    @abstractmethod
    def names_before(self, folder: str) -> Collection[str]:
        """The answer may also hold names that were not there."""

    def is_untouched(self, path: str, found: Stamp) -> bool:
        """True spares reading the file. False does not mean that it has changed."""
        return False

    def is_watched(self, path: str) -> bool:
        """A change to a watched path counts, whatever the command has made of .gitignore."""
        return False

    def was_edited_meanwhile(self, path: str) -> bool:
        """A person may have changed the real file since the start, and what stood there is then not known."""
        return False

    def keep_original(self, path: str, data: bytes) -> None:  # noqa: B027 (only a copy's original can change)
        """`content_before` gives this data from now on."""


def new_folder(root: Path, kind: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=_prefix(root, kind))).resolve()


def folders_of(root: Path, kind: str) -> list[Path]:
    """Only the folders that `new_folder` made for this user and this workspace are found."""
    found = []
    with suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_prefix(root, kind)}*"):
            if not folder.is_symlink() and folder.stat().st_uid == os.geteuid():
                found.append(folder)
    return found


def remove(folder: Path) -> None:
    """Even what the kernel or a command has made unreadable goes. Whatever resists is left for the next writer."""
    with suppress(RecursionError):
        for parent, names, _ in os.walk(folder):
            for inside in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not inside.is_symlink():
                        inside.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def as_storage_error(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {doing} ({error.strerror}). Nothing is lost. To go on: haltline resume") from error


def _prefix(root: Path, kind: str) -> str:
    return f"haltline-{kind}-{digest(os.fsencode(root.resolve()))[:12]}-"
