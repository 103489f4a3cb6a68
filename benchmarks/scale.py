"""What a plan's size costs in CPU, memory, disk and waiting: uv run benchmarks/scale.py [SIZE ...]

Each result is printed as soon as it is known. The smallest size is what the commands are compared with, and the second
is what CPU per unit is compared with. A million rows take over an hour, and some GB under TMPDIR.
"""

import argparse
import json
import shutil
import sys
from contextlib import contextmanager
from statistics import median

from harness import HALTLINE, bench, table
from job import TROUBLE
from tickets import Tickets

from haltline.protocol import limits

ROW_BYTES = 750
HALTED = 7  # three to skip, three to call done, and one to inspect and experiment on
RESULT = {"category": "billing", "urgent": False, "reason": "Settled on the phone."}
WORKED = (0, 3)  # the exit codes of a command that worked, without and with halted units left


class Failed(Exception):
    """A command did not do what was to be measured."""


def show(measure, result):
    print(f"| {measure} | {result} |", flush=True)


def require(condition, problem):
    if not condition:
        raise Failed(problem)


def size_of(*paths):
    return sum(path.stat().st_size for path in paths if path.is_file())


class Plan:
    """A folder with a plan of so many rows, of which the same few halt at every size."""

    def __init__(self, b, units):
        self.b, self.units = b, units
        self.folder, _ = b.job("haltline", "marked", units=0, concurrency=50, on_halt="continue")
        self.rows = self.folder / "rows.jsonl"
        self.output = self.folder / "output.txt"
        self.tickets = Tickets(seed=1)
        # The first row is the canary, and has to pass.
        marked = [units - 1 - n * ((units - 2) // HALTED) for n in range(HALTED)]
        self.halted = [f"row:{n}" for n in marked]
        with self.rows.open("w") as rows:
            rows.writelines(self.tickets.line(n, ROW_BYTES, f"{TROUBLE} " if n in marked else "") for n in range(units))
        (self.folder / "result.json").write_text(json.dumps(RESULT))

    def command(self, *words, sends=0, says=""):
        """A command counts only if it ended well, sent what it should, and said so."""
        measured = self.b.measure_into(self.output, self.folder, [*HALTLINE, *words])
        sent = self.b.requests()
        require(
            measured.code in WORKED and sent == sends and says in measured.said,
            f"`{' '.join(words)}` at {self.units:,} sent {sent:,}, exited {measured.code}: {measured.said[-300:]!r}",
        )
        return measured

    def run(self):
        self.ran = self.command("run", sends=self.units, says=f"{self.units - HALTED:,} done")

    def stored(self):
        """The bytes of the whole of .haltline/, and those of the ledger alone."""
        store = self.folder / ".haltline"
        return size_of(*store.rglob("*")), size_of(store / "ledger.db", store / "ledger.db-wal")

    def append_row(self):
        with self.rows.open("a") as rows:
            rows.write(self.tickets.line("last", ROW_BYTES))

    def insert_row(self):
        longer = self.folder / "longer.jsonl"
        with self.rows.open() as old, longer.open("w") as new:
            new.write(self.tickets.line("first", ROW_BYTES))
            shutil.copyfileobj(old, new)
        longer.replace(self.rows)


class Measures:
    def __init__(self, b, repeats):
        self.b, self.repeats = b, repeats
        self.failures = 0

    @contextmanager
    def apart(self, measure):
        """A measure that fails is reported, and the rest go on."""
        try:
            yield
        except Exception as error:
            self.failures += 1
            show(measure, f"FAILED: {error}")

    def take(self, sizes):
        small = Plan(self.b, sizes[0])
        small.run()
        plans = self.runs(small, sizes[1:])
        with self.apart("shared context"):
            self.shared_context()
        with self.apart("start-up"):
            self.start_up(small)
        if plans:
            self.questions(small, plans[-1])
            self.listings(plans[-1])
            self.report(plans[-1])
            self.idle_resume(small, plans[-1])
            self.decisions(small, plans[-1])
        # A plan at the limit is refused when it gains a row.
        if with_room := [plan for plan in plans if plan.units + 2 <= limits.UNITS]:
            self.new_rows(with_room[-1])

    def runs(self, small, sizes):
        """The plans whose run worked. The smallest plan's CPU stands for that of starting up."""
        plans, cpu = [], []
        for units in sizes:
            with self.apart(f"run at {units:,}"):
                plan = Plan(self.b, units)
                plan.run()
                plans.append(plan)
                cpu.append((plan.ran.cpu - small.ran.cpu) / (units - small.units) * 1000)
                show(f"run at {units:,}", f"{plan.ran.wall:.0f} s, {cpu[-1]:.2f} ms of CPU per unit")
                if len(plans) > 1:
                    show(f"CPU per unit, {units:,} over {plans[0].units:,}", f"{cpu[-1] / cpu[0]:.2f}")
                show(f"peak memory at {units:,}", f"{plan.ran.megabytes:.0f} MB")
                whole, ledger = (size / units - ROW_BYTES for size in plan.stored())
                show(
                    f"stored for each unit at {units:,}, beyond its row of {ROW_BYTES} bytes",
                    f"{whole:,.0f} bytes in .haltline/, {ledger:,.0f} in ledger.db alone",
                )
        return plans

    def compare(self, measure, small, large, command, times):
        """The two sizes take turns, so that a slow minute falls on both."""
        with self.apart(measure):
            turns = [(command(small, n).wall, command(large, n).wall) for n in range(times)]
            few, many = map(median, zip(*turns, strict=True))
            show(f"{measure}, {large.units:,} over {small.units:,}", f"{many / few:.2f} ({many:.2f} s)")

    def questions(self, small, large):
        commands = {
            "status": lambda plan, _: plan.command("status", says="halted"),
            "status --summary": lambda plan, _: plan.command("status", "--summary", says="halted"),
            "queue": lambda plan, _: plan.command("queue", says="invalid_json"),
            "inspect UNIT, done": lambda plan, _: plan.command("inspect", "row:1", says="done"),
            "inspect UNIT, halted": lambda plan, _: plan.command("inspect", plan.halted[0], says="invalid_json"),
        }
        for measure, command in commands.items():
            self.compare(measure, small, large, command, self.repeats)

    def decisions(self, small, large):
        def experiment(plan, n):
            """The reply is malformed again, so one unit serves for every turn."""
            words = ["experiment", plan.halted[0], "--max-tokens", str(600 + n), "--reason", "Was it cut?", "--yes"]
            return plan.command(*words, sends=1)

        def skip(plan, n):
            return plan.command("resolve", plan.halted[1 + n], "--skip", "--yes", says="skipped")

        def done(plan, n):
            words = ["resolve", plan.halted[4 + n], "--done", "--result", "result.json", "--yes"]
            return plan.command(*words, says="via human")

        self.compare("experiment", small, large, experiment, self.repeats)
        self.compare("resolve --skip", small, large, skip, 3)
        self.compare("resolve --done", small, large, done, 3)

    def listings(self, plan):
        for words in (["status", "--json"], ["export"], ["export", "--wide"]):
            measure = f"{' '.join(words)} at {plan.units:,}"
            with self.apart(measure):
                last_row = f'"id":{plan.units - 1},' if "--wide" in words else f"row:{plan.units - 1}"
                measured = plan.command(*words, says=last_row)
                printed = size_of(plan.output) / 1e6
                show(measure, f"{measured.wall:.1f} s, {measured.megabytes:.0f} MB, for {printed:,.0f} MB of output")
                show(f"CPU of {measure}, over that of the run", f"{measured.cpu / plan.ran.cpu:.3f}")

    def report(self, plan):
        measure = f"report at {plan.units:,}"
        with self.apart(measure):
            measured = plan.command("report", says="report.html")
            written = size_of(plan.folder / "report.html") / 1e6
            show(measure, f"{measured.wall:.1f} s, {measured.megabytes:.0f} MB, for a file of {written:.1f} MB")
            show(f"CPU of {measure}, over that of the run", f"{measured.cpu / plan.ran.cpu:.3f}")

    def idle_resume(self, small, large):
        def resume(plan, _=None):
            return plan.command("resume", says="halted")

        measure = f"resume with nothing to send, at {large.units:,}"
        with self.apart(measure):
            measured = resume(large)
            show(measure, f"{measured.wall:.1f} s, {measured.megabytes:.0f} MB")
        self.compare("resume with nothing to send", small, large, resume, self.repeats)

    def new_rows(self, plan):
        for where, add in (("at the end", plan.append_row), ("at the top", plan.insert_row)):
            measure = f"one new row {where} of {plan.units:,}"
            with self.apart(measure):
                before = plan.stored()
                add()
                measured = plan.command("resume", sends=1)
                whole, ledger = (after - size for after, size in zip(plan.stored(), before, strict=True))
                added = f"{whole / 1000:,.0f} kB added to .haltline/, {ledger / 1000:,.0f} kB to ledger.db"
                show(measure, f"{added}; resume takes {measured.wall:.1f} s and {measured.megabytes:.0f} MB")

    def shared_context(self):
        folder, argv = self.b.job("haltline", "ok-0", 1000, concurrency=50, brief={"context_files": ["guide.txt"]})
        (folder / "guide.txt").write_text(Tickets(seed=2).line(0, 20_000))
        said = self.b.measure(folder, argv).said
        require(self.b.requests() == 1000, f"it did not send one request for each unit: {said[-300:]!r}")
        without, _ = self.b.clean_run("haltline", "ok-0", 1000, concurrency=50)
        extra = size_of(*(folder / ".haltline").rglob("*")) - size_of(*(without / ".haltline").rglob("*"))
        show("stored for 20 kB of context shared by 1,000 units", f"{extra / 1000:.0f} kB")

    def start_up(self, plan):
        def turn():
            sdk = self.b.measure(plan.folder, [sys.executable, "-c", "import anthropic"])
            return sdk.wall, plan.command("--help").wall, plan.command("status").wall

        sdk, usage, status = map(median, zip(*(turn() for _ in range(self.repeats)), strict=True))
        show("--help over import anthropic", f"{usage / sdk:.2f} (of {sdk:.2f} s)")
        show("status over import anthropic", f"{status / sdk:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, metavar="SIZE", default=[10, 10_000, 200_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=5, help="how many times a command is timed (default: 5)")
    arguments = parser.parse_args()
    chosen = sorted(set(arguments.sizes))
    if len(chosen) < 2 or chosen[0] < 10:
        parser.error("give at least two sizes, of 10 or more")
    with bench() as opened:
        table("At scale", ["measure", "result"], [])
        measures = Measures(opened, arguments.repeats)
        measures.take(chosen)
    sys.exit(1 if measures.failures else 0)
