"""What it costs to verify in the sandbox, against verifies that overlap in place with no protection.

Each unit rewrites one file. A reply takes 2 s, and verify sleeps for 3 s and then fails if any file is bad.
"""

import json
import shutil

from harness import HALTLINE, bench

FILES = 32
CONCURRENCY = 8
BAD = 11
VERIFY = "sleep 3; ! grep -rq bad src"
IN_PLACE = {"verify": {"run": VERIFY, "exclusive": False, "sandbox": False}}
ISOLATED = {"verify": VERIFY}
FORMATTED = {"verify": f"echo formatted >> {{{{ item.path }}}}; {VERIFY}"}


def measure(b, keys, bad=None):
    """The wall time, and the numbers of halts and of requests."""
    items = [{"id": n, "path": f"src/{n}.txt", "text": "bad" if n == bad else "new"} for n in range(FILES)]
    brief = {
        "role": "implementer",
        "task": "WRITE<{{ item.path }} {{ item.text }}>",
        "for_each": items,
        "allowed_files": ["{{ item.path }}"],
        "output_schema": None,
    }
    folder, argv = b.job("haltline", "edit-2000", FILES, CONCURRENCY, brief | keys, on_halt="continue")
    (folder / "src").mkdir()
    for item in items:
        (folder / item["path"]).write_text("old\n")
    run = b.measure(folder, argv)
    states = [unit["state"] for unit in json.loads(b.measure(folder, [*HALTLINE, "status", "--json"]).said)["units"]]
    written = sum((folder / item["path"]).read_text().startswith("new") for item in items)
    if not written == states.count("done") == FILES - states.count("halted"):
        raise SystemExit(f"the run did not finish: {run.said}")
    return run.wall, states.count("halted"), b.requests()


if __name__ == "__main__":
    if not shutil.which("bwrap"):
        raise SystemExit("private copies need bubblewrap")
    jobs = {
        "in place, with no sandbox": (IN_PLACE, None),
        "the default": (ISOLATED, None),
        "the default, one bad file": (ISOLATED, BAD),
        "the default, verify rewrites every file": (FORMATTED, None),
    }
    print("| way | wall time, s | over the first | halts | requests |\n|---|---|---|---|---|")
    with bench() as opened:
        first = None
        for name, job in jobs.items():
            wall, halts, requests = measure(opened, *job)
            first = first or wall
            print(f"| {name} | {wall:.1f} | {wall / first:.2f} | {halts} | {requests} |", flush=True)
