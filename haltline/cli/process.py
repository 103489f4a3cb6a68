"""The process around a command guards its streams, and gives it an exit code however it ends."""

import gc
import logging
import os
import sys
from itertools import takewhile

import typer

from haltline.cli.commands import app
from haltline.cli.showing import print_error
from haltline.protocol.errors import explained
from haltline.protocol.redact import visible
from haltline.protocol.routes import deciding_by
from haltline.protocol.suggested import with_branch
from haltline.views.output import guard_streams


def main() -> None:
    logging.getLogger().addHandler(logging.NullHandler())  # libraries log failures that are already evidence here
    gc.set_threshold(50_000, 20, 100)  # a large run keeps many objects, and makes few cycles
    out = guard_streams()
    code = _run_command(json="--json" in takewhile(lambda word: word != "--", sys.argv[1:]))
    sys.stdout.flush()
    if out.failure and not isinstance(out.failure, BrokenPipeError):  # a reader that left has what it wanted
        print(f"error: cannot write to standard output: {out.failure.strerror}", file=sys.stderr)
        code = code or 3
    sys.exit(code)


def _run_command(*, json: bool) -> int:
    """Messages are printed plainly here, since the machine may have no descriptor left for an import."""
    chosen: dict[str, str | None] = {}
    try:
        with deciding_by("terminal" if os.isatty(0) else "script"):
            return int(app(prog_name="haltline", obj=chosen, standalone_mode=False) or 0)
    except typer.Abort:
        code, message = 130, with_branch("Interrupted. See: haltline status", chosen.get("branch"))
        print(message, file=sys.stderr)
    except typer.TyperException as error:
        code, message = error.exit_code, error.format_message()
        error.show()  # type: ignore[attr-defined]
    except Exception as error:
        if os.environ.get("HALTLINE_DEBUG"):
            raise
        code, message = explained(error)
        print(f"error: {visible(message)}", file=sys.stderr)
    if json:
        print_error(code, message)
    return code
