"""A plan file and the brief files that it names are read into a Plan that lists every mistake."""

import glob
import heapq
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from haltline.briefs import braces, inputs, stages
from haltline.briefs.brief import PlanContext, check_rework, read_brief
from haltline.briefs.connections import providers
from haltline.briefs.connections.env_file import read_env_file
from haltline.briefs.models import BriefKeys, PlanKeys, RoleKeys
from haltline.briefs.own_files import OwnFiles
from haltline.briefs.plan import Brief, Plan
from haltline.briefs.source import Map, Place, Unreadable, locate, parse_yaml, plain, read_yaml
from haltline.briefs.validate import validate
from haltline.protocol.errors import PlanError, nearest
from haltline.protocol.ids import UnitId
from haltline.protocol.paths import is_glob
from haltline.protocol.results import Problem
from haltline.system.branches import branch_at, checkout_of

_PLAN_KEYS = PlanKeys.model_fields.keys()

_Entry = tuple[Any, str | None, Place]  # a brief as it is written, its id if it gives none, and its place


def load(
    root: Path,
    source: str | Mapping[str, Any],
    *,
    needs_briefs: bool = True,
    given: Mapping[str, Any] | None = None,
    remembered: Mapping[str, str] | None = None,
    text: str | None = None,
) -> Plan:
    """PlanError is raised only if the plan cannot be read at all. Otherwise its mistakes are in `problems`.

    With `text`, it is read as if the file held that. A branch's plan is read from the user's checkout, as it stands
    there, unless only the branch has it.
    """
    problems: list[Problem] = []
    workspace, root = root, checkout_of(root)
    if isinstance(source, str) and not (root / source).exists() and (workspace / source).exists():
        root = workspace
    path = Path(os.path.relpath(root / source, root)).as_posix() if isinstance(source, str) else None
    top = Place(path or "<plan>")
    raw = _read_file(root, path, text, problems) if path else plain(dict(source))  # type: ignore[arg-type]
    if not isinstance(raw, dict):
        hint = 'it needs "briefs:" with a list below it, or the keys of one brief'
        raise PlanError([top.problem("the file is empty" if raw is None else "this is not a plan", hint)])

    # A file can be one brief, with any of the plan's keys beside its own.
    is_one_brief = "briefs" not in raw and bool(raw.keys() & BriefKeys.model_fields.keys())
    brief_keys = [key for key in raw if key not in _PLAN_KEYS] if is_one_brief else []
    plan_keys = [key for key in raw if key not in brief_keys and key != "roles"]
    keys, wrong = validate(PlanKeys, _only(raw, plan_keys), "the plan", top, problems)
    keys = keys or PlanKeys()
    plan = Plan(keys.name or path or "python", path, root, keys, {}, {}, raw, problems)
    if needs_briefs and "inputs" not in wrong:
        plan = replace(plan, given=inputs.chosen(plan, given or {}, remembered or {}))
        problems += inputs.check_commit_message(plan)
    known = providers.resolve(keys.providers, keys.executor is not None, plan.at, problems)
    problems += _check_servers(plan)
    context = PlanContext(
        root=root,
        roles=_roles(plan),
        providers=None if "providers" in wrong else known,
        servers=None if "mcp_servers" in wrong else list(keys.mcp_servers),
        problems=problems,
        inputs={**keys.inputs, **plan.given},
        own_files=OwnFiles(root),
        sandbox=keys.sandbox,
        is_on_a_branch=branch_at(workspace) is not None,
    )
    if path:
        context.own_files.add(path)

    if is_one_brief:
        default_id = Path(path).stem if path else "task"
        briefs = _read_briefs([(_only(raw, brief_keys), default_id, top)], context)
    else:
        briefs = _read_briefs(_entries(plan, context.own_files), context)
    if needs_briefs and not briefs and not plan.is_broken:
        problems.append(plan.at("briefs").problem("the plan has no briefs", 'list them under "briefs:"'))
    briefs = stages.joined(_in_order(briefs, problems), problems)
    _check_references(briefs, problems)
    plan = replace(plan, root=checkout_of(workspace), providers=known, briefs=briefs)
    return replace(plan, root=workspace, from_env_file=read_env_file(plan))


def _read_file(root: Path, path: str, text: str | None, problems: list[Problem]) -> Any:
    if text is None and not (root / path).exists():
        hint = nearest(path, (file.name for file in root.glob("*.y*ml"))) or "write one with: haltline init"
        raise PlanError([Place(path).problem(f"there is no {path} in {root}", hint)])
    try:
        return read_yaml(root, path, problems) if text is None else parse_yaml(text, path, problems)
    except Unreadable as error:
        raise PlanError([*problems, error.problem]) from None


def _check_servers(plan: Plan) -> Iterator[Problem]:
    for name, server in plan.keys.mcp_servers.items():
        if server.url and (mistake := providers.url_mistake(server.url)):
            message, hint = mistake
            yield plan.at("mcp_servers", name).problem(f'the url of "{name}" {message}', hint)


