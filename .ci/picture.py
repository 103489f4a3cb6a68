"""Make the README's picture of the review page: uv run .ci/picture.py

It runs examples/invoices on scripted replies, in which each of the plan's checks has one invoice to catch.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY / "tests/support"))

from browsing import Tabs, chromium  # noqa: E402
from lab import Lab, Says, reply  # noqa: E402

HALTLINE = [sys.executable, "-m", "haltline"]
SHOWN = "invoice:invoices/freight.pdf"
# Each has its seller, its date, its lines and its total.
ANSWERS = {
    "C-1188": ("Placeholder Coffee", "2026-03-23", [("Beans", 6, 87.6), ("Filters", 2, 5.8)], 93.4),
    "F-5310": ("Specimen Freight Co", "2026-03-16", [("Pallet", 3, 420)], 455.75),  # A line is missed.
    "L-2041": ("Example Lamps Ltd", "2026-03-02", [("Desk lamp", 2, 38), ("Bulb", 1, 3.2)], 41.2),
    "P-0077": ("Sample Paper Mill", "2026-09-03", [("Copy paper", 10, 54.5), ("Envelopes", 4, 18)], 72.5),
}


def answer(seen):
    [number] = (each for each in ANSWERS if each in seen.text)
    seller, date, lines, total = ANSWERS[number]
    if number == "L-2041" and seen.body["model"] == "second":
        total = 38
    lines = [{"item": item, "quantity": quantity, "amount": amount} for item, quantity, amount in lines]
    result = {"seller": seller, "number": number, "date": date, "lines": lines, "total": total}
    return Says(reply(summary="Read the invoice.", result=result))


def write_plan(folder, lab):
    shutil.copytree(REPOSITORY / "examples/invoices/invoices", folder / "invoices")
    plan = yaml.safe_load((REPOSITORY / "examples/invoices/plan.yaml").read_text())
    plan["providers"] = {"scripted": {"api": "openai", "base_url": lab.url("openai"), "key_env": "SCRIPTED_KEY"}}
    [brief] = plan["briefs"]
    brief["model"], brief["cross_check"]["model"] = "scripted/first", "scripted/second"
    brief["task"] += " <<invoice>>"
    (folder / "plan.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))


def main(folder):
    lab = Lab()
    lab.on("invoice", answer)
    write_plan(folder, lab)
    place = {"cwd": folder, "env": {"PATH": os.defpath, "HOME": folder, "SCRIPTED_KEY": "dummy-key-for-a-picture"}}
    if subprocess.run([*HALTLINE, "run"], check=False, **place).returncode != 3:
        raise SystemExit("the run did not halt")
    words = [*HALTLINE, "review", "--web", "--no-open"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **place) as server, chromium() as browser:
        try:
            tab = Tabs(browser).open(f"{server.stdout.readline().strip()}?unit={SHOWN}", width=1400, height=745)
            tab.wait_for_selector("rect.quote")
            tab.wait_for_load_state("networkidle")
            tab.screenshot(path=REPOSITORY / "docs/review-page.png")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
