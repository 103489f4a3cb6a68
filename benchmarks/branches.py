"""Three tasks on three branches at once, against one: python benchmarks/branches.py [REPEATS]

A task is a row of replies that take 500 ms each. Each changes a file and is verified in a private copy, and the task
ends in one commit on a new branch. The repository tracks 1,000 files, and ignores a virtual environment. The figure is
the median wall time from the first process's start to the last one's end. The target is a ratio of at most 1.2.
"""

import subprocess
import sys
import time
from statistics import median

from harness import bench, table

FILES = 1_000
LENGTHS = (40, 10, 1)  # of a task, in replies


def git(b, folder, *args):
    return subprocess.run(["git", *args], cwd=folder, env=b.env, check=True, capture_output=True, text=True).stdout


def measure(b, replies, branches):
    brief = {
        "role": "implementer",
        "task": "WRITE<{{ item.path }} new>",
        "for_each": [{"id": number, "path": f"new/{number}.txt"} for number in range(replies)],
        "allowed_files": ["{{ item.path }}"],
        "output_schema": None,
        "verify": "grep -q new {{ item.path }} && test -e .venv/pyvenv.cfg",
    }
    folder, argv = b.job("haltline", "edit-500", replies, 1, brief)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    (folder / ".gitignore").write_text(".venv/\n")
    (folder / "src").mkdir()
    for number in range(FILES):
        (folder / f"src/{number}.py").write_text(f"x = {number}\n" * 300)
    for words in (
        "init -q",
        "config user.name B",
        "config user.email b@example.invalid",
        "add .",
        "commit -m 1",
    ):
        git(b, folder, *words.split())

    names = [f"task-{number}" for number in range(branches)]
    began = time.perf_counter()
    children = [b.start(folder, [*argv, "--squash", "--branch", name]) for name in names]
    said = [child.communicate()[0] for child in children]
    wall = time.perf_counter() - began
    committed = [len(git(b, folder, "diff", "--name-only", "HEAD", name).split()) for name in names]
    if any(child.returncode for child in children) or set(committed) != {replies} or b.requests() != replies * branches:
        raise SystemExit(f"the tasks were not done: {said}")
    return wall


def main(repeats):
    rows = []
    with bench() as b:
        for replies in LENGTHS:
            walls = [(measure(b, replies, 1), measure(b, replies, 3)) for _ in range(repeats)]
            one, three = map(median, zip(*walls, strict=True))
            rows.append([replies, f"{one:.1f}", f"{three:.1f}", f"{three / one:.2f}"])
    table("Tasks on branches", ["replies in a task", "one branch, s", "three branches, s", "ratio"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