def _read_briefs(entries: Iterable[_Entry], context: PlanContext) -> dict[str, Brief]:
    briefs: dict[str, Brief] = {}
    for raw, default_id, place in entries:
        brief = read_brief(raw, default_id, getattr(raw, "place", place), context)
        if brief is None:
            continue
        if first := briefs.get(brief.id):
            hint = f"the first is at {first.place.file}:{first.place.line}"
            context.problems.append(brief.at("id").problem(f'a second brief has the id "{brief.id}"', hint))
        else:
            briefs[brief.id] = brief
    return briefs


def _only(raw: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """The keys that are kept still know their places."""
    if not isinstance(raw, Map):
        return {key: raw[key] for key in keys}
    part = Map({key: raw[key] for key in keys})
    vars(part).update(vars(raw))
    return part


def _roles(plan: Plan) -> dict[str, tuple[RoleKeys, Mapping[str, Any]] | None]:
    declared = plan.written.get("roles") or {}
    if not isinstance(declared, dict):
        plan.problems.append(plan.at("roles").problem('"roles" must map each name to its keys'))
        return {}
    roles: dict[str, tuple[RoleKeys, Mapping[str, Any]] | None] = {}
    for name, raw in declared.items():
        keys, wrong = validate(RoleKeys, raw or {}, f'role "{name}"', plan.at("roles", name), plan.problems)
        roles[name] = (keys, raw or {}) if keys and not wrong & {"model", "task"} else None
    return roles


def _entries(plan: Plan, own_files: OwnFiles) -> Iterator[_Entry]:
    seen = {plan.path}
    for number, entry in enumerate(plan.keys.briefs):
        place = plan.at("briefs", number)
        if not isinstance(entry, str):
            yield entry, None, place
            continue
        files = []
        for each in braces.spelled_out([entry], partial(plan.at, "briefs", number), plan.problems):
            pattern = each.replace("[", "[[]") if is_glob(each) else glob.escape(each)
            files += sorted(map(os.path.normpath, glob.glob(pattern, root_dir=plan.root, recursive=True)))  # noqa: PTH207
            if is_glob(each) or each != entry:
                own_files.add_glob(each)
        if not files:
            plan.problems.append(place.problem(f'no brief file matches "{entry}"', "paths start at the workspace"))
        for file in files:
            if file in seen:
                continue
            seen.add(file)
            own_files.add(file)
            try:
                raw = read_yaml(plan.root, file, plan.problems)
            except Unreadable as error:
                plan.problems.append(error.problem)
            else:
                yield raw, Path(file).stem, locate(raw, (), Place(file))


def _check_references(briefs: dict[str, Brief], problems: list[Problem]) -> None:
    known = briefs.keys() | {Path(problem.file).stem for problem in problems}  # a brief that could not be read too
    for brief in briefs.values():
        problems += [_unknown_need(brief, name, briefs) for name in brief.needs if name not in known]
        problems += _check_sources(brief, briefs)
        problems += check_rework(brief, briefs)


def _unknown_need(brief: Brief, name: str, briefs: dict[str, Brief]) -> Problem:
    if name in brief.keys.needs:
        place = brief.at("needs", brief.keys.needs.index(name))
    elif name in brief.keys.reviews:
        place = brief.at("reviews", brief.keys.reviews.index(name))
    elif name == brief.after:
        place = brief.at("for_each", "after")
    else:
        place = brief.place
    names_an_item = UnitId.parse(name).brief != name
    hint = "name the brief, not one of its items" if names_an_item else nearest(name, briefs)
    return place.problem(f'brief "{brief.id}" needs "{name}", and no brief has that id', hint)


def _check_sources(brief: Brief, briefs: dict[str, Brief]) -> Iterator[Problem]:
    for key, value in (("only_if", brief.keys.only_if), ("for_each", brief.for_each)):
        source = briefs.get(getattr(value, "source", None) or "")
        if source is None:
            continue
        is_its_own_row = source.id in brief.row_needs and not brief.by
        if source.for_each is not None and not is_its_own_row:
            message = f'{key} reads one unit, and "{source.id}" makes many'
            yield brief.at(key).problem(message, "gather them in a brief that needs it, and read that")
        elif source.keys.output_schema is None:
            yield brief.at(key).problem(f'{key} reads the result of "{source.id}", which has no output_schema')


def _in_order(briefs: dict[str, Brief], problems: list[Problem]) -> dict[str, Brief]:
    """Each brief comes after those that it needs, and otherwise as it stands in the plan."""
    sorter = TopologicalSorter({name: [n for n in brief.needs if n in briefs] for name, brief in briefs.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        problems.append(briefs[cycle[0]].at("needs").problem(f"needs form a cycle: {' -> '.join(cycle)}"))
        return briefs
    positions = {name: number for number, name in enumerate(briefs)}
    ready: list[tuple[int, str]] = []
    ordered = {}
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (positions[name], name))
        _, name = heapq.heappop(ready)
        ordered[name] = briefs[name]
        sorter.done(name)
    return ordered
