"""What the sandbox and its copy add to a `verify`: python benchmarks/copies.py

Each unit changes one file of a Python project, and its verify reads that file. The figure is the median time from the
start of a verify until its unit is done, less that of a bare `bash -c` in the same run. The target is at most 150 ms.
In the large workspace it is also set against `cp -a`, where the target is at most 0.1.
"""

import json
import os
import statistics
import subprocess
import sys
import time

from harness import bench, table

UNITS, PER_FOLDER = 21, 50
VERIFY = "grep -q new {{ item.path }}"
TIMED_RUN = """
import json, time, haltline
began, times = {}, []
def note(event):
    if event.type == "verifying":
        began[event.unit] = time.perf_counter()
    elif event.type == "done":
        times.append(time.perf_counter() - began[event.unit])
assert haltline.run(on_event=note).state == "done"
print(json.dumps(times))
"""


def fill(root, files):
    """A tenth of the files are the project's own, and the rest are installed packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    for number in range(files):
        folder = root / ("src" if number < files // 10 else ".venv/packages") / f"d{number // PER_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_bytes(b"x = 1\n" * 300)
    (root / ".gitignore").write_text(".venv/\n")
    subprocess.run("git init -q && git add .", shell=True, cwd=root, check=True)
    os.sync()
    time.sleep(2)  # a project's files are not all brand new


def timed(*argv):
    began = time.perf_counter()
    subprocess.run(argv, check=True)
    return time.perf_counter() - began


def measure(b, files, keys, path):
    items = [{"id": number, "path": f"src/{number}.txt"} for number in range(UNITS)]
    brief = {
        "role": "implementer",
        "task": "WRITE<{{ item.path }} new>",
        "for_each": items,
        "allowed_files": ["{{ item.path }}"],
        "output_schema": None,
        "verify": VERIFY,
    }
    folder, _ = b.job("haltline", "edit-0", UNITS, 1, brief | keys)
    fill(folder, files)
    ran = subprocess.run(
        [sys.executable, "-c", TIMED_RUN], cwd=folder, env=b.env | {"PATH": path}, capture_output=True, check=True
    )
    return statistics.median(json.loads(ran.stdout)), folder


def main():
    with bench() as b:
        (failing := b.scratch / "no-bubblewrap").mkdir()
        (failing / "bwrap").symlink_to("/bin/false")
        path = os.environ["PATH"]
        ways = {
            "no sandbox": ({"sandbox": False}, path),
            "namespaces": ({}, path),
            "Landlock": ({}, f"{failing}:{path}"),
        }
        bare = statistics.median(timed("bash", "-c", "grep -q . /etc/passwd") for _ in range(UNITS))
        rows = []
        for files in (1_000, 50_000):
            for name, way in ways.items():
                seconds, folder = measure(b, files, *way)
                plain = timed("cp", "-a", folder, folder.with_name(f"{folder.name}-copy"))
                rows.append([f"{files:,}", name, f"{(seconds - bare) * 1000:.0f}", f"{(seconds - bare) / plain:.2f}"])
    table("Time added to a verify", ["files", "way", "added, ms", "over cp -a"], rows)


if __name__ == "__main__":
    main()
