"""Rows against a provider that enforces a rate, with ten times the concurrency that the rate can use.

uv run benchmarks/rate_limit.py [--rows N] [--burst SECONDS ...]
"""

import argparse

from harness import bench

RATE = 100  # requests a second
REPLY_MS = 100
CONCURRENCY = 10 * RATE * REPLY_MS // 1000


def measure(b, rows, burst):
    size = round(RATE * burst)
    _, start_up = b.clean_run("haltline", "ok-0", units=1, concurrency=1)
    folder, argv = b.job("haltline", f"limited-{RATE}x{size}x{REPLY_MS}", rows, CONCURRENCY)
    run = b.measure(folder, argv)
    requests = b.requests()
    if f"{rows:,} done" not in run.said:
        raise SystemExit(f"the run did not finish: {run.said}")
    quickest = (rows - size) / RATE  # the first bucketful is free
    return quickest / (run.wall - start_up.wall), (requests - rows) / requests


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--burst", type=float, nargs="+", default=[1.0], help="seconds' worth that the limit saves up")
    arguments = parser.parse_args()
    print("| burst allowed, s | share of the allowed rate | requests refused |\n|---|---|---|")
    with bench() as opened:
        for seconds in arguments.burst:
            share, refused = measure(opened, arguments.rows, seconds)
            print(f"| {seconds:g} | {share:.1%} | {refused:.1%} |", flush=True)
