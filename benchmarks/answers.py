"""What `quoted` and two rules add to the CPU of a unit that reads an invoice.

A unit's CPU is that of a run of many, minus that of a run of one. The runs take turns, and the least of each kind
counts, since other work on the machine can only add to it. An argument gives another number of turns than three.
"""

import json
import sys

from harness import bench, table
from invoices import invoice

ROWS, CONCURRENCY, RUNS = 1500, 50, 3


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


if __name__ == "__main__":
    briefs = {"no checks": {}, "quoted and two rules": CHECKS}
    times = {(name, rows): [] for rows in (1, ROWS + 1) for name in briefs}
    with bench() as opened:
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else RUNS):
            for (name, rows), taken in times.items():
                taken.append(cpu(opened, rows, briefs[name]))
    one = {name: min(times[name, 1]) for name in briefs}
    further = {name: 1000 * (min(times[name, ROWS + 1]) - one[name]) / ROWS for name in briefs}
    table(
        f"{ROWS:,} invoices",
        ["brief", "CPU for one unit, s", "CPU per further unit, ms", "ratio"],
        [(name, f"{one[name]:.2f}", f"{ms:.2f}", f"{ms / further['no checks']:.2f}") for name, ms in further.items()],
    )
