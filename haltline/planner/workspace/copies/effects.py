"""What a command did to the allowed files, read from a copy's top layer."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from haltline.planner.workspace.copies.layers import OPAQUE, Layers, Version
from haltline.planner.workspace.read import Files
from haltline.protocol import paths
from haltline.protocol.faults import Faulted

_GONE = Version(None, None)


class Effect(NamedTuple):
    path: str
    before: bytes | None
    after: bytes | None
    mode: int | None


def effects(
    files: Files, layers: Layers, laid: Mapping[str, Version], allowed: Sequence[str], made_at: int
) -> list[Effect]:
    known = {path for entry in allowed for path in files.allowed_by(entry)}
    known |= {path for path in laid if paths.covers(allowed, path)}
    found = []
    for path in sorted(known | set(_new_files(files, layers.top, allowed))):
        if files.is_env_file(path):
            continue
        now = _in_top(layers.top, path, is_laid=path in laid)
        if now is None:
            continue
        old = laid[path] if path in laid else _in_workspace(files, path, made_at)
        if now.data != old.data:
            found.append(Effect(path, old.data, now.data, now.mode if old.data is None else old.mode))
    return found


def _new_files(files: Files, top: Path, allowed: Sequence[str]) -> Iterator[str]:
    """Listing the top layer as a workspace applies the .gitignore files that only the copy has."""
    in_top = Files(top, asks_git=False)
    for entry in allowed:
        if entry.endswith("/") and in_top.is_direct(entry):
            for path in in_top.allowed_by(entry):
                if not files.is_ignored(path, allowed):
                    yield path


def _in_top(top: Path, path: str, *, is_laid: bool) -> Version | None:
    """None if the real file still shows through. No link is followed."""
    place, hides_real = top, is_laid
    try:
        for name in Path(path).parts:
            place /= name
            found = place.lstat()
            if is_whiteout(found):
                return _GONE
            if stat.S_ISDIR(found.st_mode):
                hides_real = hides_real or is_opaque(place)
            elif not stat.S_ISREG(found.st_mode):
                what = place.relative_to(top)
                raise Faulted("out_of_scope", "link", f"verify left a link or a special file in the place of {what}")
        if stat.S_ISDIR(found.st_mode):
            return _GONE
        return Version(place.read_bytes(), stat.S_IMODE(found.st_mode))
    except FileNotFoundError:
        return _GONE if hides_real else None
    except NotADirectoryError:
        return _GONE
    except PermissionError:
        raise Faulted("bad_input", "unreadable", f"verify left {path} so that it cannot be read") from None


def is_whiteout(found: os.stat_result) -> bool:
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == 0


def is_opaque(folder: Path | int) -> bool:
    return OPAQUE in os.listxattr(folder) and os.getxattr(folder, OPAQUE) == b"y"


def _in_workspace(files: Files, path: str, made_at: int) -> Version:
    """The real file is what the copy started from, unless a person has edited it since."""
    if files.is_folder(path):
        return _GONE
    data = files.read(path, most=None)
    with suppress(FileNotFoundError, NotADirectoryError):
        if (files.root / path).lstat().st_ctime_ns > made_at:
            raise Faulted("bad_edit", "changed_meanwhile", f"{path} was edited while verify changed it in a copy")
    return Version(data, files.mode(path))
