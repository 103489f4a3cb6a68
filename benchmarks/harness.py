"""Starting the server, and running and measuring one client in a scratch folder with a clean environment."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from job import KEY, MODEL, Label

HERE = Path(__file__).resolve().parent
HALTLINE = [sys.executable, "-m", "haltline"]
RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # ru_maxrss counts bytes on macOS, and kibibytes elsewhere
END_BYTES = 100_000
TICKET = "I was charged twice for order {} and nobody has answered my messages. Please refund one of the payments."


@dataclass
class Measured:
    cpu: float
    wall: float
    megabytes: float
    said: str
    code: int


def wait_for(child, began):
    _, status, usage = os.wait4(child.pid, 0)
    wall = time.perf_counter() - began
    peak = usage.ru_maxrss * RSS_UNIT / 1e6
    return Measured(usage.ru_utime + usage.ru_stime, wall, peak, "", os.waitstatus_to_exitcode(status))


class Bench:
    def __init__(self, scratch, server):
        self.scratch = Path(scratch)
        self.server = server
        self.url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        self.env = {"PATH": os.defpath, "HOME": scratch, "LANG": "C.UTF-8", "BENCH_KEY": KEY}

    def job(self, client, mode, units, concurrency, brief=None, **plan):
        """A folder that holds the job, and the command that does it."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        url = f"{self.url}/{mode}"
        rows = (json.dumps({"id": n, "text": TICKET.format(n)}) + "\n" for n in range(units))
        (folder / "rows.jsonl").write_text("".join(rows))
        if client != "haltline":
            return folder, [sys.executable, str(HERE / "peers.py"), client, url, str(concurrency)]
        keys = {
            "id": "row",
            "role": "classifier",
            "model": f"bench/{MODEL}",
            "max_tokens": 500,
            "key": "id",
            "for_each": "rows.jsonl",
            "task": "Classify this ticket: {{ item.text }}",
            "output_schema": Label.model_json_schema(),
        }
        plan["providers"] = {"bench": {"api": "anthropic", "base_url": url, "key_env": "BENCH_KEY"}}
        plan["concurrency"] = concurrency
        plan["briefs"] = [keys | (brief or {})]
        (folder / "plan.yaml").write_text(json.dumps(plan))
        return folder, [*HALTLINE, "run"]

    def start(self, folder, argv):
        return subprocess.Popen(
            argv, cwd=folder, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )

    def measure(self, folder, argv):
        began = time.perf_counter()
        with self.start(folder, argv) as child:
            said = child.stdout.read()
            measured = wait_for(child, began)
        return replace(measured, said=said.strip())

    def measure_into(self, output, folder, argv):
        """For a command that may print a lot. All of it goes to a file, and only the two ends are read back."""
        with output.open("w+b") as file:
            began = time.perf_counter()
            with subprocess.Popen(argv, cwd=folder, env=self.env, stdout=file, stderr=subprocess.STDOUT) as child:
                measured = wait_for(child, began)
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            said = file.read(END_BYTES)
            file.seek(max(END_BYTES, size - END_BYTES))
            said += file.read()
        return replace(measured, said=said.decode(errors="replace").strip())

    def clean_run(self, client, mode, units, concurrency, **keys):
        """A run counts only if it sent one request for each unit, and every one passed."""
        folder, argv = self.job(client, mode, units, concurrency, **keys)
        measured = self.measure(folder, argv)
        # A peer prints only what went wrong.
        passed = not measured.said
        if client == "haltline":
            passed = f"{units:,} done" in measured.said
        if self.requests() != units or not passed:
            raise SystemExit(f"{client} did not do the job: {measured.said}")
        return folder, measured

    def requests(self):
        """How many requests the server has had since this was last asked."""
        return self.ask("count")

    def ask(self, what):
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(f"{self.url}/{what}") as response:
            return json.load(response)


def table(title, header, rows):
    print(f"\n{title}\n")
    print(f"| {' | '.join(header)} |")
    print(f"|{'|'.join('---' for _ in header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


@contextmanager
def bench(provider="server.py"):
    argv = [sys.executable, str(HERE / provider)]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(argv, env={}, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            yield Bench(scratch, server)
        finally:
            server.kill()
