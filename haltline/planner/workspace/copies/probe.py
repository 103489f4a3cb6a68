"""Whether a copy of this workspace can be mounted on this system."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from haltline.planner.workspace.copies.layers import OPAQUE, Layers, Version, remove
from haltline.planner.workspace.sandbox import unconfined_command
from haltline.protocol.errors import is_machine_trouble


@cache
def why_no_copies(root: Path) -> str | None:
    """Trouble on this machine is raised, and so is not remembered."""
    root = root.resolve()
    if sys.platform != "linux":
        return "private copies need Linux"
    if not shutil.which("bwrap"):
        return "bubblewrap (bwrap) is not installed"
    try:
        return _objection(root) or _try_one(root)
    except OSError as error:
        if is_machine_trouble(error):
            raise
        return f"the temporary folder cannot hold a copy ({error.strerror}); TMPDIR can name another"


def _objection(root: Path) -> str | None:
    if Path(tempfile.gettempdir()).resolve().is_relative_to(root):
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


def _try_one(root: Path) -> str | None:
    layers = Layers(root, Path(tempfile.mkdtemp(prefix="haltline-probe-")))
    try:
        os.setxattr(layers.folder, OPAQUE, b"y")  # without such marks a copy mounts, but cannot replace a folder
        layers.lay({"deleted": Version(None, None)})
        argv = [*unconfined_command(root, layers.mount), "--", "/bin/sh", "-c", ":"]
        probe = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    finally:
        remove(layers.folder)
    if "Unknown option --overlay" in probe.stderr:
        return "bubblewrap is older than 0.11, and cannot mount a copy"
    return f"bubblewrap cannot mount a copy here ({probe.stderr.strip()})" if probe.returncode else None
