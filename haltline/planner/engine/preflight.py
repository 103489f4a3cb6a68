"""Some mistakes in a plan show only in this workspace and this environment."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

from haltline.briefs import braces, slots
from haltline.briefs.connections.environment import provider_mistakes
from haltline.briefs.expand import Unit, has_item_in_paths
from haltline.briefs.models import SHOWN_PATH_KEYS, ForEachKeys
from haltline.briefs.plan import Brief, Plan
from haltline.briefs.source import Place
from haltline.planner.engine.confinement import sandbox_problems
from haltline.planner.engine.fit import fit_problems
from haltline.planner.engine.sending.prices import Prices
from haltline.planner.inputs.attached.problems import document_problems
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.files import allowed_files, check_size, context_files, unsendable
from haltline.planner.inputs.listing import has_dynamic_items
from haltline.protocol import globs, limits, paths
from haltline.protocol.errors import PlanError, missing_extra, nearest
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import ModelId, ToolId
from haltline.protocol.results import Problem
from haltline.subagents.coding import adapters
from haltline.workspace.read import Files

_MOST = 10  # problems with files, for each brief, unless all are asked for


def find_problems(
    catalog: Catalog, environ: Mapping[str, str], *, sends: bool, every_file: bool = False
) -> list[Problem]:
    """The plan's own problems are included. Unless the command `sends`, what only sending needs is a warning."""
    plan = catalog.plan
    problems = [*plan.problems, *fit_problems(plan)]
    environ = plan.environment(environ)
    briefs_so_far: set[str] = set()
    units = 0
    for brief in plan.briefs.values():
        briefs_so_far.add(brief.id)
        listing = catalog.listing(brief)
        units += len(listing.units)
        problems += listing.warnings
        if not has_dynamic_items(brief):  # a mistake in those halts their brief when its turn comes
            problems += listing.problems
            if not listing.units:
                problems.append(brief.at("for_each").problem(f'brief "{brief.id}" has no items', warning=True))
        try:
            if _lists_folders(catalog.files, brief):
                catalog.files.require_git()
            if listing.known and any(getattr(brief.keys, key) for key in SHOWN_PATH_KEYS):
                found = _file_problems(catalog, brief, briefs_so_far)
                problems += found if every_file else sorted(found, key=lambda problem: problem.warning)[:_MOST]
        except Faulted as error:
            if not any(problem.message == str(error) for problem in problems):
                problems.append(brief.place.problem(str(error)))
    if units > limits.UNITS:
        problems.append(plan.at("briefs").problem(f"the plan has more than the limit of {limits.UNITS:,} units"))
    problems += document_problems(catalog, sends=sends, is_sound=all(problem.warning for problem in problems))
    models = {model: brief.naming(model) for brief in plan.briefs.values() for model in brief.models}
    problems += model_problems(plan, models, environ, sends=sends)
    problems += _server_problems(plan, environ, sends=sends)
    problems += _missing_software(plan, sends=sends)
    problems += sandbox_problems(plan, catalog.files, environ)
    problems += _agent_problems(plan)
    return sorted(dict.fromkeys(problems), key=lambda p: (p.warning, p.file != plan.path, p.file, p.line or 0))


def require_sound(problems: list[Problem]) -> None:
    if any(not problem.warning for problem in problems):
        raise PlanError(problems)


def model_problems(
    plan: Plan, models: Mapping[str, Place], environ: Mapping[str, str], *, sends: bool
) -> list[Problem]:
    found: list[Problem] = []
    checked = set()
    for model, place in models.items():
        provider, name = ModelId.parse(model)
        if provider not in plan.providers or not name:
            continue
        if plan.keys.budget.usd is not None and Prices(plan).tariff(provider, name) is None:
            prices = f"{{{name}: {{input: ..., output: ...}}}}"
            hint = f'under provider "{provider}", add prices: {prices} in dollars per million'
            found.append(place.problem(f"the budget is in dollars, and {model} has no known price", hint))
        if provider not in checked and not plan.temporal:  # with workers, the keys are theirs
            checked.add(provider)
            found += _provider_problems(plan, provider, place, environ, sends=sends)
    return found


