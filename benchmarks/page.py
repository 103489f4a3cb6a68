"""How long the review page takes on a small plan and on a large one: uv run benchmarks/page.py [SMALL LARGE]

A plan of 200,000 rows takes about eight minutes to run. With --keep, that is done once, and copies of it are measured.
This needs Linux, for the server's CPU time, and Chromium.
"""

import argparse
import json
import os
import re
import shutil
import time
import urllib.parse
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from html import unescape
from pathlib import Path
from statistics import median

from harness import HALTLINE, bench, table
from job import TROUBLE
from playwright.sync_api import sync_playwright
from tickets import Tickets

ROW_BYTES = 750
MOST_TICKETS = 2000
CAUSES = ("held", "cut", "shape", "refusal", "gateway", "malformed")
LOOKS, STARTS = 31, 3
DECISIONS = 7  # on each copy. One more comes first, and the smallest plan must have a ticket left to show.
MOST_RATIO, MOST_MS = 2, 200
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

# The time is taken in the page, from the key until the frame in which the next screen is drawn.
PRESS = """key => new Promise((done, fail) => {
  setTimeout(() => fail(new Error(`The key ${key} led to no new screen.`)), 20_000);
  const began = performance.now();
  const drawn = () => requestAnimationFrame(() => setTimeout(() => done(performance.now() - began)));
  document.addEventListener("shown", event => event.target.id === "screen" && drawn());
  document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }));
})"""


