"""What `quoted` and two rules add to the CPU of a unit that reads an invoice.

A unit's CPU is that of a run of many, minus that of a run of one. Each figure is the median of runs that take turns.
"""

import json
from statistics import median

from harness import bench, table
from invoices import invoice

ROWS, CONCURRENCY, RUNS = 3000, 50, 5


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


NUMBER = {"type": "number"}
SCHEMA = record(
    seller={"type": "string"},
    date={"type": "string", "format": "date"},
    total=NUMBER,
    lines={"type": "array", "items": record(amount=NUMBER)},
)
CHECKS = {
    "quoted": ["/seller", "/date", "/total"],
    "require": ['result.total == result.lines | sum(attribute="amount")', "0 < result.total <= item.limit"],
}


def cpu(b, rows, checks):
    keys = {"task": "Extract the invoice: {{ item.text }}", "output_schema": SCHEMA, **checks}
    folder, argv = b.job("haltline", "invoice", 0, CONCURRENCY, keys)
    items = ({"id": number, "text": invoice(number)[0], "limit": "100000"} for number in range(rows))
    (folder / "rows.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    run = b.measure(folder, argv)
    if b.requests() != rows or f"{rows:,} done" not in run.said:
        raise SystemExit(f"the run did not finish: {run.said}")
    return run.cpu


def costs(b, checks):
    one = cpu(b, 1, checks)
    return one, 1000 * (cpu(b, ROWS + 1, checks) - one) / ROWS


if __name__ == "__main__":
    with bench() as opened:
        runs = [(costs(opened, {}), costs(opened, CHECKS)) for _ in range(RUNS)]
    plain, checked = ([median(each) for each in zip(*side, strict=True)] for side in zip(*runs, strict=True))
    rows = [
        (name, f"{one:.2f}", f"{unit:.2f}", f"{unit / plain[1]:.2f}")
        for name, (one, unit) in (("no checks", plain), ("quoted and two rules", checked))
    ]
    table(f"{ROWS:,} invoices", ["brief", "CPU for one unit, s", "CPU per further unit, ms", "ratio"], rows)
