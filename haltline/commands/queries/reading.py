import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from haltline.briefs.plan import Plan
from haltline.commands.given import load_with_inputs
from haltline.commands.queries.query import PlanReader
from haltline.planner.engine import recovery
from haltline.planner.inputs.facts import Inputs
from haltline.planner.rules.advising.advice import Adviser
from haltline.protocol.drafts import is_draft
from haltline.protocol.errors import HaltlineError, PlanError
from haltline.protocol.secrets import Secrets
from haltline.runs.contents import Contents
from haltline.runs.index import paged
from haltline.runs.storage.ledger import for_reading, for_writing
from haltline.workspace.read import Files

DEFAULT_PLAN = "plan.yaml"


def last_plan(root: Path) -> str:
    with for_reading(root) as ledger:
        paths = [path for name, path in ledger.plans().items() if path and not is_draft(name)]
    return paths[-1] if paths else DEFAULT_PLAN


@contextmanager
def open_reader(root: Path, source: Plan | str | None) -> Iterator[PlanReader]:
    """With no `source`, the plan is the one that was run last. `about` names the only unit that will be asked about."""
    with for_reading(root) as ledger, ExitStack() as stack:
        paths = ledger.plans()
        last = _last_run(paths)
        notes, problem = [], None
        try:
            plan = _sound_plan(root, source or (paths[last] if last else DEFAULT_PLAN))
        except PlanError as error:
            plan, name = None, _recorded_name(root, source, paths)
            if name is None:
                raise
            problem = next((each for each in error.problems if not each.warning), error.problems[0])
            notes.append(f"The plan cannot be read now ({problem.place}), so this is its last outline.")
        else:
            name = plan.name if plan else last
        assert name is not None

        state = stack.enter_context(paged.for_reading(ledger, name))
        running = state.unclosed and next(reversed(paths), None) == name and ledger.has_live_writer()
        if not running:
            recovery.close_lost(state, state.suppose, spare_workers=True)
            recovery.hold_what_was_put_back(state, Files(root), state.suppose)
            if recovery.has_open_journal(state):
                notes.append("haltline ended while changing files. They are unverified until: haltline resume")
        if plan is None:
            yield PlanReader(
                name, ledger, state, Contents(ledger, Secrets()), None, running, notes=notes, problem=problem
            )
            return
        inputs = Inputs.for_reading(plan, ledger, state)
        is_the_default = name == last if last else plan.path == DEFAULT_PLAN
        adviser = Adviser(None if is_the_default else plan.path)
        yield PlanReader(name, ledger, state, inputs.catalog.contents, inputs, running, adviser, notes)


def renew_index(root: Path, source: str | None) -> None:
    """A process that will ask many questions makes a missing index once, where each reader would make its own.

    No event is recorded. If the workspace is taken or cannot be written, the readers do without.
    """
    with suppress(HaltlineError, OSError):
        with for_reading(root) as ledger:
            name = _recorded_name(root, source, ledger.plans())
            if name is None or paged.has_index(ledger, name):
                return
        with for_writing(root) as ledger, paged.for_writing(ledger, name) as state:
            state.save()


def _last_run(paths: dict[str, str | None]) -> str | None:
    """A draft is on record as a plan, but no command is about it unless it is named."""
    return next((name for name in reversed(paths) if not is_draft(name)), None)


def _sound_plan(root: Path, source: Plan | str | None) -> Plan | None:
    """A plan that was built in Python has no file to be loaded from, and gives None."""
    plan = load_with_inputs(root, source) if isinstance(source, str) else source
    if plan and plan.is_broken:
        raise PlanError(plan.problems)
    return plan


def _recorded_name(root: Path, source: Plan | str | None, paths: dict[str, str | None]) -> str | None:
    if source is None:
        return _last_run(paths)
    wanted = source.path if isinstance(source, Plan) else os.path.relpath(root / source, root)
    return next((name for name, path in reversed(paths.items()) if path == wanted), None)
