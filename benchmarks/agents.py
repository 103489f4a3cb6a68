"""Claude's and Codex's coding agents, alone and under haltline: agents.py [faults] [going-on] [time] [ledger].

It needs the extras `claude` and `codex`, bubblewrap, `unshare` and `ip`. The agents have other hosts built in, so it
moves into a network namespace that has only loopback before it starts anything.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import HALTLINE, HERE, bench, table

# The API that each agent speaks, what its base URL ends with, and a model.
AGENTS = {"claude": ("anthropic", "", "claude-haiku-4-5"), "codex": ("openai-responses", "/v1", "bench-model")}
FAULTS = {
    "no fault": "none",
    "a reply cut at the token limit": "cut",
    "tool arguments that are not JSON": "arguments",
    "a stream that ends early": "early",
    "a final answer that breaks the schema": "answer",
    "HTTP 504": "504",
    "HTTP 400": "400",
}
QUESTION = "Label this ticket: I was charged twice."
TASK = "Write each step that you take to steps.txt."
REPEATS = 3
BILLED_MODELS = {"claude": "claude-sonnet-5-5", "codex": "gpt-5.4-mini"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


LABEL = record(label={"type": "string"})
WHOLE_ANSWER = record(summary={"type": "string"}, result=LABEL, blocked={"type": ["string", "null"]})


@dataclass
class Run:
    folder: Path
    code: int
    said: str
    requests: int
    wall: float
    conversation: float  # seconds from the first request to the last reply, as the server saw them


def start(b, folder, argv):
    with tempfile.TemporaryDirectory(dir=b.scratch) as home:
        began = time.perf_counter()
        child = subprocess.run(
            argv, cwd=folder, env=b.env | {"HOME": home}, stdin=subprocess.DEVNULL, capture_output=True, timeout=900
        )
        wall = time.perf_counter() - began
    return Run(folder, child.returncode, (child.stdout + child.stderr).decode(), b.requests(), wall, b.ask("span"))


def alone(b, agent, script, is_question=False):
    _, ending, model = AGENTS[agent]
    way = "claude_program" if agent == "claude" and not is_question else agent
    argv = [sys.executable, str(HERE / "agents_alone.py"), way, f"{b.url}/agent-{script}{ending}", model]
    argv += [QUESTION, json.dumps(WHOLE_ANSWER)] if is_question else [TASK]
    return start(b, Path(tempfile.mkdtemp(dir=b.scratch)), argv)


def under_haltline(b, agent, script, is_question=False, model=None):
    api, ending, usual_model = AGENTS[agent]
    model = model or usual_model
    brief = {"id": "work", "role": "engineer", "agent": agent, "model": f"bench/{model}", "max_turns": 200}
    if is_question:
        brief |= {"task": QUESTION, "output_schema": LABEL}
    else:
        brief |= {"task": TASK, "allowed_files": ["steps.txt"]}
    provider = {"api": api, "base_url": f"{b.url}/agent-{script}{ending}", "key_env": "BENCH_KEY"}
    folder = Path(tempfile.mkdtemp(dir=b.scratch))
    (folder / "plan.yaml").write_text(json.dumps({"providers": {"bench": provider}, "briefs": [brief]}))
    run = start(b, folder, [*HALTLINE, "run"])
    if f"{agent} asks" not in run.said:
        raise SystemExit(f"{agent} did not make the attempt: {run}")
    return run


def whole_task(way, b, agent, turns, milliseconds):
    """A run counts only if it took every turn, and each command's line reached the file."""
    run = way(b, agent, f"{turns}x{milliseconds}")
    steps = run.folder / "steps.txt"
    if run.code or run.requests != turns or not steps.exists() or len(steps.read_text().splitlines()) != turns - 1:
        raise SystemExit(f"{agent}, {way.__name__}, did not do the task: {run}")
    return run


def faults(b):
    def outcome_alone(agent, script):
        run = alone(b, agent, script, is_question=True)
        return f"{run.requests}, {'fails' if run.code else 'reports success'}"

    def outcome_under_haltline(agent, script):
        run = under_haltline(b, agent, script, is_question=True)
        (unit,) = json.loads(b.measure(run.folder, [*HALTLINE, "status", "--json"]).said)["units"]
        if unit["state"] == "halted":
            return f"{run.requests}, halts as `{unit['fault']['kind']}`"
        return f"{run.requests}, {unit['state']}"

    def rows():
        for name, script in FAULTS.items():
            yield name, *(way(agent, script) for agent in AGENTS for way in (outcome_alone, outcome_under_haltline))

    header = [f"{agent} {way}" for agent in AGENTS for way in ("alone", "under haltline")]
    table("Requests sent, and the outcome. Alone, each agent has its retries off.", ["first reply", *header], rows())


def going_on(b):
    def finished(agent, script):
        """It counts only if each command ran once. The result is the requests sent, and their input in dollars."""
        model = BILLED_MODELS[agent]
        run = under_haltline(b, agent, script, model=model)
        requests = run.requests
        if run.code:
            run = start(b, run.folder, [*HALTLINE, "resume", "--resend"])
            requests += run.requests
        steps = run.folder / "steps.txt"
        if run.code or steps.read_text().splitlines() != [f"step {number}" for number in range(1, 20)]:
            raise SystemExit(f"{agent} did not do the task: {run}")
        return requests, b.ask("bills")[f"{model} {script}"]

    def rows():
        for agent in AGENTS:
            (sent, usd), (sent_with, usd_with) = finished(agent, "billed0"), finished(agent, "billed12")
            yield agent, sent, sent_with, f"{usd:.4f}", f"{usd_with:.4f}", f"{usd_with / usd:.2f}"

    header = ["agent", "requests, no fault", "with the 504", "input, no fault, $", "with the 504, $", "ratio"]
    table("A task of 20 turns meets a 504 at turn 12, and is resumed", header, rows())


def wall_time(b):
    """The two ways take turns, so that a slow minute falls on both."""

    def rows():
        for agent in AGENTS:
            runs = {alone: [], under_haltline: []}
            for _ in range(REPEATS):
                for way, samples in runs.items():
                    samples.append(whole_task(way, b, agent, turns=20, milliseconds=500))
            for name, field in (("the whole command", "wall"), ("first request to last reply", "conversation")):
                before, after = (median(getattr(run, field) for run in samples) for samples in runs.values())
                yield agent, name, f"{before:.2f}", f"{after:.2f}", f"{after / before:.2f}"

    header = ["agent", "measure", "alone, s", "under haltline, s", "ratio"]
    table(f"20 turns with replies of 500 ms, the median of {REPEATS} runs", header, rows())


def ledger(b):
    def kilobytes(agent, turns):
        folder = whole_task(under_haltline, b, agent, turns, milliseconds=0).folder
        return sum(file.stat().st_size for file in (folder / ".haltline").rglob("*") if file.is_file()) / 1000

    def rows():
        for agent in AGENTS:
            short, long = kilobytes(agent, 20), kilobytes(agent, 200)
            yield agent, f"{short:.0f}", f"{long:.0f}", f"{long / short:.1f}"

    table("The ledger's size", ["agent", "20 turns, kB", "200 turns, kB", "ratio"], rows())


PARTS = {"faults": faults, "going-on": going_on, "time": wall_time, "ledger": ledger}


def measure():
    with bench() as opened:
        for part in sys.argv[1:] or PARTS:
            PARTS[part](opened)


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        raise SystemExit(__doc__)
    only_loopback = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    inside = [sys.executable, "-c", "import agents; agents.measure()", *sys.argv[1:]]
    sys.exit(subprocess.run([*only_loopback, *inside], cwd=HERE).returncode)
