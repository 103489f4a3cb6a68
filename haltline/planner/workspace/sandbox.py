"""The bubblewrap sandbox: no network, and only the workspace writable."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from haltline.runs.storage.ledger import HOME


def sandbox_mistake(root: Path) -> str | None:
    """Why bubblewrap cannot run here."""
    if not shutil.which("bwrap"):
        return "bubblewrap (bwrap) is not installed"
    probe = subprocess.run(
        [*sandbox_command(root), "--", "/bin/sh", "-c", ":"], capture_output=True, text=True, check=False
    )
    return f"bubblewrap cannot run here ({probe.stderr.strip()})" if probe.returncode else None


def unconfined_command(root: Path, mount: Sequence[str]) -> list[str]:
    """No sandbox: the machine as it is, apart from what `mount` puts at the workspace's path."""
    return [shutil.which("bwrap") or "bwrap", "--dev-bind", "/", "/", *mount, "--chdir", str(root)]


def read_only_machine() -> list[str]:
    """What every sandbox starts from. /run is emptied because its sockets lead out of any sandbox."""
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    argv += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    if Path("/run").is_dir():
        argv += ["--tmpfs", "/run"]
    return argv


def sandbox_command(root: Path, mount: Sequence[str] = ()) -> list[str]:
    """`mount` takes the real workspace's place."""
    argv = read_only_machine()
    argv += mount or ["--bind", str(root), str(root)]
    argv += ["--ro-bind-try", str(root / ".git"), str(root / ".git")]
    if (root / HOME).is_dir():
        argv += ["--tmpfs", str(root / HOME)]
    return [*argv, "--chdir", str(root)]
