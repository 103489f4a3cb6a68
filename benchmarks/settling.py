"""What it takes to settle 100 halts among 10,000 rows, by following the first suggestion each time.

The halts have four causes: cut replies, a wrong shape and refusals that the plan's other model cures, and 504s. Each
command is the first of `next` in the output of the one before, with only --json added, and --yes where it asks.
"""

import json
import shlex

from harness import HALTLINE, bench, table

ROWS, HALTS = 10_000, 100
MOST_COMMANDS, MOST_REQUESTS_PER_HALT = 6, 1.5
ASKS = ("experiment", "revise", "resolve")


def settle(b):
    roles = {"careful": {"model": "bench/claude-sonnet-4-5"}}
    folder, argv = b.job("haltline", "troubled", ROWS, 50, roles=roles, on_halt="continue")
    said = json.loads(b.measure(folder, [*argv, "--json"]).said)
    halted = sum(unit["state"] == "halted" for unit in said["units"])
    if (b.requests(), halted) != (ROWS, HALTS):
        raise SystemExit(f"the run left {halted} halts, and not {HALTS}")
    steps = []
    while said["next"] and len(steps) < 2 * MOST_COMMANDS:
        command = said["next"][0]
        words = shlex.split(command)[1:]
        if words[0] in ASKS:
            words.append("--yes")
        said = json.loads(b.measure(folder, [*HALTLINE, *words, "--json"]).said)
        steps.append((f"`{command}`", b.requests()))
        if "next" not in said:
            raise SystemExit(f"{command} leads nowhere: {str(said)[:300]}")
    units = json.loads(b.measure(folder, [*HALTLINE, "status", "--json"]).said)["units"]
    return steps, sum(unit["state"] == "done" and not unit["stale"] for unit in units)


if __name__ == "__main__":
    with bench() as opened:
        followed, done = settle(opened)
    per_halt = sum(requests for _, requests in followed) / HALTS
    table(f"Settling {HALTS} halts among {ROWS:,} rows, with no edit", ["command", "requests"], followed)
    figures = [
        ("rows done", f"{done:,}", f"{ROWS:,}"),
        ("commands", len(followed), f"at most {MOST_COMMANDS}"),
        ("extra requests for each halt", f"{per_halt:.2f}", f"at most {MOST_REQUESTS_PER_HALT}"),
    ]
    table("In all", ["figure", "measured", "target"], figures)
    if done != ROWS or len(followed) > MOST_COMMANDS or per_halt > MOST_REQUESTS_PER_HALT:
        raise SystemExit("the target was missed")