def _provider_problems(
    plan: Plan, name: str, used_at: Place, environ: Mapping[str, str], *, sends: bool
) -> Iterator[Problem]:
    provider = plan.providers[name]
    for steps, mistake in provider_mistakes(provider, environ):
        place = plan.at("providers", name, *steps) if name in plan.keys.providers else used_at
        yield place.problem(*mistake, warning=not sends)
    if provider.local and (missing := missing_extra("local", "xllamacpp", "the local provider")):
        yield used_at.problem(*missing, warning=not sends)


def _lists_folders(files: Files, brief: Brief) -> bool:
    named = [path for key in SHOWN_PATH_KEYS for path in getattr(brief.keys, key)]
    if isinstance(brief.for_each, ForEachKeys) and brief.for_each.files:
        return True
    return any(paths.is_glob(path) or path.endswith("/") or files.is_folder(path) for path in named)


def _file_problems(catalog: Catalog, brief: Brief, briefs_so_far: set[str]) -> list[Problem]:
    """Only the files that all of a brief's units share are read. An item's own are read when its turn comes."""
    units = catalog.listing(brief).units
    are_alike = not has_item_in_paths(brief)
    if are_alike:
        units = list(islice(units, 1))
    if any(paths.objection(path) for unit in units for path in (*unit.allowed, *unit.context, *unit.browse)):
        return []  # reading the plan has reported that
    if found := list(_named_env_file(catalog.files, brief)):
        return found
    is_there = partial(_is_there, catalog, briefs_so_far)
    for key, groups in (("context_files", [u.context for u in units]), ("browse", [u.browse for u in units])):
        entries = getattr(brief.keys, key)
        spare = [braces.spare(group, entries, is_there) for group in groups]
        for number, named in zip(braces.origins(entries), zip(*groups, strict=True), strict=False):
            needed = dict.fromkeys(path for path, unneeded in zip(named, spare, strict=True) if path not in unneeded)
            has_others = any(path in unneeded for path, unneeded in zip(named, spare, strict=True))
            found += _missing_paths(catalog.files, brief.at(key, number), key, list(needed), is_there, has_others)
    if are_alike:
        to_do = list(units) if catalog.count_states(brief)["pending"] else []
    else:
        to_do = [unit for unit in units if catalog.state.state_of(unit.id) == "pending"]
    found += _protection_in_vain(catalog.files, brief)
    found += _passed_over(catalog.files, brief, to_do)
    if to_do:
        found += _unsendable_shared_files(catalog.files, to_do[0])
    return found


def _named_env_file(files: Files, brief: Brief) -> Iterator[Problem]:
    for key in SHOWN_PATH_KEYS:
        for number, path in enumerate(getattr(brief.keys, key)):
            if files.is_env_file(path):
                yield brief.at(key, number).problem(f"{path} is the plan's env_file, which no model is shown")


def _is_there(catalog: Catalog, briefs_so_far: set[str], path: str) -> bool:
    files = catalog.files
    return bool(files.may_exist(path) or files.matching(path) or catalog.writers_of(path) & briefs_so_far)


def _missing_paths(
    files: Files, place: Place, key: str, named: list[str], is_there: Callable[[str], bool], has_others: bool
) -> Iterator[Problem]:
    """`named` is what one entry comes to for each item. If only some items lack their file, only those halt."""
    missing = [path for path in named if not is_there(path)]
    # Nothing would halt a unit that browses in vain.
    is_warning = (has_others or len(missing) < len(named)) and key != "browse"
    for number, path in enumerate(missing):
        hint = next(iter(files.find(path).passed_over), "")
        if not hint and number < _MOST:  # looking for a near name is slow
            beside = islice((files.root / path).parent.glob("*"), 2000)
            hint = nearest(path, (str(file.relative_to(files.root)) for file in beside))
        yield place.problem(f'nothing matches "{path}" in {key}', hint, warning=is_warning)


