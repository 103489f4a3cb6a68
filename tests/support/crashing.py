"""A run that kills itself at its nth step. A step is the moment before or after a commit or a change to a file.

The files of a private copy count too.
"""

import itertools
import multiprocessing
import os
import signal
import tempfile

import haltline
from haltline.runs.storage.ledger import Ledger
from haltline.workspace.trees.layers import Layer
from haltline.workspace.write import Writer

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "anthropic",
        "openai",
        "haltline.planner.engine.open",
        "haltline.commands.run",
        "pytest",
        "haltline.api",
        "genai_prices.data",
        "aiohttp",
    ]
)


def run_until(step, root, environ, command="run"):
    os.environ.clear()
    os.environ.update(environ)
    tempfile.tempdir = None  # so that TMPDIR is read again
    steps = itertools.count()

    def passing():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(function):
        def wrapper(self, *args):
            if isinstance(self, Ledger) and not self._events:
                return function(self)
            passing()
            function(self, *args)
            return passing()

        return wrapper

    Ledger.commit, Writer._stage, Writer._swap = map(watched, (Ledger.commit, Writer._stage, Writer._swap))
    Layer.lay = watched(Layer.lay)
    if command == "undo":
        haltline.api.undo("a", None, root, True)
    elif command == "sheet":
        haltline.read_sheet(root / "s.csv", workspace=root)
    else:
        haltline.run(workspace=root, commit=command == "commit")
