"""A brief's `verify` command: its environment, and its sandbox."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from haltline.briefs.expand import Unit
from haltline.planner.workspace import process
from haltline.runs.ledger import HOME


async def verify(unit: Unit, result: Any, root: Path, env: Mapping[str, str]) -> tuple[int | None, str]:
    keys = unit.brief.keys.verify
    assert keys and unit.command
    with tempfile.TemporaryDirectory(prefix="haltline-", ignore_cleanup_errors=True) as scratch:
        given = {"HALTLINE_RESULT": Path(scratch, "result.json"), "HALTLINE_ITEM": Path(scratch, "item.json")}
        for file, value in zip(given.values(), (result, unit.item), strict=True):
            file.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
        argv = ["/bin/sh", "-c", unit.command]
        if keys.sandbox:
            private = Path(scratch, "tmp")
            private.mkdir()
            argv = [*_sandbox(root), "--ro-bind", scratch, scratch, "--tmpfs", str(private), "--", *argv]
            given["TMPDIR"] = private
        return await process.run(argv, root, {**env, **{name: str(path) for name, path in given.items()}}, keys.timeout)


def sandbox_mistake(root: Path) -> str | None:
    """Why bubblewrap cannot run here."""
    if not shutil.which("bwrap"):
        return "bubblewrap (bwrap) is not installed"
    probe = subprocess.run([*_sandbox(root), "--", "/bin/sh", "-c", ":"], capture_output=True, text=True, check=False)
    return f"bubblewrap cannot run here ({probe.stderr.strip()})" if probe.returncode else None


def _sandbox(root: Path) -> list[str]:
    """/run is emptied because its sockets lead out of any sandbox."""
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    argv += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    if Path("/run").is_dir():
        argv += ["--tmpfs", "/run"]
    argv += ["--bind", str(root), str(root), "--ro-bind-try", str(root / ".git"), str(root / ".git")]
    if (root / HOME).is_dir():
        argv += ["--tmpfs", str(root / HOME)]
    return [*argv, "--chdir", str(root)]
