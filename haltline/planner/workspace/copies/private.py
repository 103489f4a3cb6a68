"""The life of one copy. asyncio is imported late, because `check` imports this package."""

import os
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from haltline.planner.workspace.copies.effects import effects
from haltline.planner.workspace.copies.layers import Layers, Version, remove
from haltline.planner.workspace.read import Files
from haltline.protocol.digest import digest
from haltline.protocol.errors import StorageError
from haltline.protocol.events import Change
from haltline.protocol.faults import Faulted
from haltline.runs.contents import Contents


class Copy:
    def __init__(self, files: Files, contents: Contents, layers: Layers, laid: dict[str, Version]) -> None:
        self._files, self._contents, self._layers, self._laid = files, contents, layers, laid
        self._made_at = time.time_ns()
        self.mount = layers.mount  # arguments for bubblewrap

    async def side_effects(self, allowed: Sequence[str]) -> list[Change]:
        """How the allowed files differ from what they were when the copy was made. Raises Faulted."""
        from haltline.system.waiting import off_the_loop

        with _as_storage_error("read"):
            found = await off_the_loop(lambda: effects(self._files, self._layers, self._laid, allowed, self._made_at))
        return [Change(each.path, self._put(each.before), self._put(each.after), each.mode) for each in found]

    def _put(self, data: bytes | None) -> str | None:
        return None if data is None else self._contents.put(data)


@asynccontextmanager
async def private_copy(files: Files, contents: Contents, changes: Sequence[Change]) -> AsyncIterator[Copy]:
    """The workspace with these changes laid over it, in order."""
    from haltline.system.waiting import off_the_loop

    versions = versions_of(files, contents, changes)
    with _as_storage_error("make"):
        layers = Layers(files.root, new_folder(files.root, "copy"))
    try:
        copy = Copy(files, contents, layers, versions)
        with _as_storage_error("make"):
            await off_the_loop(lambda: lay(layers, versions))
        yield copy
    finally:
        await off_the_loop(lambda: remove(layers.folder))


def remove_leftover_copies(root: Path) -> None:
    """Those that a crash left. The caller holds the workspace's lock, so none is in use."""
    for folder in folders_of(root, "copy"):
        remove(folder)


def new_folder(root: Path, kind: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=_prefix(root, kind))).resolve()


def folders_of(root: Path, kind: str) -> list[Path]:
    """What `new_folder` has made for this user and this workspace."""
    found = []
    with suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_prefix(root, kind)}*"):
            if not folder.is_symlink() and folder.stat().st_uid == os.geteuid():
                found.append(folder)
    return found


def versions_of(files: Files, contents: Contents, changes: Sequence[Change]) -> dict[str, Version]:
    """As when it lands, a file that exists keeps its mode, and a new one gets the change's."""
    versions: dict[str, Version] = {}
    for change in changes:
        if not files.is_direct(change.path):
            raise Faulted("out_of_scope", "link", f"{change.path} is, or lies behind, a link")
        mode = None
        if change.path in versions:
            mode = versions[change.path].mode
        elif not files.is_folder(change.path):
            mode = files.mode(change.path)
        if change.after is None:
            versions[change.path] = Version(None, None)
        else:
            versions[change.path] = Version(contents.verbatim(change.after), mode or change.mode)
    return versions


def lay(layers: Layers, versions: dict[str, Version]) -> None:
    try:
        layers.lay(versions)
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        name = Path(error.filename).name
        raise Faulted("bad_edit", "unwritable", f"{name} would have to be both a file and a folder") from None


def _prefix(root: Path, kind: str) -> str:
    return f"haltline-{kind}-{digest(os.fsencode(root.resolve()))[:12]}-"


@contextmanager
def _as_storage_error(verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot {verb} a private copy ({error.strerror}). The reply is kept. To go on: haltline resume"
        ) from error
