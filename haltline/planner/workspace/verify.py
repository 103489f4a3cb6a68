"""A brief's `verify` command, and what it is given."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from haltline.briefs.expand import Unit
from haltline.planner.workspace import process
from haltline.planner.workspace.sandbox import sandbox_command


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
            argv = [*sandbox_command(root), "--ro-bind", scratch, scratch, "--tmpfs", str(private), "--", *argv]
            given["TMPDIR"] = private
        return await process.run(argv, root, {**env, **{name: str(path) for name, path in given.items()}}, keys.timeout)
