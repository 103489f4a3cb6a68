"""A trial shows which kind of sandbox this system can give a workspace, and whether it can mount a copy of it."""

import os
import re
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from haltline.protocol.config import Sandbox
from haltline.protocol.errors import raise_if_machine_trouble
from haltline.system import process
from haltline.system.branches import checkout_of
from haltline.workspace.sandbox import landlock, namespaces, setup
from haltline.workspace.sandbox.view import View
from haltline.workspace.trees.copies import Overlay, PlainCopy, Start
from haltline.workspace.trees.layers import OPAQUE, Version
from haltline.workspace.trees.tree import Tree, remove


class Support(NamedTuple):
    way: namespaces.Way | None  # None if bubblewrap cannot run
    why_no_copies: str | None
    why_no_sandbox: str | None = None

    @property
    def kind(self) -> str:
        return "namespaces" if self.way else landlock.NAME


def support(root: Path) -> Support:
    """Trouble on this machine is raised, and so is not remembered."""
    return _support(checkout_of(root.resolve()), shutil.which("bwrap"), tempfile.gettempdir())


@cache
def _support(root: Path, bubblewrap: str | None, temporary: str) -> Support:
    if sys.platform != "linux":
        why = "that needs Linux"
    elif bubblewrap is None:
        why = "bubblewrap (bwrap) is not installed"
    else:
        no_copies = _obstacle_to_copies(root, Path(temporary))
        complaints: list[str] = []
        for way in namespaces.ways(bubblewrap):
            if way.mounter and no_copies:
                continue
            if (complaint := _try(way, root)) is None:
                why_no_copies = None if way.mounter else no_copies or f"no overlay can be mounted ({complaints[-1]})"
                return Support(way, why_no_copies)
            complaints.append(complaint)
        why = f"bubblewrap cannot run here ({complaints[-1]})"
    no_fallback = landlock.why_not()
    return Support(None, why, no_fallback and f"{why}, and {no_fallback}")


def _obstacle_to_copies(root: Path, temporary: Path) -> str | None:
    if temporary.resolve().is_relative_to(root):
        return "the temporary folder is inside the workspace; TMPDIR can name another"
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        unescaped = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), line.split(b" ")[4])
        point = Path(os.fsdecode(unescaped))
        if root in point.parents:
            return f"a file system is mounted at {point.relative_to(root)}, and a copy would not show it"
    owner = root.stat()
    if os.geteuid() != 0 and (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid()):
        return "the workspace belongs to another user or group, whose files cannot be written in a copy"
    return None


def _try(way: namespaces.Way, root: Path) -> str | None:
    """A way that fails gives the reason, and one that works gives None."""
    folder = Path(tempfile.mkdtemp(prefix="haltline-probe-")).resolve()
    try:
        tree: Tree
        if way.mounter:
            os.setxattr(folder, OPAQUE, b"y")  # without such marks a copy mounts, but cannot replace a folder
            tree = Overlay(root, folder, Start([]))
            tree.make({"deleted": Version(None, None)})
        else:
            tree = PlainCopy(root, folder, Start([]))
            tree.files.mkdir()
        setup.make_folders(tree)
        prefix = namespaces.confined(way, tree, View.of_the_system(root, os.environ), Sandbox()).prefix
        answer = process.call([*prefix, "/bin/sh", "-c", ":"], env={})
    except OSError as error:
        raise_if_machine_trouble(error)
        return f"{error.strerror}; if the temporary folder is at fault, TMPDIR can name another"
    finally:
        remove(folder)
    if answer.exit_code == 0:
        return None
    return answer.complaint.partition("\n")[0] or f"exit code {answer.exit_code}"
