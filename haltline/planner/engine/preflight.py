"""The mistakes in a plan that only this workspace and this environment can show."""

from collections.abc import Iterator, Mapping
from itertools import islice

from haltline.briefs.credentials import key_mistake
from haltline.briefs.expand import Unit
from haltline.briefs.models import PATH_KEYS
from haltline.briefs.plan import Brief, Plan
from haltline.briefs.source import Place
from haltline.planner.engine.prices import Prices
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.files import allowed_files, check_size, context_files
from haltline.planner.inputs.listing import has_dynamic_items
from haltline.planner.workspace.read import Files
from haltline.planner.workspace.sandbox import sandbox_mistake
from haltline.protocol import limits, paths
from haltline.protocol.errors import PlanError, missing_extra, nearest
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import ModelId, ToolId
from haltline.protocol.results import Problem

_MOST = 10  # problems with files, for each brief


def find_problems(catalog: Catalog, environ: Mapping[str, str], *, sends: bool) -> list[Problem]:
    """All of them, with the plan's own. Unless the command `sends`, what only sending needs is a warning."""
    plan = catalog.plan
    problems = list(plan.problems)
    briefs_so_far: set[str] = set()
    units = 0
    for brief in plan.briefs.values():
        briefs_so_far.add(brief.id)
        listing = catalog.listing(brief)
        units += len(listing.units)
        if not has_dynamic_items(brief):  # a mistake in those halts their brief when its turn comes
            problems += listing.problems
            if not listing.units:
                problems.append(brief.at("for_each").problem(f'brief "{brief.id}" has no items', warning=True))
        if listing.known and any(getattr(brief.keys, key) for key in PATH_KEYS):
            problems += islice(_file_problems(catalog, brief, briefs_so_far), _MOST)
    if units > limits.UNITS:
        problems.append(plan.at("briefs").problem(f"the plan has more than the limit of {limits.UNITS:,} units"))
    models = {model: brief.at("model") for brief in plan.briefs.values() for model in brief.models}
    problems += model_problems(plan, models, environ, sends=sends)
    problems += _server_problems(plan, environ, sends=sends)
    problems += _missing_software(plan, sends=sends)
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
    if provider.key_env and (mistake := key_mistake(provider.key_env, environ)):
        place = plan.at("providers", name, "key_env") if name in plan.keys.providers else used_at
        yield place.problem(f'provider "{name}" needs a key, and {mistake.message}', mistake.hint, warning=not sends)
    if provider.local and (missing := missing_extra("local", "xllamacpp", "the local provider")):
        yield used_at.problem(*missing, warning=not sends)


def _file_problems(catalog: Catalog, brief: Brief, briefs_so_far: set[str]) -> Iterator[Problem]:
    """Every unit's paths must exist. Only the first unit still to do has its files read, which finds most faults."""
    checked: set[str] = set()
    has_read_one = False
    for unit in catalog.listing(brief).units:
        if any(paths.objection(path) for path in (*unit.allowed, *unit.context, *unit.browse)):
            return  # reading the plan has reported that
        missing = list(_missing_paths(catalog, unit, briefs_so_far, checked))
        yield from missing
        if not missing and not has_read_one and catalog.state.of(unit.id).state == "pending":
            has_read_one = True
            yield from _unsendable_files(catalog.files, unit)


def _missing_paths(catalog: Catalog, unit: Unit, briefs_so_far: set[str], checked: set[str]) -> Iterator[Problem]:
    files = catalog.files
    for key, group in (("context_files", unit.context), ("browse", unit.browse)):
        for number, path in enumerate(group):
            if path in checked:
                continue
            checked.add(path)
            if (files.root / path).exists() or files.matching(path) or catalog.writers_of(path) & briefs_so_far:
                continue
            beside = islice((files.root / path).parent.glob("*"), 2000)
            near = nearest(path, (str(file.relative_to(files.root)) for file in beside))
            yield unit.brief.at(key, number).problem(f'nothing matches "{path}" in {key}', near)


def _unsendable_files(files: Files, unit: Unit) -> Iterator[Problem]:
    try:
        own = allowed_files(files, unit.allowed)
    except Faulted as error:
        yield unit.brief.at("allowed_files").problem(str(error))
        return
    try:
        check_size(own.size + context_files(files, unit.context, may_be_written=lambda _: True).size)
    except Faulted as error:
        yield unit.brief.at("context_files").problem(str(error))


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
    sandboxed = [brief for brief in plan.briefs.values() if brief.keys.verify and brief.keys.verify.sandbox]
    if sandboxed and (mistake := sandbox_mistake(plan.root)):
        place = sandboxed[0].at("verify", "sandbox")
        yield place.problem(f"verify asks for a sandbox, and {mistake}", "install bubblewrap")
