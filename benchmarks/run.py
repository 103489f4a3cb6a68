# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "haltline[temporal]",
#     "instructor",
#     "langchain-anthropic",
#     "langgraph",
#     "langgraph-checkpoint-sqlite",
#     "pydantic-ai-slim[anthropic]",
# ]
# [tool.uv.sources]
# haltline = { path = "..", editable = true }
# ///
"""haltline and its peers against one loopback server, in one run: uv run benchmarks/run.py [PART ...]"""

import argparse
import shutil
import socket
import subprocess
from contextlib import ExitStack
from statistics import median

from harness import HALTLINE, bench, table
from peers import PEERS
from server import MARK

CLIENTS = ["haltline", *PEERS]


def ms_per_unit(seconds, units):
    return seconds / units * 1000


def peers(b, options):
    """Clients take turns within each repeat, so that a slow minute falls on all of them."""
    samples = {client: [] for client in options.clients}
    for client in options.clients:
        b.clean_run(client, "ok-0", units=1, concurrency=1)  # fills the bytecode cache
    for _ in range(options.repeats):
        for client in options.clients:
            _, one = b.clean_run(client, "ok-0", units=1, concurrency=50)
            _, many = b.clean_run(client, "ok-0", units=3001, concurrency=50)
            _, slow = b.clean_run(client, "ok-500", units=1000, concurrency=200)
            samples[client].append((ms_per_unit(many.cpu - one.cpu, 3000), slow.wall, slow.megabytes))
    medians = {client: [median(column) for column in zip(*each, strict=True)] for client, each in samples.items()}
    bare_cpu, bare_wall, _ = medians["bare"]
    rows = [
        (client, f"{cpu:.2f}", f"{cpu / bare_cpu:.2f}", f"{wall:.1f}", f"{wall / bare_wall:.2f}", f"{megabytes:.0f}")
        for client, (cpu, wall, megabytes) in medians.items()
    ]
    table("Against the bare loop", ["client", "CPU per unit, ms", "ratio", "wall, s", "ratio", "memory, MB"], rows)


def faults(b, options):
    def one(client, mode):
        folder, argv = b.job(client, mode, units=1, concurrency=1)
        said = b.measure(folder, argv).said
        kept = any(MARK.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())
        if "halted" in said:
            outcome = "halts"
        elif said:
            outcome = said
        else:
            outcome = "passes"
        evidence = "on disk" if kept else "not on disk"
        return f"{b.requests()}, {outcome}, {evidence}"

    def killed(client):
        """Ten units, one at a time. The process is killed during the sixth request, and then run again."""
        folder, argv = b.job(client, "stall-6", units=10, concurrency=1)
        with b.start(folder, argv) as child:
            b.server.stdout.readline()
            child.kill()
        said = b.measure(folder, argv).said
        sent = b.requests() - 6
        if "interrupted" not in said:
            return sent
        b.measure(folder, [*argv, "--resend"])
        return f"{sent}, halts; {b.requests()} with --resend"

    rows = [
        (client, one(client, "malformed"), one(client, "cut"), one(client, "gateway"), killed(client))
        for client in options.clients
        if client != "bare_aiohttp"
    ]
    header = ["client", "malformed reply", "cut reply", "504", "sent by a rerun after kill -9"]
    table("Requests sent, what happens, and whether the failed reply is kept", header, rows)


def temporal(b, _):
    if not (program := shutil.which("temporal")):
        print("\nTemporal was not measured: the temporal program is not on PATH.")
        return
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        port, http, metrics = (str(probe.getsockname()[1]) for probe in probes)
    executor = {"temporal": {"address": f"127.0.0.1:{port}"}}
    flags = ["--headless", "--ip", "127.0.0.1", "--port", port, "--http-port", http, "--metrics-port", metrics]
    with ExitStack() as stack:

        def serve(argv, ready, folder=b.scratch):
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            child = stack.enter_context(subprocess.Popen(argv, cwd=folder, env=b.env, **output))
            stack.callback(child.kill)
            next(line for line in child.stdout if ready in line)
            drain = stack.enter_context(subprocess.Popen(["cat"], stdin=child.stdout, stdout=subprocess.DEVNULL))
            stack.callback(drain.kill)

        serve([program, "server", "start-dev", *flags], port)
        for _ in range(2):
            folder, _ = b.job("haltline", "ok-0", units=1, concurrency=25, executor=executor)
            serve([*HALTLINE, "worker", "plan.yaml"], "Serving", folder)
        rows = []
        for name, keys in (("in process", {}), ("two workers", {"executor": executor})):
            _, one = b.clean_run("haltline", "ok-0", units=1, concurrency=1, **keys)
            _, serial = b.clean_run("haltline", "ok-0", units=201, concurrency=1, **keys)
            _, wide = b.clean_run("haltline", "ok-0", units=1001, concurrency=50, **keys)
            latency = ms_per_unit(serial.wall - one.wall, 200)
            rate = 1000 / (wide.wall - one.wall)
            cpu = ms_per_unit(wide.cpu - one.cpu, 1000)
            rows.append((name, f"{latency:.0f}", f"{rate:.0f}", f"{cpu:.1f}"))
    header = ["executor", "ms per unit, one at a time", "units/s, 50 at once", "planner CPU per unit, ms"]
    table("Temporal", header, rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (peers, faults, temporal)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS, help="the bare loop always runs")
    arguments = parser.parse_args()
    arguments.clients = [client for client in CLIENTS if client in (*arguments.clients, "bare")]
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    with bench() as opened:
        for part in arguments.parts or parts:
            parts[part](opened, arguments)
