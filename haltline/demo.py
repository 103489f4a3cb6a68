"""`haltline demo`: real commands, run one after another on a real model, and checked against what the tour says."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from haltline import api
from haltline.protocol.errors import need_extra
from haltline.views.text import console, say, text

_STOPS = [
    (
        "The plan has two briefs for the model, and a check. One brief has too few tokens, on purpose.",
        ["run"],
        3,
        {"count": "done", "shout": "halted", "together": "pending"},
    ),
    ("One unit passed its test. The other halted at its first bad reply. Here is why:", ["inspect", "shout"], 0, None),
    (
        "Nothing was retried, and resume will not send the same request again:",
        ["resume"],
        3,
        {"count": "done", "shout": "halted", "together": "pending"},
    ),
    (
        "So you test the guess, with one approved attempt that changes one thing:",
        ["experiment", "shout", "--max-tokens", "400", "--reason", "limit too low?", "--yes"],
        0,
        {"count": "done", "shout": "done", "together": "pending"},
    ),
    (
        "Now the rest can go on, and nothing that is done is paid for again:",
        ["resume"],
        0,
        {"count": "done", "shout": "done", "together": "done"},
    ),
    ("This is what the model wrote:", ["diff", "shout"], 0, None),
]


def tour(model: str) -> int:
    """The exit code: 0 only if everything happened as told."""
    if is_local := model.startswith("local/"):
        need_extra("local", "xllamacpp", "The demo's local model")
    out, folder = console(), Path(tempfile.mkdtemp(prefix="haltline-demo-"))
    plan = files("haltline").joinpath("demo.yaml").read_text("utf-8")
    plan = plan.replace("@PARAMS@", "\n    params: {temperature: 0}" * is_local).replace("@MODEL@", json.dumps(model))
    (folder / "plan.yaml").write_text(plan, "utf-8")
    env = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}
    say(out, (f"A tour of haltline on {model}, in {folder}", "bold"))
    for words, args, code, states in _STOPS:
        say(out, "\n", (words, "bold"))
        out.print(text(("$ ", "dim"), (f"haltline {shlex.join(args)}", "bold cyan")), soft_wrap=True)
        out.file.flush()
        with subprocess.Popen([sys.executable, "-P", "-m", "haltline", *args], cwd=folder, env=env) as child:
            ended = child.wait()
        if ended in (2, 130):
            return ended
        status = api.status(workspace=folder)
        faults = {unit.fault.cause for unit in status.units if unit.fault}
        if ended != code or faults - {"truncated"} or (states and states != {u.id: u.state for u in status.units}):
            say(out, ("\nThat is not what the tour expected, so it ends here. The evidence is kept:", "bold red"))
            say(out, f"haltline -C {shlex.quote(str(folder))} inspect", indent=2)
            return 3
    say(out, (f"\nThat took {status.usage.requests} requests, all on record. The files are still in {folder}.", "bold"))
    say(out, "To start a plan of your own: haltline init")
    return 0
