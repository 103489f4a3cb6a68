# /// script
# requires-python = ">=3.11"
# dependencies = ["haltline", "instructor", "pydantic-ai-slim[anthropic,openai]"]
# [tool.uv.sources]
# haltline = { path = "..", editable = true }
# ///
"""What two jobs cost at a simulated provider that bills by the services' cache rules: uv run benchmarks/billing.py

It fails if haltline pays more than 1.05 times the least for its requests, or reports another sum than it was billed.
"""

import argparse
import json
import math
import sys
import tempfile
from itertools import product
from pathlib import Path

import billing_jobs as jobs
from billing_peers import PEERS
from billing_rules import MODELS, least, tokens
from harness import HALTLINE, HERE, bench, table

TARGET = 1.05
WAYS = {"live": {}, "batch": {"batch": True}, "no canary": {"canary": 0}, "resumed": {}}


def write_job(folder, job):
    """The result is the brief that does it."""
    (folder / "guide.md").write_text(jobs.GUIDE)
    numbers = range(jobs.UNITS[job])
    if job == "rows":
        rows = (json.dumps({"id": number, "text": jobs.TICKET.format(number)}) + "\n" for number in numbers)
        (folder / "rows.jsonl").write_text("".join(rows))
        task, schema = jobs.CLASSIFY.format("{{ item.text }}"), jobs.FORMS[job].model_json_schema()
        return {"for_each": "rows.jsonl", "key": "id", "task": task, "output_schema": schema}
    (folder / "src").mkdir()
    for number in numbers:
        (folder / jobs.path_of(number)).write_text(jobs.source_of(number))
    return {
        "for_each": {"files": "src/*.py"},
        "task": jobs.REWRITE.format("{{ item }}"),
        "allowed_files": ["{{ item }}"],
    }


def bill_of_haltline(b, model, job, way):
    folder = Path(tempfile.mkdtemp(dir=b.scratch))
    provider = {"api": "anthropic", "dialect": "anthropic", "base_url": b.url}
    if MODELS[model].api == "openai":
        provider = {"api": "openai-responses", "dialect": "openai", "base_url": f"{b.url}/v1"}
    brief = {"id": job, "role": "worker", "model": f"bench/{model}", "context_files": ["guide.md"]}
    plan = {
        "providers": {"bench": {**provider, "key_env": "BENCH_KEY"}},
        "briefs": [brief | write_job(folder, job) | WAYS[way]],
    }
    (folder / "plan.yaml").write_text(json.dumps(plan))
    if way == "resumed":
        b.measure(folder, [*HALTLINE, "run", "--limit", "1"])
        b.ask("an-hour-later")
    status = json.loads(b.measure(folder, [*HALTLINE, "run", "--json"]).said)
    if status.get("state") != "done":
        raise SystemExit(f"haltline did not do the job: {str(status)[:2000]}")
    return checked_bill(b, "haltline", job) | {"reported": status["usage"]["cost_usd"]}


def bill_of_peer(b, name, model, job):
    argv = [sys.executable, str(HERE / "billing_peers.py"), name, b.url, model, job, str(jobs.UNITS[job])]
    if b.measure(b.scratch, argv).code:
        raise SystemExit(f"{name} did not do the job")
    return checked_bill(b, name, job)


def checked_bill(b, client, job):
    bill = b.ask("bill")
    if bill["requests"] != jobs.UNITS[job]:
        raise SystemExit(f"{client} sent {bill['requests']} requests for {jobs.UNITS[job]} units")
    return bill


def least_for_the_bare_job(model, job, way):
    """This pays for the guide, the items and the answers, and for no instruction, schema or summary of any client."""
    numbers = range(jobs.UNITS[job])
    prompts = [jobs.GUIDE + jobs.own_part(job, number) for number in numbers]
    made = sum(tokens(json.dumps(jobs.answer(job, number))) for number in numbers)
    return least(MODELS[model], prompts, made, in_batch=way == "batch")


def measure(b, job, model, way, misses):
    """The result is a row of the table."""
    bill, bare = bill_of_haltline(b, model, job, way), least_for_the_bare_job(model, job, way)
    over_least = bill["usd"] / bill["least"]
    if over_least > TARGET:
        misses.append(f"{job}, {model}, {way}: {over_least:.3f} times the least")
    if not math.isclose(bill["reported"], bill["usd"], abs_tol=1e-9):
        misses.append(f"{job}, {model}, {way}: billed {bill['usd']}, and reported {bill['reported']}")
    shares = [f"{bill['from_cache']:.0%}", f"{over_least:.3f}", f"{bill['usd'] / bare:.2f}"]
    return [job, model, way, f"{bill['usd']:.4f}", *shares]


def measure_peers(b, job, model):
    bare = least_for_the_bare_job(model, job, "live")
    return [job, model, *(f"{bill_of_peer(b, name, model, job)['usd'] / bare:.2f}" for name in PEERS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in (("jobs", jobs.UNITS), ("models", MODELS), ("ways", WAYS)):
        parser.add_argument(f"--{name}", nargs="*", choices=list(choices), default=list(choices))
    parser.add_argument("--no-peers", action="store_true")
    chosen, misses = parser.parse_args(), []
    cases = list(product(chosen.jobs, chosen.models))
    with bench("billing_server.py") as b:
        header = ["job", "model", "way", "bill, $", "from cache", "over the least", "over the bare job"]
        rows = (measure(b, job, model, way, misses) for job, model in cases for way in chosen.ways)
        table("haltline at a simulated provider", header, rows)
        if not chosen.no_peers:
            rows = (measure_peers(b, job, model) for job, model in cases)
            table("The peers' live bills, over the bare job", ["job", "model", *PEERS], rows)
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    main()