def run_plan(b, folder, units):
    """The tickets are spread evenly, and take the causes in turn. The first is held, so the canary passes."""
    roles = {"careful": {"model": "bench/claude-sonnet-4-5"}}
    made, argv = b.job("haltline", "named", 0, 50, {"approve": "item.is_large"}, roles=roles, on_halt="continue")
    tickets, texts = min(units, MOST_TICKETS), Tickets(seed=1)
    causes = {n * units // tickets: CAUSES[n % len(CAUSES)] for n in range(tickets)}
    with (made / "rows.jsonl").open("w") as rows:
        for n in range(units):
            cause = causes.get(n)
            opening = f"{TROUBLE}-{cause} " if cause not in (None, "held") else ""
            row = json.loads(texts.line(n, ROW_BYTES, opening))
            rows.write(json.dumps(row | {"is_large": cause == "held"}) + "\n")
    said = b.measure(made, argv).said
    if b.requests() != units:
        raise SystemExit(f"the run of {units:,} rows did not send one request for each: {said[-300:]}")
    shutil.move(made, folder)


def copy_of(b, kept, name):
    """The copy's provider is this benchmark's own server, and not the one that the kept plan was run against."""
    folder = Path(shutil.copytree(kept, b.scratch / name))
    plan = json.loads((folder / "plan.yaml").read_text())
    plan["providers"]["bench"]["base_url"] = f"{b.url}/named"
    (folder / "plan.yaml").write_text(json.dumps(plan))
    return folder


class Page:
    """This is a server of the page, and the ticket that it has shown last."""

    def __init__(self, server):
        self.server, self.address = server, server.stdout.readline().strip()
        if not self.address.startswith("http://127.0.0.1:"):
            raise SystemExit("the page did not start")
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.show("./")

    def cpu(self):
        user, system = Path(f"/proc/{self.server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")

    def fetch(self, link, posted=None):
        data = json.dumps(posted).encode() if posted else None
        url = urllib.parse.urljoin(self.address, link)
        with self.opener.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as answer:
            return answer.read().decode()

    def show(self, link):
        text = self.fetch(link)
        found = (re.search(f'data-{name}="([^"]+)"', text)[1] for name in ("unit", "seen", "then", "tickets"))
        self.unit, self.seen, self.then, tickets = map(unescape, found)
        self.tickets = int(tickets)

    def first_screen(self):
        self.show("./")
        self.fetch("page.css")
        self.fetch("page.js")

    def next_ticket(self):
        shown = self.unit
        self.show(self.then)
        if self.unit == shown:
            raise SystemExit(f"the next ticket after {shown} is the same")

    def decide(self):
        tickets = self.tickets
        answer = self.fetch("decide", {"choice": "skip", "unit": self.unit, "seen": self.seen})
        self.next_ticket()
        if self.tickets != tickets - 1:
            raise SystemExit(f"a decision settled no ticket: {answer}")


@contextmanager
def serving(b, folder):
    argv = [*HALTLINE, "review", "--web", "--no-open"]
    with b.start(folder, argv) as server:
        try:
            yield Page(server)
        finally:
            server.terminate()


def timed(act):
    began = time.perf_counter()
    act()
    return (time.perf_counter() - began) * 1000


def compare(measure, pages, take, times):
    """The two sizes take turns, so that a slow second falls on both. `take` gives the milliseconds of one turn."""
    walls, cpu = defaultdict(list), defaultdict(float)
    for _ in range(times):
        for page in pages:
            before = page.cpu()
            walls[page].append(take(page))
            cpu[page] += (page.cpu() - before) / times
    return measure, [median(walls[page]) for page in pages], [cpu[page] for page in pages]


def starts(b, folders):
    walls, cpu = defaultdict(list), defaultdict(list)
    for _ in range(STARTS):
        for folder in folders:
            began = time.perf_counter()
            with serving(b, folder) as page:
                walls[folder].append((time.perf_counter() - began) * 1000)
                cpu[folder].append(page.cpu())
    return "from the command to the first screen", *([median(each[f]) for f in folders] for each in (walls, cpu))


def over_http(pages):
    yield compare("first screen", pages, lambda page: timed(page.first_screen), LOOKS)
    yield compare("next ticket", pages, lambda page: timed(page.next_ticket), LOOKS)
    yield compare("a server's first decision, and the next ticket", pages, lambda page: timed(page.decide), 1)
    yield compare("a decision and the next ticket", pages, lambda page: timed(page.decide), DECISIONS)


def in_chromium(pages):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        tabs = {page: browser.new_page(viewport={"width": 1400, "height": 900}) for page in pages}

        def press(page, key):
            shown = tabs[page].get_attribute("#ticket", "data-unit")
            milliseconds = tabs[page].evaluate(PRESS, key)
            if tabs[page].get_attribute("#ticket", "data-unit") in (shown, ""):
                raise SystemExit(f"the key {key} did not lead from {shown} to another ticket")
            return milliseconds

        yield compare("first screen, in Chromium", pages, lambda page: timed(lambda: tabs[page].goto(page.address)), 9)
        yield compare("next ticket, in Chromium", pages, lambda page: press(page, "j"), LOOKS)
        yield compare("a decision and the next ticket, in Chromium", pages, lambda page: press(page, "s"), DECISIONS)


def measure(b, kept):
    """Both ways of measuring use up tickets, so each has its own copy of the small plan."""
    small, large, spare = (copy_of(b, each, f"copy-{n}") for n, each in enumerate([*kept, kept[0]]))
    with ExitStack() as stack:
        pages = [stack.enter_context(serving(b, folder)) for folder in (small, large, spare)]
        print(f"| tickets | {pages[0].tickets:,} | {pages[1].tickets:,} |", flush=True)
        yield from over_http(pages[:2])
        yield from in_chromium([pages[2], pages[1]])
    yield starts(b, [small, large])


def meets_its_aim(measure, few, many):
    is_in_time = "next ticket" not in measure or "decision" in measure or many <= MOST_MS
    return many <= MOST_RATIO * few and is_in_time


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, metavar="SIZE", default=[10, 200_000])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep each plan here, or use the one that is there")
    arguments = parser.parse_args()
    sizes = sorted(set(arguments.sizes))
    if len(sizes) != 2 or sizes[0] < 10:
        parser.error("give two sizes, of 10 or more")
    with bench() as opened:
        home = arguments.keep or opened.scratch
        home.mkdir(parents=True, exist_ok=True)
        for size in sizes:
            if not (home / str(size)).exists():
                run_plan(opened, home / str(size), size)
        columns = [*(f"{size:,} rows, ms" for size in sizes), "ratio"]
        table("The review page", ["measure", *columns, *(f"server's CPU: {each}" for each in columns)], [])
        missed = []
        for name, walls, cpu in measure(opened, [home / str(size) for size in sizes]):
            cells = [f"{few:.0f} | {many:.0f} | {many / few:.2f}" for few, many in (walls, cpu)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            if not meets_its_aim(name, *walls):
                missed.append(name)
    if missed:
        raise SystemExit(f"the aim was missed for: {'; '.join(missed)}")
