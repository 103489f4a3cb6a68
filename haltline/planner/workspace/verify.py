"""A brief's `verify` command, and what it is given."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from haltline.briefs.expand import Unit
from haltline.planner.workspace.copies import Copy
from haltline.planner.workspace.sandbox import sandbox_command, unconfined_command
from haltline.protocol.errors import StorageError
from haltline.system import watched

# bubblewrap's own failure looks like the command's, so the command first says, on descriptor 9, that it has started.
_OPEN_MARK = ("/bin/sh", "-c", 'mark=$1; shift; exec "$@" 9>"$mark"', "sh")
_SET_MARK = ("/bin/sh", "-c", 'echo >&9 && exec "$@" 9>&-', "sh")

# A copy is a file system of its own, and git must still find a repository above it, without rewriting its index.
GIT_IN_A_COPY = {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0"}


async def verify(
    unit: Unit, result: Any, root: Path, env: Mapping[str, str], copy: Copy | None = None, env_file: str | None = None
) -> tuple[int | None, str]:
    """With `copy`, the command sees that at the workspace's path. In a sandbox, `env_file` is empty."""
    keys = unit.brief.keys.verify
    assert keys
    script, values = unit.runnable
    with _scratch_folder() as scratch:
        given = {"HALTLINE_RESULT": Path(scratch, "result.json"), "HALTLINE_ITEM": Path(scratch, "item.json")}
        for file, value in zip(given.values(), (result, unit.item), strict=True):
            file.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
        bubblewrap = []
        if keys.sandbox:
            given["TMPDIR"] = private = Path(scratch, "tmp")
            private.mkdir()
            bubblewrap = sandbox_command(root, copy.mount if copy else ())
            bubblewrap += ["--ro-bind", scratch, scratch, "--tmpfs", str(private), *_mask(root, env_file, scratch)]
        elif copy:
            bubblewrap = unconfined_command(root, copy.mount)
        variables = {**env, **values, **{name: str(path) for name, path in given.items()}}
        if copy:
            variables |= GIT_IN_A_COPY
        argv = ["/bin/sh", "-c", script]
        if not bubblewrap:
            return await watched.run(argv, root, variables, keys.timeout, end_daemons=True)
        mark = Path(scratch, "started")
        argv = [*_OPEN_MARK, str(mark), *bubblewrap, "--", *_SET_MARK, *argv]
        mark.touch()
        code, output = await watched.run(argv, root, variables, keys.timeout, end_daemons=True)
        if code not in (None, watched.NOT_STARTED) and not mark.read_bytes():
            raise StorageError(
                f"bubblewrap could not start verify ({output.strip()}). The reply is kept. To go on: haltline resume"
            )
        return code, output


def _mask(root: Path, env_file: str | None, scratch: str) -> list[str]:
    if env_file is None or not (root / env_file).is_file():
        return []
    empty = Path(scratch, "empty")
    empty.touch()
    return ["--ro-bind", str(empty), str((root / env_file).resolve())]


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="haltline-", ignore_cleanup_errors=True)
    except OSError as error:  # on a full disk, tempfile reports that no folder is usable, with another errno
        raise StorageError(f"cannot make a folder for verify ({error.strerror}). To go on: haltline resume") from error
