"""What a second model and an audit are worth, on real models: python benchmarks/real_answers.py LABELLED.txt [ROWS]

The file has a sentence on each line, then a tab, then 1 if the sentence is positive and 0 if it is negative. That is
the form of the Sentiment Labelled Sentences, which docs/performance.md credits. The two local models must be in
haltline's cache already, as they are after `haltline trial` in examples/trial.

The larger model labels every row. An audit is then made in a copy of that run, with the set's own labels in place of a
person. Last, the smaller model is added as `cross_check`.
"""

import csv
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HALTLINE, table

FIRST, SECOND = "local/smollm2", "local/smollm2-135m"
AUDITED = 50
TASK = "Is this review positive or negative? Review: {}"
EXAMPLES = {
    "The lid cracked on the first day.": "negative",
    "It fits well and sounds clear.": "positive",
    "I would buy this lamp again.": "positive",
    "It stopped charging, and nobody would help.": "negative",
}
BRIEF = {
    "id": "mood",
    "role": "classifier",
    "model": FIRST,
    "for_each": "rows.jsonl",
    "key": "id",
    "task": TASK.format("{{ item.text }}"),
    "examples": [
        {"task": TASK.format(text), "reply": {"summary": "Read.", "result": {"mood": mood}}}
        for text, mood in EXAMPLES.items()
    ],
    "output_schema": {
        "type": "object",
        "properties": {"mood": {"type": "string", "enum": ["positive", "negative"]}},
        "required": ["mood"],
        "additionalProperties": False,
    },
    "max_tokens": 60,
    "params": {"temperature": 0},
}


def haltline(folder, *words):
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    env = {"PATH": os.defpath, "HOME": folder.parent, "LANG": "C.UTF-8", "XDG_CACHE_HOME": cache, "HF_HUB_OFFLINE": "1"}
    ended = subprocess.run([*HALTLINE, *words], cwd=folder, env=env, capture_output=True, text=True, check=False)
    if ended.returncode not in (0, 3):
        raise SystemExit(f"{' '.join(words)} failed: {ended.stdout}{ended.stderr}")
    return ended.stdout


def run(folder, **keys):
    plan = {"on_halt": "continue", "concurrency": 1, "briefs": [BRIEF | keys]}
    (folder / "plan.yaml").write_text(json.dumps(plan))
    units = json.loads(haltline(folder, "run", "--yes", "--json"))["units"]
    if any(unit["state"] not in ("done", "halted") for unit in units):
        raise SystemExit("the run stopped before its end")
    return {unit["id"]: unit["result"]["mood"] for unit in units if unit["state"] == "done"}


def audit(folder, truth):
    copy = Path(shutil.copytree(folder, folder.with_name("audit")))
    haltline(copy, "review", "--sample", str(AUDITED), "--output", "audit.csv")
    with (copy / "audit.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with (copy / "audit.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for row in rows:
            right = truth[row["unit"]]
            writer.writerow(row | ({"decision": "accept"} if row["result.mood"] == right else {"result.mood": right}))
    haltline(copy, "review", "--from", "audit.csv", "--yes")
    [found] = json.loads(haltline(copy, "stats", "--json"))["audits"]
    shutil.rmtree(copy)
    return found["accuracy_interval"]


def accuracy(answers, truth):
    return sum(truth[unit] == answer for unit, answer in answers.items()) / len(answers)


def measure(folder, labelled):
    truth = {f"mood:{number}": "positive" if label == "1" else "negative" for number, (_, label) in enumerate(labelled)}
    rows = (json.dumps({"id": number, "text": text}) + "\n" for number, (text, _) in enumerate(labelled))
    (folder / "rows.jsonl").write_text("".join(rows))
    alone = run(folder)
    low, high = audit(folder, truth)
    checked = run(folder, cross_check=SECOND)

    def line(name, done):
        wrong = sum(truth[unit] != answer for unit, answer in done.items())
        return name, len(done), f"{1 - len(done) / len(truth):.1%}", wrong, f"{accuracy(done, truth):.1%}"

    header = ["brief", "rows done", "halted", "done and wrong", "accuracy of the done rows"]
    table(f"{len(truth)} rows", header, [line("one model", alone), line("with cross_check", checked)])
    held = "yes" if low <= accuracy(alone, truth) <= high else "no"
    header = ["interval", "width", "holds the true accuracy"]
    table(f"An audit of {AUDITED} rows", header, [(f"{low:.1%} to {high:.1%}", f"{high - low:.1%}", held)])


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
    chosen = random.Random(0).sample(lines, int(sys.argv[2]) if sys.argv[2:] else 200)
    with tempfile.TemporaryDirectory() as scratch:
        (place := Path(scratch, "plan")).mkdir()
        measure(place, [line.rsplit("\t", 1) for line in chosen])
