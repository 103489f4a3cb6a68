"""The ways in which a system confines a command, a coding agent that is a few lines of Python, and an ordinary user."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

from lab import Says
from project import REPOSITORY, brief, need

from haltline.workspace.sandbox import landlock
from haltline.workspace.sandbox.support import support

NOBODY = 65534
BUBBLEWRAP = shutil.which("bwrap")
# What stands in for bwrap on the PATH. Each answers as the real one does on such a system.
_STAND_INS = {
    "namespaces": None,
    "old bubblewrap": 'case "$*" in *--overlay*) echo "bwrap: Unknown option --overlay-src" >&2; exit 1;; esac',
    "no overlays": 'case "$*" in *--overlay*|*/merged*) echo "bwrap: Invalid argument" >&2; exit 1;; esac',
    "landlock": 'echo "bwrap: setting up uid map: Permission denied" >&2; exit 1',
}
WAYS = list(_STAND_INS)

AGENT = """
import json, os, subprocess, urllib.request
tools = [{"type": "function", "function": {"name": "sh", "parameters": {"type": "object"}}}]
messages = [{"role": "user", "content": open(os.environ["HALTLINE_PROMPT"]).read()}]
headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["HALTLINE_API_KEY"]}
while True:
    body = json.dumps({"model": "any", "messages": messages, "tools": tools, "stream": True}).encode()
    request = urllib.request.Request(os.environ["HALTLINE_BASE_URL"] + "/chat/completions", body, headers)
    events = [json.loads(line[5:]) for line in urllib.request.urlopen(request) if line.startswith(b"data: {")]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    pieces = [piece for delta in deltas for piece in delta.get("tool_calls") or []]
    if not pieces:
        break
    arguments = "".join(piece["function"].get("arguments", "") for piece in pieces)
    call = {"id": pieces[0]["id"], "type": "function", "function": {"name": "sh", "arguments": arguments}}
    output = subprocess.getoutput(json.loads(arguments)["cmd"])
    messages.append({"role": "assistant", "tool_calls": [call]})
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
print("".join(delta.get("content") or "" for delta in deltas))
"""
COMMAND = {"command": [sys.executable, "-S", "agent.py"]}
DONE = Says("I wrote the file.")


def by_agent(name="a", **keys):
    """The workspace must have AGENT as agent.py."""
    return brief(name, **{"agent": COMMAND, **keys})


def runs(command):
    return Says(calls=[("sh", {"cmd": command})])


def need_copies(root):
    need(support(root).why_no_copies is None, "bubblewrap, with overlays")


def need_a_sandbox(root):
    need(support(root).why_no_sandbox is None, "a sandbox")


def confine_by(way, root, monkeypatch):
    """From now on, this process and those that it starts find the system to be of this kind."""
    if way == "landlock":
        need(landlock.why_not() is None, "Landlock")
    else:
        need_copies(root)
    if _STAND_INS[way]:
        program = root.parent / "stand-in/bwrap"
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\n{_STAND_INS[way]}\nexec {BUBBLEWRAP} "$@"\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    found = support(root)
    assert (found.way is None, found.why_no_copies is None) == (way == "landlock", way in WAYS[:2]), found


def as_nobody(home):
    """This gives the home folder to an ordinary user, and returns the words with which root starts a command as them.

    Folders that only root may enter are replaced by empty ones, with just this Python and this checkout in them.
    """
    need(BUBBLEWRAP and shutil.which("setpriv"), "bubblewrap and setpriv")
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", home], check=True)
    emptied, shown = [], []
    for place in sorted({Path(each).resolve() for each in (sys.base_prefix, sys.prefix, REPOSITORY, home)}):
        if closed := [above for above in place.parents if not above.stat().st_mode & stat.S_IXOTH]:
            emptied += [] if str(closed[-1]) in emptied else ["--tmpfs", str(closed[-1])]
            shown += ["--dir", str(place.parent), "--bind", str(place), str(place)]
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return [BUBBLEWRAP, "--dev-bind", "/", "/", *emptied, *shown, "--", *become]
