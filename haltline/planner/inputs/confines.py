"""A coding agent is told what it may do, so that it spends no turns on finding out.

The words follow from the brief and the kind of sandbox alone. They stay the same from one turn or attempt to the next,
as the provider's cache needs, and they name variables without their values.
"""

from pathlib import Path

from haltline.briefs.plan import Brief
from haltline.protocol.config import Destination, Sandbox
from haltline.workspace.sandbox.support import support

_KEPT = (
    "Only changes to allowed files are kept. Your commits are dropped, and so is whatever git ignores elsewhere, such "
    "as build products, so the work must not rest on those. Leave no new link."
)


def told_to_agent(brief: Brief, root: Path) -> str:
    sandbox = brief.agent_sandbox
    if sandbox is None:
        lines = [
            "No sandbox confines you. You have this computer's network, and can reach its files.",
            "Write nothing outside the copy, your home folder and $TMPDIR, since nothing else is put back.",
            _variables(Sandbox()),
        ]
    else:
        named = f", and also {', '.join(sandbox.read)}" if sandbox.read else ""
        lines = [
            # Codex's own sandbox is off, so it tells its model that the file system is unrestricted.
            "You are in a sandbox, even if your own settings say that nothing is restricted.",
            "Do not try to get around it. If the task needs more than it allows, say what.",
            _network(sandbox, has_own_loopback=support(root).way is not None),
            f"Outside the copy you can read only the system's folders and installed toolchains{named}.",
            "You can write only in the copy, in $TMPDIR and in a home folder that is thrown away.",
            _variables(sandbox),
        ]
    return "\n".join([*lines, _KEPT])


def _network(sandbox: Sandbox, *, has_own_loopback: bool) -> str:
    if sandbox.has_whole_network:
        return "You have the whole network."
    outside = "You have no network, so nothing can be downloaded."
    if sandbox.destinations:
        outside = f"Of the network you can reach only {', '.join(map(_named, sandbox.destinations))}."
        if not all(each.is_local for each in sandbox.destinations):
            outside += " Leave the proxy variables as they are, since they lead there."
    if has_own_loopback:
        return f"{outside} You can start a server on localhost, and talk to it."
    return f"{outside} You cannot start a server, even on localhost."


def _named(destination: Destination) -> str:
    host = f"[{destination.host}]" if ":" in destination.host else destination.host
    return f"{host}:{destination.port}" if destination.port else host


def _variables(sandbox: Sandbox) -> str:
    named = f", and also {', '.join(sandbox.env)}" if sandbox.env else ""
    return f"Of the user's environment variables you get only basic ones such as PATH{named}."
