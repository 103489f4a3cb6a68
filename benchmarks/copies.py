"""A private copy of 50,000 files against `cp -a`, as a ratio within one run: python benchmarks/copies.py

The copy is made with one changed file, mounted for a command that reads it, searched for side effects and removed.
`cp -a` is timed without its removal. The target is at most 0.1.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from haltline.planner.workspace.copies import private_copy, why_no_copies
from haltline.planner.workspace.read import Files
from haltline.planner.workspace.sandbox import unconfined_command
from haltline.protocol.events import Change
from haltline.protocol.secrets import Secrets
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import in_memory
from haltline.system import watched

FILES, TRACKED, PER_FOLDER = 50_000, 1_000, 50


def fill(root):
    for number in range(FILES):
        folder = root / ("src" if number < TRACKED else "venv") / str(number // PER_FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_bytes(b"x = 1\n" * 300)
    (root / ".gitignore").write_text("venv/\n")
    subprocess.run("git init -q && git add .", shell=True, cwd=root, check=True)
    os.sync()


async def one_copy(root, contents):
    began = time.perf_counter()
    async with private_copy(Files(root), contents, [Change("src/0/0.py", None, contents.put(b"new"))]) as copy:
        argv = [*unconfined_command(root, copy.mount), "--", "cat", "src/0/0.py"]
        assert await watched.run(argv, root, {"PATH": os.defpath}, 60, end_daemons=True) == (0, "new")
        assert await copy.side_effects(["src/"]) == []
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as folder, in_memory() as ledger:
        root = Path(folder, "work").resolve()
        root.mkdir()
        if why := why_no_copies(root):
            sys.exit(why)
        fill(root)
        contents = Contents(ledger, Secrets({}))
        private = statistics.median(asyncio.run(one_copy(root, contents)) for _ in range(5))
        began = time.perf_counter()
        subprocess.run(["cp", "-a", root, Path(folder, "plain")], check=True)
        plain = time.perf_counter() - began
    print(f"private copy {private:.2f} s (median of 5), cp -a {plain:.2f} s, ratio {private / plain:.3f}")


if __name__ == "__main__":
    main()
