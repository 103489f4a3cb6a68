"""A brief's `verify` command, and what it is given."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from haltline.briefs.expand import Unit
from haltline.planner.workspace import process
from haltline.planner.workspace.sandbox import sandbox_command
from haltline.protocol.errors import StorageError


async def verify(unit: Unit, result: Any, root: Path, env: Mapping[str, str]) -> tuple[int | None, str]:
    keys = unit.brief.keys.verify
    assert keys
    script, values = unit.runnable
    with _scratch_folder() as scratch:
        given = {"HALTLINE_RESULT": Path(scratch, "result.json"), "HALTLINE_ITEM": Path(scratch, "item.json")}
        for file, value in zip(given.values(), (result, unit.item), strict=True):
            file.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
        argv = ["/bin/sh", "-c", script]
        if keys.sandbox:
            private = Path(scratch, "tmp")
            private.mkdir()
            argv = [*sandbox_command(root), "--ro-bind", scratch, scratch, "--tmpfs", str(private), "--", *argv]
            given["TMPDIR"] = private
        variables = {**env, **values, **{name: str(path) for name, path in given.items()}}
        return await process.run(argv, root, variables, keys.timeout, end_daemons=True)


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix="haltline-", ignore_cleanup_errors=True)
    except OSError as error:  # on a full disk, tempfile reports that no folder is usable, with another errno
        raise StorageError(f"cannot make a folder for verify ({error.strerror}). To go on: haltline resume") from error
