"""The mistakes in a plan that only this workspace and this environment can show."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from haltline.briefs.brief import PATH_KEYS
from haltline.briefs.credentials import key_mistake
from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.briefs.source import Place
from haltline.planner import inputs
from haltline.planner.board import Board
from haltline.planner.listing import is_late
from haltline.planner.prices import Prices
from haltline.protocol import limits, paths
from haltline.protocol.errors import PlanError, Refused, nearest, need_extra
from haltline.protocol.faults import Faulted
from haltline.protocol.results import Problem

_MOST = 10  # for each brief


def find_problems(board: Board, environ: Mapping[str, str], *, sends: bool) -> list[Problem]:
    """All of them, with the plan's own. Unless the command `sends`, what only sending needs is a warning."""
    plan = board.plan
    problems = list(plan.problems)
    earlier: set[str] = set()
    units = 0
    for brief in plan.briefs.values():
        earlier.add(brief.id)
        listing = board.listing(brief)
        units += len(listing.units)
        if not is_late(brief):  # those halt their brief when its turn comes
            problems += listing.problems
            if not listing.units:
                problems.append(brief.at("for_each").problem(f'brief "{brief.id}" has no items', warning=True))
        if listing.known:
            problems += islice(_files(board, brief, listing.units, earlier), _MOST)
    if units > limits.UNITS:
        problems.append(plan.at("briefs").problem(f"the plan has more than the limit of {limits.UNITS:,} units"))
    models = {model: brief.at("model") for brief in plan.briefs.values() for model in brief.models}
    problems += model_problems(plan, models, environ, sends=sends)
    problems += _surroundings(plan, environ, sends=sends)
    return sorted(dict.fromkeys(problems), key=lambda p: (p.warning, p.file != plan.path, p.file, p.line or 0))


def require_sound(problems: list[Problem]) -> None:
    if any(not problem.warning for problem in problems):
        raise PlanError(problems)


def model_problems(
    plan: Plan, models: Mapping[str, Place], environ: Mapping[str, str], *, sends: bool
) -> list[Problem]:
    found, asked = [], set()
    for model, place in models.items():
        name, _, rest = model.partition("/")
        if not (provider := plan.providers.get(name)) or not rest:
            continue
        if plan.keys.budget.usd is not None and Prices(plan).tariff(name, rest) is None:
            hint = (
                f'under provider "{name}", add prices: {{{rest}: {{input: ..., output: ...}}}} in dollars per million'
            )
            found.append(place.problem(f"the budget is in dollars, and {model} has no known price", hint))
        if name in asked or plan.temporal:
            continue
        asked.add(name)
        if provider.key_env and (mistake := key_mistake(provider.key_env, environ)):
            at = plan.at("providers", name, "key_env") if name in plan.keys.providers else place
            found.append(at.problem(f'provider "{name}" needs a key, and {mistake[0]}', mistake[1], warning=not sends))
        if provider.local:
            found += _extra(place, "local", "xllamacpp", "the local provider", warning=not sends)
    return found


def _files(board: Board, brief: Brief, units: Iterable[Unit], earlier: set[str]) -> Iterator[Problem]:
    """Every unit's paths must exist. Only the first unit still to do has its files read, which finds most faults."""
    files, checked, is_read = board.files, set(), False
    for unit in units if any(getattr(brief.keys, key) for key in PATH_KEYS) else ():
        if any(paths.objection(path) for path in (*unit.allowed, *unit.context, *unit.browse)):
            return
        is_whole = True
        for key, group in (("context_files", unit.context), ("browse", unit.browse)):
            for number, path in enumerate(group):
                if path not in checked and not (files.root / path).exists() and not files.matching(path):
                    if board.may_be_written(path, earlier):
                        continue
                    beside = islice((files.root / path).parent.glob("*"), 2000)
                    near = nearest(path, (str(file.relative_to(files.root)) for file in beside))
                    yield brief.at(key, number).problem(f'nothing matches "{path}" in {key}', near)
                    is_whole = False
                checked.add(path)
        if is_whole and not is_read and board.state.of(unit.id).state == "pending":
            is_read = True
            key = "allowed_files"
            try:
                size, key = inputs.allowed_files(files, unit.allowed).size, "context_files"
                inputs.check_size(size + inputs.context_files(files, unit.context, lambda _: True).size)
            except Faulted as error:
                yield brief.at(key).problem(str(error))


def _surroundings(plan: Plan, environ: Mapping[str, str], *, sends: bool) -> Iterator[Problem]:
    used = {tool.partition("/")[0] for brief in plan.briefs.values() for tool in brief.keys.tools}
    for name, server in plan.servers.items():
        for variable in (v for v in (*server.env, server.key_env) if v and name in used and v not in environ):
            message = f'MCP server "{name}" is to get {variable}, which is not set'
            yield plan.at("mcp_servers", name).problem(message, f"export {variable}=...", warning=not sends)
    if plan.keys.notify:
        yield from _extra(plan.at("notify")._replace(source=""), "notify", "apprise", "notify", warning=not sends)
    if plan.temporal:
        yield from _extra(plan.at("executor"), "temporal", "temporalio", "the Temporal executor", warning=False)
    if boxed := next((b for b in plan.briefs.values() if b.keys.verify and b.keys.verify.sandbox), None):
        from haltline.planner.verify import sandbox_mistake

        if mistake := sandbox_mistake(plan.root):
            yield boxed.at("verify", "sandbox").problem(
                f"verify asks for a sandbox, and {mistake}", "install bubblewrap"
            )


def _extra(place: Place, extra: str, module: str, purpose: str, *, warning: bool) -> list[Problem]:
    try:
        need_extra(extra, module, purpose)
    except Refused as error:
        message, _, hint = str(error).partition(". ")
        return [place.problem(message, hint, warning=warning)]
    return []
