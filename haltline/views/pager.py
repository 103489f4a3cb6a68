"""A long output goes through a pager in a terminal, by the rules that git has taught its users."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

# With these, less leaves at once if all fits on the screen, shows colours, and does not clear the screen at its end.
_DEFAULTS = {"LESS": "FRX", "LV": "-c"}


@contextmanager
def paged(out: Console) -> Iterator[None]:
    """What is printed meanwhile goes to the pager."""
    pager = _pager()
    if not pager:
        yield
        return
    with out.capture() as drawn:
        yield
    # Ctrl-C is for the pager. If it ended haltline, the shell and the pager would both read the keys.
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        data = drawn.get().encode(out.encoding, errors="backslashreplace")
        subprocess.run(["/bin/sh", "-c", pager], input=data, env=_DEFAULTS | dict(os.environ), check=False)
    finally:
        signal.signal(signal.SIGINT, handler)


def _pager() -> str | None:
    """A pager that cannot be started must not swallow the output."""
    pager = os.environ.get("PAGER", "less")
    try:
        program = next((word for word in shlex.split(pager) if "=" not in word), "")
    except ValueError:
        return None
    return pager if sys.stdout.isatty() and shutil.which(program) else None
