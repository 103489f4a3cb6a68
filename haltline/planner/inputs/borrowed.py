"""On a branch, a plan may read files that only the user's checkout has."""

from haltline.briefs.models import ForEachKeys
from haltline.briefs.plan import Plan
from haltline.briefs.slots import ITEM
from haltline.protocol import paths
from haltline.workspace.branches.lending import Wanted


def wanted_by(plan: Plan) -> Wanted:
    """A folder or a glob of context is left out, since it would bring a person's unfinished code along."""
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
    return Wanted(set(map(paths.tidy, read)), written, plan.keys.env_file)


def _as_glob(entry: str) -> str:
    """What a row fills in can be any path."""
    return f"{paths.fixed_part(entry)}**".removeprefix("./") if ITEM.search(entry) else entry
