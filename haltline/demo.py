"""`haltline demo` runs real commands on a real model, and checks that each does what the tour says."""

import contextlib
import json
import os
import shlex
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from haltline import api
from haltline.protocol.errors import NO_SANDBOX, PlanError, need_extra
from haltline.protocol.results import Status
from haltline.system import process
from haltline.views import prompts
from haltline.views.text import console, say, text


class _Step(NamedTuple):
    narration: str
    args: list[str]
    exit_code: int
    states: dict[str, str] | None = None  # of every unit, afterwards


_STEPS = [
    _Step(
        "The plan has two briefs for the model, and a check. One brief has too few tokens, on purpose.",
        ["run"],
        3,
        {"count": "done", "shout": "halted", "together": "pending"},
    ),
    _Step("One unit passed its test. The other halted at its first bad reply. Here is why:", ["inspect", "shout"], 0),
    _Step(
        "Nothing was retried, and resume will not send the same request again:",
        ["resume"],
        3,
        {"count": "done", "shout": "halted", "together": "pending"},
    ),
    _Step(
        "So you test the guess, with one approved attempt that changes one thing:",
        ["experiment", "shout", "--max-tokens", "1000", "--reason", "limit too low?", "--yes"],
        0,
        {"count": "done", "shout": "done", "together": "pending"},
    ),
    _Step(
        "Now the rest can go on, and nothing that is done is paid for again:",
        ["resume"],
        0,
        {"count": "done", "shout": "done", "together": "done"},
    ),
    _Step("This is what the model wrote:", ["diff", "shout"], 0),
]


def tour(model: str) -> int:
    is_local = model.startswith("local/")
    if is_local:
        need_extra("local", "xllamacpp", "The demo's local model")
    out = console()
    folder = Path(tempfile.mkdtemp(prefix="haltline-demo-"))
    (folder / "plan.yaml").write_text(_plan_text(model, is_local), "utf-8")
    say(out, (f"A tour of haltline on {model}, in {folder}", "bold"))
    if why := _why_no_sandbox(folder):
        say(out, (f"The model's code runs with your own rights in this tour, because {why}.", "yellow"))
        (folder / "plan.yaml").write_text(f"{_plan_text(model, is_local)}sandbox: false\n", "utf-8")
    for step in _STEPS:
        say(out, "\n", (step.narration, "bold"))
        out.print(text(("$ ", "dim"), (f"haltline {shlex.join(step.args)}", "bold cyan")), soft_wrap=True)
        out.file.flush()
        exit_code = _run(step.args, folder)
        if exit_code in (2, 130):
            return exit_code
        status = api.status(workspace=folder)
        if not _went_as_told(step, exit_code, status):
            say(out, ("\nThat is not what the tour expected, so it ends here. The evidence is kept:", "bold red"))
            say(out, f"haltline -C {shlex.quote(str(folder))} inspect", indent=2)
            return 3
    say(out, (f"\nThat took {status.usage.requests} requests, all on record. The files are still in {folder}.", "bold"))
    say(out, "To start a plan of your own: haltline init")
    say(out, "The review page shows the plan, each attempt and each change in your browser:")
    out.print(text((f"  haltline -C {shlex.quote(str(folder))} review --web", "bold cyan")), soft_wrap=True)
    if sys.stdin.isatty() and sys.stdout.isatty() and prompts.agrees("Open it now? [y/N] "):
        return _serve_the_page(folder)
    return 0


def _serve_the_page(folder: Path) -> int:
    from haltline.page.server import serve
    from haltline.page.site import Site

    with contextlib.chdir(folder):
        return serve(Site(None, commit=False), 0, opens=True)


def _why_no_sandbox(folder: Path) -> str | None:
    """Any other mistake is left for the tour's first command to show."""
    try:
        api.check("plan.yaml", folder)
    except PlanError as error:
        return next((each.message for each in error.problems if each.message.startswith(NO_SANDBOX)), None)
    return None


def _plan_text(model: str, is_local: bool) -> str:
    params = "\n    params: {temperature: 0}" if is_local else ""
    plan = files("haltline").joinpath("demo.yaml").read_text("utf-8")
    return plan.replace("@PARAMS@", params).replace("@MODEL@", json.dumps(model))


def _run(args: list[str], folder: Path) -> int:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    command = [sys.executable, "-P", "-m", "haltline", *args]
    return process.in_the_terminal(command, folder, {**os.environ, "PATH": path})


def _went_as_told(step: _Step, exit_code: int, status: Status) -> bool:
    if exit_code != step.exit_code:
        return False
    if any(unit.fault and unit.fault.cause != "truncated" for unit in status.units):
        return False
    return step.states is None or step.states == {unit.id: unit.state for unit in status.units}
