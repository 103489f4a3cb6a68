"""On a branch, a plan may read files that only the user's checkout has."""

from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Plan
from haltline.briefs.slots import ITEM
from haltline.protocol import paths
from haltline.system.branches import branch_at
from haltline.workspace.branches import worktree
from haltline.workspace.branches.lending import Wanted


def wanted_by(plan: Plan) -> Wanted:
    """A folder or a glob of context is only `shown`, or it would bring a person's unfinished code along."""
    shown: list[str] = []
    read: list[str] = []
    written: list[str] = []
    for brief in plan.briefs.values():
        written += map(_as_glob, brief.keys.allowed_files)
        read += [brief.data_file] if brief.data_file else []
        if isinstance(brief.for_each, ForEachKeys):
            read += brief.for_each.files or ()
        for entry in brief.keys.context_files:
            is_by_row = ITEM.search(entry) and paths.fixed_part(entry) != "./"
            if is_by_row or (paths.fixed_part(entry) == entry and not entry.endswith("/")):
                read.append(_as_glob(entry))
            else:
                shown.append(entry)
        shown += brief.keys.browse
    given = {paths.tidy(entry) for brief in plan.briefs.values() for each in brief.sandboxes for entry in each.read}
    env_file = plan.keys.env_file and paths.tidy(plan.keys.env_file)
    return Wanted(set(map(paths.tidy, read)), set(map(paths.tidy, shown)), written, given, env_file)


def refresh_branch(plan: Plan) -> None:
    """A command that only looks ahead must see the branch's files as a run would."""
    if branch := branch_at(plan.root):
        worktree.refresh(branch, wanted_by(plan))


def _as_glob(entry: str) -> str:
    """What a row fills in can be any path."""
    return f"{paths.fixed_part(entry)}**".removeprefix("./") if ITEM.search(entry) else entry