def _protection_in_vain(files: Files, brief: Brief) -> Iterator[Problem]:
    """A misspelt entry would leave the very file unprotected that it was written for."""
    entries = brief.keys.protected_files
    protected = [entry for entry in entries if not (slots.ITEM.search(entry) or paths.objection(entry))]
    for entry in brief.keys.allowed_files:
        if paths.is_one_file(entry) and globs.protects(protected, entry):
            message = f'"{entry}" is in allowed_files, but is protected, so it cannot be changed'
            yield brief.at("allowed_files").problem(message, warning=True)

    def is_there(entry: str) -> bool:
        return bool(files.may_exist(entry) or files.matching(entry) or files.matching(paths.tidy(f"{entry}/")))

    spare = braces.spare(tuple(entries), entries, is_there)
    for entry in protected if brief.keys.allowed_files else ():
        if entry not in spare and not is_there(entry):
            message = f'nothing matches "{entry}" in protected_files, so it only keeps such a file from being made'
            hint = "" if "/" in entry else f'to match in every folder, write "**/{entry}"'
            yield brief.at("protected_files").problem(message, hint, warning=True)


def _passed_over(files: Files, brief: Brief, units: list[Unit]) -> Iterator[Problem]:
    groups = {
        "allowed_files": dict.fromkeys(path for unit in units for path in unit.allowed if not paths.is_one_file(path)),
        "context_files": dict.fromkeys(path for unit in units for path in unit.context),
        "browse": dict.fromkeys(path for unit in units for path in unit.browse),
    }
    for key, named in groups.items():
        for why in dict.fromkeys(why for path in named for why in files.find(path).passed_over):
            yield brief.at(key).problem(f"{why}, and is not shown", warning=True)


def _unsendable_shared_files(files: Files, unit: Unit) -> Iterator[Problem]:
    brief = unit.brief

    def shared(entries: Sequence[str]) -> list[str]:
        return [entry for entry in entries if brief.for_each is None or not slots.ITEM.search(entry)]

    allowed, context = shared(brief.keys.allowed_files), shared(brief.keys.context_files)
    try:
        size = allowed_files(files, allowed, unit).size
        check_size(size + context_files(files, context, lambda _: True, brief).size)
    except Faulted as error:
        found = unsendable_files(files, unit, allowed, context, warning=False)
        yield from found or [brief.at("context_files" if context else "allowed_files").problem(str(error))]


def unsendable_files(
    files: Files, unit: Unit, allowed: Sequence[str], context: Sequence[str], *, warning: bool
) -> list[Problem]:
    return [
        unit.brief.at(key).problem(why, warning=warning)
        for key, entries in (("allowed_files", allowed), ("context_files", context))
        for entry in entries
        for why in unsendable(files, entry, unit, writable=key == "allowed_files")
    ]


def _server_problems(plan: Plan, environ: Mapping[str, str], *, sends: bool) -> Iterator[Problem]:
    used = {ToolId.parse(tool).server for brief in plan.briefs.values() for tool in brief.keys.tools}
    for name, server in plan.servers.items():
        for variable in (*server.env, server.key_env):
            if name in used and variable and variable not in environ:
                message = f'MCP server "{name}" is to get {variable}, which is not set'
                yield plan.at("mcp_servers", name).problem(message, f"export {variable}=...", warning=not sends)


def _missing_software(plan: Plan, *, sends: bool) -> Iterator[Problem]:
    if plan.keys.notify and (missing := missing_extra("notify", "apprise", "notify")):
        without_its_line = plan.at("notify")._replace(source="")  # a URL there is a credential
        yield without_its_line.problem(*missing, warning=not sends)
    if plan.temporal and (missing := missing_extra("temporal", "temporalio", "the Temporal executor")):
        yield plan.at("executor").problem(*missing)


def _agent_problems(plan: Plan) -> Iterator[Problem]:
    for brief in plan.briefs.values():
        for model in brief.models:
            if mistake := agent_mistake(plan, brief, model):
                yield brief.at("agent").problem(*mistake)


def agent_mistake(plan: Plan, brief: Brief, model: str) -> tuple[str, str] | None:
    provider = plan.providers.get(ModelId.parse(model).provider)
    if brief.agent is None or provider is None:
        return None
    return adapters.mistake(brief.agent, provider.api)
