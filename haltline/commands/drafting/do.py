"""`do` writes the plan for a task, once a person has agreed to it. Running that plan is left to `run`."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

from msgspec import structs

from haltline.briefs.drafts.task import REVIEWER, Task, task_plan
from haltline.briefs.load import load
from haltline.briefs.plan import Plan
from haltline.briefs.slots import unescaped
from haltline.briefs.source import plain
from haltline.briefs.starter import LOCAL_MODEL, default_model
from haltline.commands.agent_limits import budget_left
from haltline.commands.consent import Confirm, require_consent
from haltline.commands.drafting import lending
from haltline.commands.queries.check import check
from haltline.planner.engine import preflight
from haltline.planner.inputs.facts import reading_inputs
from haltline.protocol import paths
from haltline.protocol.config import AgentName
from haltline.protocol.errors import Refused
from haltline.protocol.results import Event, Proposal
from haltline.protocol.wording import many, some
from haltline.runs.storage.ledger import for_reading, for_writing
from haltline.subagents.coding import adapters
from haltline.system.branches import checkout_of
from haltline.workspace.git import require_repository


def write_plan(
    root: Path,
    task: Task,
    lent_by: str,
    confirm: Confirm,
    listener: Callable[[Event], None] | None,
    *,
    fresh: bool,
    commit: bool,
) -> str:
    """The plan's path is returned. A branch's plan lies in the checkout too, so that advice can name it."""
    if commit:
        require_repository(root)
    task = _tidied(root, task)
    earlier = _earlier(root, task)
    lender = load(root, lent_by or lending.lent_by(earlier), needs_briefs=False)
    task = _with_model(task, earlier, lender)
    lending.require_no_credential("the task", [task.text, task.verify or "", *task.files], lender)
    kept = {key: value for key, value in plain(earlier.written).items() if key not in lending.LENT}
    is_within_reach = lender.path and not paths.objection(lender.path) and (root / lender.path).exists()
    text = task_plan(task, lending.lent_by(lender) | kept, lender.path if is_within_reach else None)
    plan = load(root, task.file, text=text)
    # Under another name, the plan has no history, as after a fresh start.
    if proposal := _proposal(replace(plan, name=f"{plan.name} afresh") if fresh else plan, task, commit=commit):
        require_consent(confirm, proposal)
    elif listener:
        listener(Event("notice", text="This task is done, so nothing is sent. To have it done again, add --fresh."))
    with for_writing(root):
        lending.keep(checkout_of(root) / task.file, text)
    return task.file


def _tidied(root: Path, task: Task) -> Task:
    if not task.text.strip():
        raise Refused('say what is to be done, as in: haltline do "Add a --verbose flag"')
    if task.verify is not None and not task.verify.strip():
        raise Refused("--verify is empty, so it would pass any change. Give a command, or leave the option out")
    if not all(path.strip() for path in task.files):
        raise Refused("--files is empty. Give a path or a glob, or leave the option out to allow the whole workspace")
    if task.agent and task.agent not in get_args(AgentName):
        raise Refused(f'"{task.agent}" is not one of the agents, which are {" and ".join(get_args(AgentName))}')
    lending.require_text([task.text, task.model or "", task.verify or "", *task.files])
    files = []
    for path in task.files:
        if Path(path).is_relative_to(checkout_of(root)):
            path = path.replace(str(checkout_of(root)), ".", 1)
        files.append(paths.tidy(f"{path}/" if os.path.isdir(root / path) else path))  # noqa: PTH112
    return replace(task, text=task.text.strip(), files=files)


def _earlier(root: Path, task: Task) -> Plan:
    """This is the plan as the task last left it, with a person's edits. For a new task, it is empty."""
    if not (checkout_of(root) / task.file).exists():
        return load(root, {}, needs_briefs=False)
    plan = load(root, task.file)
    preflight.require_sound(plan.problems)
    if task.unit not in plan.briefs or not all(isinstance(each, dict) for each in plan.written.get("briefs") or [0]):
        raise Refused(f"{task.file} is no longer laid out as do wrote it. Run it with: haltline run {task.file}")
    return plan


def _with_model(task: Task, earlier: Plan, lender: Plan) -> Task:
    """Another model could lift a halt, so a repeated task keeps its own unless the agent changes."""
    agent, model = task.agent, task.model
    if brief := earlier.briefs.get(task.unit):
        earlier_agent = brief.agent.name if brief.agent else None
        if agent in (None, earlier_agent):
            agent, model = earlier_agent, model or brief.keys.model
    api = adapters.api_of(agent) if agent else None
    model = model or default_model(lender.providers, lender.environment(os.environ), api)
    return replace(task, model=lending.usable_model(model, agent, lender))


def _proposal(plan: Plan, task: Task, *, commit: bool) -> Proposal | None:
    """There is nothing to agree to if all of the work is done."""
    with for_reading(plan.root) as ledger, reading_inputs(plan, ledger) as inputs:
        problems = preflight.find_problems(inputs.catalog, os.environ, sends=True)
        if not (checkout_of(plan.root) / task.file).exists():  # A line of an unwritten file would help nobody.
            problems = [structs.replace(each, file="haltline do", line=None, column=None) for each in problems]
        preflight.require_sound(problems)
        budget = budget_left(plan, inputs.catalog.state, [str(model) for model in plan.models])
    checked = check(plan)
    if not checked.requests:
        return None
    # What an agent or a tool sends has no bound but the budget.
    limits = f"Up to {many(checked.requests, 'request')}. {budget}" if checked.cost_usd is None else ""
    units = [brief.id for brief in checked.briefs if brief.requests]
    return Proposal("Do", units, checked.requests, checked.cost_usd, list(_in_words(plan, task, commit=commit)), limits)


def _in_words(plan: Plan, task: Task, *, commit: bool) -> Iterator[str]:
    brief = plan.briefs[task.unit]
    keys = brief.keys
    who = f"The agent {brief.agent.label}, on {keys.model}," if brief.agent else keys.model
    if "./" in keys.allowed_files:
        yield f"{who} may read and change any file that git does not ignore."
    else:
        reads = "may read the workspace, and" if brief.agent else "may read and"
        yield f"{who} {reads} change {some(keys.allowed_files, 8)}."
    if keys.model == LOCAL_MODEL:
        yield "That model is too small for most tasks. Set a provider's key, or name another with --model."
    if keys.verify:
        yield f"The change must pass: {unescaped(keys.verify.run)}"
    else:
        yield "Nothing will test the change. For that, add --verify."
    if reviewer := plan.briefs.get(REVIEWER):
        yield f"The same model then reviews it, with up to {many(reviewer.keys.rework, 'round')} of rework."
    if task.branch:
        yield f"The work is done and committed on the branch {task.branch}. Your own files are left as they are."
    else:
        yield f"The change goes into your files, and is {'' if commit else 'not '}committed."
