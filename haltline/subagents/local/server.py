"""A local model server, run as a child process for the length of a command."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from haltline.protocol.errors import is_machine_trouble
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Event


@asynccontextmanager
async def serving(model: str, root: str, emit: Callable[[Event], None]) -> AsyncIterator[str]:
    """Yields the base URL. The child ends when its standard input closes, so it cannot outlive this process."""
    env = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}  # threads that spin would stall on a busy CPU
    with tempfile.TemporaryFile() as log:
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "haltline.subagents.local.child", model),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            cwd=root,
            env=env,
            start_new_session=True,  # the first Ctrl-C lets requests finish
        )
        try:
            assert child.stdout
            report: dict[str, str] = {}
            async for line in child.stdout:
                report = json.loads(line)
                if "progress" not in report:
                    break
                emit(Event("preparing", text=report["progress"], count=int(report["percent"])))
            emit(Event("preparing"))
            if "url" not in report:
                failure = OSError(report.get("errno"), report.get("error"))
                if is_machine_trouble(failure):
                    raise failure
                log.seek(0)
                last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise Faulted(
                    "provider_error", "local_model", f"local/{model} did not start: {report.get('error', last_line)}"
                )
            yield report["url"]
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            await child.communicate()
