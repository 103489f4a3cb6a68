"""This back end needs nothing installed. It uses Landlock on Linux and Seatbelt on macOS, both through nono.

It mounts nothing. The command sees the machine's own paths, and is refused what its view does not show. The rules are
worked out here, and `starter.py` applies them to itself just before it becomes the command.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from haltline.protocol.config import Sandbox
from haltline.runs.storage.ledger import HOME
from haltline.workspace.sandbox.environment import may_download
from haltline.workspace.sandbox.setup import Setup, home_of, link_into_home, temporary_of
from haltline.workspace.sandbox.view import View
from haltline.workspace.trees.tree import Tree

NAME = "Seatbelt" if sys.platform == "darwin" else "Landlock"

_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
if sys.platform == "darwin":
    _DEVICES += ["/dev/fd", "/dev/stdout", "/dev/stderr", "/dev/dtracehelper"]
# Not all of /proc, which has every other process's arguments and, for root, its environment.
_IN_PROC = ["self", "cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems", "sys"]


def why_not() -> str | None:
    if find_spec("nono_py") is None:
        return "the package nono-py is not installed"
    import nono_py

    return None if nono_py.is_supported() else f"this system has no {NAME}"


def confined(tree: Tree, view: View, sandbox: Sandbox) -> Setup:
    caches = view.caches_to_read(may_download=may_download(sandbox))
    shown = {place for place in view.shown | caches if place.exists()}
    env = link_into_home(tree, view, shown) | {"UV_CACHE_DIR": str(home_of(tree) / ".cache/uv")}
    env |= {"XDG_CACHE_HOME": str(home_of(tree) / ".cache"), "XDG_DATA_HOME": str(home_of(tree) / ".local/share")}

    # The real workspace and the real home may lie inside a system folder.
    unwanted = {*(view.hidden - view.beside_code), view.home, tree.root} - shown
    readable = [str(part) for place in sorted(shown) for part in _without(place, unwanted)]
    if tree.files != tree.root:  # the programs of a plain copy's virtual environment still name the real one
        readable += [str(found.parent) for found in tree.root.glob("*venv/pyvenv.cfg")]
    writable = [str(place) for place in (tree.files, home_of(tree), temporary_of(tree))]
    nono = find_spec("nono_py")
    assert nono and nono.origin
    rules = {
        "library": str(Path(nono.origin).parent),
        "read": readable + [f"/proc/{name}" for name in _IN_PROC],
        "write": writable + _DEVICES,
        "ports": None if sandbox.has_whole_network else [each.port for each in sandbox.destinations if each.is_local],
        "seatbelt": list(_seatbelt_rules(tree)) if sys.platform == "darwin" else [],
    }
    return Setup(tree.files, env=env, rules=rules)


def _without(place: Path, unwanted: set[Path]) -> Iterator[Path]:
    """A rule covers all that is below its folder, so a folder with something unwanted in it is granted in pieces.

    That folder itself can then not be listed.
    """
    if place in unwanted:
        return
    if not any(place in each.parents for each in unwanted):
        yield place
        return
    inside = {each for each in unwanted if place in each.parents}
    with suppress(OSError), os.scandir(place) as entries:
        for entry in entries:
            if not entry.is_symlink():  # a rule on a link would be one on its target
                yield from _without(Path(entry.path), inside)


def _seatbelt_rules(tree: Tree) -> Iterator[str]:
    """Unlike Landlock, Seatbelt can take something out of a folder again."""

    def below(path: str) -> str:
        return f"(subpath {json.dumps(os.path.realpath(tree.root / path), ensure_ascii=False)})"

    yield "(allow ipc-posix-sem*)"  # for Python's multiprocessing
    for path in (HOME, *tree.withheld):
        yield f"(deny file-read-data {below(path)})"
    for path in (HOME, ".git", *tree.withheld):
        yield f"(deny file-write* {below(path)})"
