"""What a unit costs in a pipeline of three stages, over what it costs in one stage.

Both jobs have the same number of rows. Each figure is the least of three runs, which take turns.
"""

import json

from harness import bench, table

ROWS = 10_000
CONCURRENCY = 50


def cpu_per_unit(b, stages):
    folder, argv = b.job("haltline", "ok-0", ROWS, CONCURRENCY)
    plan = json.loads((folder / "plan.yaml").read_text())
    for number in range(1, stages):
        earlier = plan["briefs"][-1]
        task = "Check the label {{ result }} of this ticket: {{ item.text }}"
        plan["briefs"].append(earlier | {"id": f"stage-{number}", "for_each": {"after": earlier["id"]}, "task": task})
    (folder / "plan.yaml").write_text(json.dumps(plan))
    run, units = b.measure(folder, argv), ROWS * stages
    if b.requests() != units or f"{units:,} done" not in run.said:
        raise SystemExit(f"the run did not finish: {run.said}")
    return 1000 * run.cpu / units


if __name__ == "__main__":
    with bench() as opened:
        runs = [(cpu_per_unit(opened, 1), cpu_per_unit(opened, 3)) for _ in range(3)]
    one, three = map(min, zip(*runs, strict=True))
    rows = [(1, f"{one:.2f}", "1.00"), (3, f"{three:.2f}", f"{three / one:.2f}")]
    table(f"Stages over {ROWS:,} rows", ["stages", "CPU per unit, ms", "over one stage"], rows)
