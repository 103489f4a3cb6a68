"""A plan file, with the brief files that it names, read into a Plan that lists every mistake."""

import glob
import heapq
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from haltline.briefs import providers
from haltline.briefs.brief import Setting, read_brief
from haltline.briefs.models import BriefKeys, PlanKeys, RoleKeys
from haltline.briefs.plan import Brief, Plan
from haltline.briefs.source import Map, Place, Unreadable, locate, plain, read_yaml
from haltline.briefs.validate import validate
from haltline.protocol.errors import PlanError, nearest
from haltline.protocol.paths import is_glob
from haltline.protocol.results import Problem

_PLAN_KEYS = PlanKeys.model_fields.keys()


def load(root: Path, source: str | Mapping[str, Any], *, needs_briefs: bool = True) -> Plan:
    """Raises PlanError only if the plan cannot be read at all. Otherwise its mistakes are in `problems`."""
    problems: list[Problem] = []
    path = Path(os.path.relpath(root / source, root)).as_posix() if isinstance(source, str) else None
    top = Place(path or "<plan>")
    if path and not (root / path).exists():
        hint = nearest(path, (file.name for file in root.glob("*.y*ml"))) or "write one with: haltline init"
        raise PlanError([top.problem(f"there is no {path} in {root}", hint)])
    try:
        raw = read_yaml(root, path, problems) if path else plain(dict(source))  # type: ignore[arg-type]
    except Unreadable as error:
        raise PlanError([*problems, error.problem]) from None
    if not isinstance(raw, dict):
        hint = 'it needs "briefs:" with a list below it, or the keys of one brief'
        raise PlanError([top.problem("the file is empty" if raw is None else "this is not a plan", hint)])

    alone = "briefs" not in raw and bool(raw.keys() & BriefKeys.model_fields.keys())
    own = _only(raw, [key for key in raw if (key in _PLAN_KEYS or not alone) and key != "roles"])
    keys, wrong = validate(PlanKeys, own, "the plan", top, problems)
    keys = keys or PlanKeys()
    plan = Plan(keys.name or path or "python", path, root, keys, {}, {}, raw, problems)
    known = providers.resolve(keys.providers, keys.executor is not None, plan.at, problems)
    for name, server in keys.mcp_servers.items():
        if server.url and (mistake := providers.url_mistake(server.url)):
            problems.append(plan.at("mcp_servers", name).problem(f'the url of "{name}" {mistake[0]}', mistake[1]))
    servers = None if "mcp_servers" in wrong else list(keys.mcp_servers)
    setting = Setting(root, _roles(plan), None if "providers" in wrong else known, servers, problems)

    stem = Path(path).stem if path else "task"
    entries = [(_only(raw, [key for key in raw if key not in _PLAN_KEYS]), stem, top)] if alone else _entries(plan)
    briefs: dict[str, Brief] = {}
    for entry, default_id, place in entries:
        if not (brief := read_brief(entry, default_id, getattr(entry, "place", place), setting)):
            continue
        if first := briefs.get(brief.id):
            hint = f"the first is at {first.place.file}:{first.place.line}"
            problems.append(brief.at("id").problem(f'a second brief has the id "{brief.id}"', hint))
        briefs.setdefault(brief.id, brief)
    if needs_briefs and not briefs and not plan.is_broken:
        problems.append(plan.at("briefs").problem("the plan has no briefs", 'list them under "briefs:"'))
    return replace(plan, providers=known, briefs=_in_order(briefs, problems))


def _only(raw: dict[str, Any], keys: list[str]) -> dict[str, Any]:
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


def _entries(plan: Plan) -> Iterator[tuple[Any, str | None, Place]]:
    seen = {plan.path}
    for number, entry in enumerate(plan.keys.briefs):
        place = plan.at("briefs", number)
        if not isinstance(entry, str):
            yield entry, None, place
            continue
        pattern = entry.replace("[", "[[]") if is_glob(entry) else glob.escape(entry)
        files = sorted(map(os.path.normpath, glob.glob(pattern, root_dir=plan.root, recursive=True)))  # noqa: PTH207
        if not files:
            plan.problems.append(place.problem(f'no brief file matches "{entry}"', "paths start at the workspace"))
        for file in (file for file in files if file not in seen):
            seen.add(file)
            try:
                raw = read_yaml(plan.root, file, plan.problems)
            except Unreadable as error:
                plan.problems.append(error.problem)
            else:
                yield raw, Path(file).stem, locate(raw, (), Place(file))


def _in_order(briefs: dict[str, Brief], problems: list[Problem]) -> dict[str, Brief]:
    known = briefs.keys() | {Path(problem.file).stem for problem in problems}  # a brief that could not be read too
    for brief in briefs.values():
        for name in (name for name in brief.needs if name not in known):
            key = next((key for key in ("needs", "reviews") if name in getattr(brief.keys, key)), None)
            place = brief.at(key, getattr(brief.keys, key).index(name)) if key else brief.place
            hint = "name the brief, not one of its items" if ":" in name else nearest(name, briefs)
            problems.append(place.problem(f'brief "{brief.id}" needs "{name}", and no brief has that id', hint))
        for key, reads in (("only_if", brief.keys.only_if), ("for_each", brief.for_each)):
            source = briefs.get(getattr(reads, "source", None) or "")
            if source and source.for_each is not None:
                message = f'{key} reads one unit, and "{source.id}" makes many'
                problems.append(brief.at(key).problem(message, "gather them in a brief that needs it, and read that"))
            elif source and source.keys.output_schema is None:
                message = f'{key} reads the result of "{source.id}", which has no output_schema'
                problems.append(brief.at(key).problem(message))
    sorter = TopologicalSorter({name: [n for n in brief.needs if n in briefs] for name, brief in briefs.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        problems.append(briefs[cycle[0]].at("needs").problem(f"needs form a cycle: {' -> '.join(cycle)}"))
        return briefs
    places = {name: number for number, name in enumerate(briefs)}
    ready: list[tuple[int, str]] = []
    ordered = {}
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (places[name], name))
        _, name = heapq.heappop(ready)
        ordered[name] = briefs[name]
        sorter.done(name)
    return ordered
