"""Rework should cost about ten times as much for ten times the rows: uv run benchmarks/rework.py [ROWS]

A reviewer stage rejects every row once, so each row takes four requests. The CPU of a run of one row stands for that of
starting up, and is taken off both figures.
"""

import argparse
import json

from harness import bench, table

CONCURRENCY = 50
REQUESTS_PER_ROW = 4


def cpu_of_run(b, rows):
    # No first label passes its review, so a canary would hold back every other row.
    folder, argv = b.job("haltline", "reviewed", rows, CONCURRENCY, on_halt="continue", max_halt_streak=rows + 1)
    plan = json.loads((folder / "plan.yaml").read_text())
    (author,) = plan["briefs"]
    reviewer = {key: author[key] for key in ("role", "model", "max_tokens")}
    reviewer |= {"id": "review", "task": "Is this label right?", "for_each": {"after": "row"}, "reviews": ["row"]}
    plan["briefs"].append(reviewer | {"rework": 1, "canary": 0})
    (folder / "plan.yaml").write_text(json.dumps(plan))
    run = b.measure(folder, argv)
    sent = b.requests()
    if run.code != 0 or sent != REQUESTS_PER_ROW * rows:
        raise SystemExit(f"the run of {rows:,} rows sent {sent:,} and exited {run.code}: {run.said[-300:]}")
    return run.cpu


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=200, help="the smaller size (default: 200)")
    few = parser.parse_args().rows
    if few < 10:
        parser.error("give 10 rows or more")
    with bench() as opened:
        cpu_of_run(opened, 1)  # fills the bytecode cache
        start_up = cpu_of_run(opened, 1)
        costs = {rows: cpu_of_run(opened, rows) - start_up for rows in (few, 10 * few)}
    figures = [
        (f"{rows:,}", f"{cpu:.2f}", f"{1000 * cpu / rows:.1f}", f"{cpu / costs[few]:.1f}")
        for rows, cpu in costs.items()
    ]
    table("Every row reworked once", ["rows", "CPU, s", "CPU per row, ms", "over the smaller"], figures)
