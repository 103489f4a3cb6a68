"""A local model server runs as a child process for the length of a command."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from haltline.protocol.errors import raise_if_machine_trouble
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Event
from haltline.system import process


@asynccontextmanager
async def serving(model: str, root: str, emit: Callable[[Event], None]) -> AsyncIterator[str]:
    """The context gives the base URL. The child ends when its standard input closes, so it cannot outlive haltline."""
    env = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}  # threads that spin would stall on a busy CPU
    with tempfile.TemporaryFile() as log:
        child = process.start(
            [sys.executable, "-P", "-m", "haltline.subagents.local.child", model], root, env, stderr=log
        )
        try:
            assert child.stdout
            report: dict[str, str] = {}
            while line := await asyncio.to_thread(child.stdout.readline):
                report = json.loads(line)
                if "progress" not in report:
                    break
                emit(Event("preparing", text=report["progress"], count=int(report["percent"])))
            emit(Event("preparing"))
            if "url" not in report:
                failure = OSError(report.get("errno"), report.get("error"))
                raise_if_machine_trouble(failure)
                log.seek(0)
                last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise Faulted(
                    "provider_error", "local_model", f"local/{model} did not start: {report.get('error', last_line)}"
                )
            yield report["url"]
        finally:
            process.end(child)
