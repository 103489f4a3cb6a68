import os
import shutil
from collections.abc import Iterator, Mapping

from haltline.briefs.plan import Brief, Plan
from haltline.protocol.errors import NO_SANDBOX
from haltline.protocol.results import Problem
from haltline.protocol.wording import some
from haltline.system.branches import checkout_of
from haltline.workspace.read import Files
from haltline.workspace.sandbox.support import support
from haltline.workspace.sandbox.view import View


def sandbox_problems(plan: Plan, files: Files, environ: Mapping[str, str]) -> Iterator[Problem]:
    briefs = plan.briefs.values()
    confined = [brief for brief in briefs if brief.sandboxes]
    if confined and (why := support(plan.root).why_no_sandbox):
        hint = "install bubblewrap; or, to run a model's code with your own rights, write sandbox: false in the plan"
        yield confined[0].at("agent" if confined[0].agent else "verify").problem(f"{NO_SANDBOX}: {why}", hint)
    running = [brief for brief in briefs if brief.is_on_a_branch and (brief.keys.verify or brief.agent)]
    if running and (why := support(plan.root).why_no_copies):
        key = "verify" if running[0].keys.verify else "agent"
        message = f"on a branch, {key} would find the checkout's code, since no private copy can be mounted: {why}"
        yield (running[0].at(key).problem(message, "switch to the branch, and use --commit in place of --branch"))
    verifying = [brief for brief in briefs if brief.keys.verify]
    if verifying and not shutil.which("bash", path=environ.get("PATH")):
        yield verifying[0].at("verify").problem("verify runs in bash, which is not on the PATH", "install bash")
    for brief in confined:
        yield from _unreadable(plan, brief, files, environ)
    for brief in briefs:
        if brief.keys.isolate and not brief.keys.verify:
            message = f'brief "{brief.id}" has no verify, so isolate does nothing'
            yield brief.at("isolate").problem(message, warning=True)
        elif brief.keys.isolate and (why := support(plan.root).why_no_copies):
            message = f'brief "{brief.id}" is verified in place, not in a private copy: {why}'
            yield brief.at("isolate").problem(message, warning=True)


def description(plan: Plan) -> str | None:
    running = [brief for brief in plan.briefs.values() if brief.keys.verify or brief.agent]
    loose = [
        brief.id
        for brief in running
        if (brief.keys.verify and not brief.verify_sandbox) or (brief.agent and not brief.agent_sandbox)
    ]
    said = []
    if any(brief.sandboxes for brief in running):
        found = support(plan.root)
        if found.why_no_copies:
            said.append(f"Sandbox: {found.kind}, with verify on your real files, because {found.why_no_copies}.")
        else:
            said.append(f"Sandbox: {found.kind}, with private copies.")
    if loose:
        said.append(f"With sandbox: false, the code of {some(loose, 3)} runs with your own rights.")
    return " ".join(said) or None


def _unreadable(plan: Plan, brief: Brief, files: Files, environ: Mapping[str, str]) -> Iterator[Problem]:
    in_the_checkout = Files(checkout_of(plan.root), files.env_file)
    for entry in sorted({entry for sandbox in brief.sandboxes for entry in sandbox.read}):
        place = brief.at("sandbox") if any("sandbox" in raw for raw in brief.written) else None
        place = place or (
            plan.at("sandbox") if plan.keys.sandbox else brief.at("verify" if brief.keys.verify else "agent")
        )
        if "\0" in entry:
            yield place.problem("a path under read holds a NUL character")
        elif in_the_checkout.is_env_file(os.fspath(path := View(in_the_checkout.root, environ).named(entry))):
            message = f"the sandbox cannot read {entry}, which is the plan's env_file"
            yield place.problem(message, "name the variables that it needs under env")
        elif not os.path.exists(path):  # noqa: PTH110 (it never raises)
            yield place.problem(f"the sandbox is to read {entry}, which does not exist", warning=True)
