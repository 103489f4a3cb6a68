"""A decision is posted here. The answer says that it is made, asks for a confirmation, or refuses it."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from haltline import api
from haltline.choosing import Chosen, carry_out, others_of
from haltline.page.choices import FOR_ALL, RESUME, button
from haltline.page.form import correction
from haltline.page.line_notes import note_for_revise, noted_units
from haltline.page.site import SITE, Site
from haltline.page.work import Job
from haltline.protocol.cases import Case
from haltline.protocol.choices import ACCEPT, CORRECT, FILE_BY_FILE, SUGGESTED, Choice, offered
from haltline.protocol.errors import HaltlineError, Refused
from haltline.protocol.redact import visible
from haltline.protocol.results import Proposal, Status
from haltline.protocol.suggested import advised
from haltline.protocol.wording import many, some
from haltline.views import plans

routes = web.RouteTableDef()

Answer = dict[str, Any]

_PATIENCE = 10  # seconds, after which even a quick decision goes on in the background


class Agreed(msgspec.Struct, frozen=True):
    """A dialog has shown these units, as they then stood, and this price."""

    seen: dict[str, str]
    requests: int
    cost_usd: float | None

    def covers(self, proposal: Proposal) -> bool:
        if proposal.cost_usd is None or self.cost_usd is None:
            return proposal.requests <= self.requests and self.cost_usd is None
        return proposal.requests <= self.requests and proposal.cost_usd <= self.cost_usd


class Posted(msgspec.Struct, frozen=True):
    choice: str
    unit: str = ""
    seen: str = ""
    values: dict[str, str] = {}
    confirmed: bool = False
    agreed: Agreed | None = None


class _MovedOn(Refused):
    pass


@routes.post("/decide")
async def decide(request: web.Request) -> web.Response:
    site = request.config_dict[SITE]
    try:
        posted = msgspec.json.decode(await request.read(), type=Posted)
    except (msgspec.DecodeError, UnicodeError) as error:
        return web.json_response({"refused": f"this is no decision: {error}"}, status=400)
    agreed = posted.agreed if posted.confirmed else None
    try:
        answer = await (_resume(site, agreed) if posted.choice == RESUME else _decide(site, posted, agreed))
    except HaltlineError as error:
        problems = error.problems if isinstance(error, Refused) else []
        answer = {"refused": visible(str(advised(error))), "problems": problems, "moved": isinstance(error, _MovedOn)}
    return web.json_response(answer)


async def _decide(site: Site, posted: Posted, agreed: Agreed | None) -> Answer:
    case = await asyncio.to_thread(api.case, posted.unit, site.plan)
    if case.detail.version != posted.seen:
        raise _MovedOn(f"{posted.unit} has moved on since you saw it. Look at it again")
    plain = _choice(case, posted.choice.removeprefix(FOR_ALL))
    choice, is_for_all = _as_filled_in(plain, posted.values), posted.choice.startswith(FOR_ALL)
    if is_for_all and not choice.suits_a_group:
        raise Refused("this can be decided only for a unit that you have seen")
    seen = {posted.unit: posted.seen}
    if choice.target or is_for_all or choice.name == SUGGESTED:
        seen = agreed.seen if agreed else await asyncio.to_thread(_units_of, choice, seen, site, site.under_way)
    if choice.target and not agreed and (noted := noted_units(posted.values)):
        # Notes on lines say which of a brief's units are meant. No note is left unsent, so the dialog may name more.
        unnoted = seen if seen.keys().isdisjoint(noted) else {}
        seen = unnoted | await asyncio.to_thread(api.versions, noted, site.plan)
    note = _note(choice, posted.values, seen)
    chosen = Chosen(choice, seen, note, _correction(choice, posted.values), is_audit=bool(posted.values.get("audit")))

    terms = button(case, plain).terms
    is_priced = (
        bool(terms) and posted.values.get(f"terms:{posted.choice}") == terms and choice == plain and len(seen) == 1
    )

    def agrees(proposal: Proposal) -> bool:
        return is_priced or (agreed is not None and agreed.covers(proposal))

    if choice.name == SUGGESTED and not choice.sends and len(seen) == 1 and not agreed:
        return _question(Proposal(choice.advice, list(seen), 0, 0.0), seen)
    _require_free(site, seen)
    about = next(iter(seen)) if len(seen) == 1 else many(len(seen), "unit")
    start = partial(carry_out, chosen, plan=site.plan, commit=site.commit)
    job = Job(f"{_doing(choice)} {about}", seen, note, start, agrees)
    return await _answer(site, job, seen, may_ask=not is_priced and not agreed and (choice.sends or len(seen) > 1))


def _choice(case: Case, name: str) -> Choice:
    confirming = [ACCEPT] if case.detail.state == "done" and case.result else []
    for choice in (CORRECT, *offered(case.detail, case.suggestions), *confirming):
        if choice.name == name:
            return choice
    raise _MovedOn(f"that is not offered for {case.detail.id} as things stand. Look at it again")


def _as_filled_in(choice: Choice, values: dict[str, str]) -> Choice:
    if choice.does == "experiment" and (change := values.get("change", "").strip()):
        return choice.changing(change)
    if choice.name != FILE_BY_FILE:
        against = {**dict.fromkeys(choice.allow, "drop"), **dict.fromkeys(choice.drop, "allow")}
        if marked := [path for path, mark in against.items() if values.get(f"stray:{path}") == mark]:
            raise Refused(f"you have marked {some(marked)} the other way. To go by the marks, choose file by file")
        return choice
    if unmarked := [path for path in choice.allow if values.get(f"stray:{path}") not in ("allow", "drop")]:
        raise Refused(f"choose allow or drop for {some(unmarked)}")
    return choice.allowing([path for path in choice.allow if values[f"stray:{path}"] == "allow"])


def _note(choice: Choice, values: dict[str, str], seen: dict[str, str]) -> str:
    """Notes on lines are kept with any decision."""
    if choice.target:
        return note_for_revise(values, is_for_several=len(seen) > 1)
    if len(seen) > 1 and noted_units(values):
        raise Refused("a note on a line is about one unit, so it cannot go with a decision on several")
    return note_for_revise(values)


def _correction(choice: Choice, values: dict[str, str]) -> dict[str, Any]:
    """A changed value is never lost by pressing the key that takes the reply as it is."""
    if choice.does not in ("done", "accept", "second"):
        return {}
    changed = correction(values)
    if choice.does == "done" and not changed:
        raise Refused("no value has been changed")
    if choice.does != "done" and changed:
        raise Refused("you have changed a value. Save the correction with Enter, or undo the change first")
    return changed


def _units_of(choice: Choice, shown: dict[str, str], site: Site, under_way: set[str]) -> dict[str, str]:
    if choice.target:
        return api.versions([choice.target], site.plan)
    (unit,) = shown
    group = next((each.units for each in api.queue(site.plan).groups if unit in each.units), [])
    return shown | api.versions([each for each in others_of(choice, unit, group) if each not in under_way], site.plan)


def _doing(choice: Choice) -> str:
    verbs = {"done": "Correct", "second": "Take the second answer for", "experiment": "Experiment on"}
    verbs |= {"resume": "Go again with", "resend": "Go again with"}
    return verbs.get(choice.does, choice.does.capitalize())


def _require_free(site: Site, seen: dict[str, str]) -> None:
    """Nothing may be awaited between this and the start of the job, or two requests could both pass."""
    if site.work.is_ending:
        raise Refused("the server is stopping")
    if busy := sorted(site.under_way.intersection(seen)):
        raise _MovedOn(f"a decision on {some(busy)} is already under way")


async def _answer(site: Site, job: Job, seen: dict[str, str], *, may_ask: bool = False) -> Answer:
    site.work.add(job)
    job.is_listed = not may_ask  # Its outcome is shown even if the browser leaves meanwhile.
    with suppress(TimeoutError):
        async with asyncio.timeout(None if may_ask else _PATIENCE):
            await job.can_answer.wait()
    if not job.has_ended.is_set():
        job.is_listed = True
        return {"said": visible(f"{job.title}: under way")}
    job.is_listed = not job.error and (job.has_gone_wrong or bool(job.notes))
    if job.question:
        return _question(job.question, seen)
    if isinstance(job.error, HaltlineError):
        raise job.error
    return {"refused" if job.error else "said": visible(f"{job.title}: {job.said}")}


def _question(proposal: Proposal, seen: dict[str, str]) -> Answer:
    count = f" ({len(proposal.units):,})" if len(proposal.units) > 1 else ""
    units = [some(proposal.units, 8) + count] if proposal.units else []
    lines = [visible(line) for line in (*units, plans.price(proposal), *advised(proposal).notes)]
    agreed = msgspec.to_builtins(Agreed(seen, proposal.requests, proposal.cost_usd))
    return {"confirm": {"title": visible(proposal.action), "lines": lines}, "agreed": agreed}


async def _resume(site: Site, agreed: Agreed | None) -> Answer:
    """The count of requests on record stands for the plan's version, so a second tab does not resume it again."""
    status = await asyncio.to_thread(api.status, site.plan, summary=True)
    seen = {status.plan: str(status.usage.requests)}
    if agreed and agreed.seen != seen:
        raise Refused("the plan has moved on since you saw it. Look at it again")
    proposal = await asyncio.to_thread(_cost_of_the_rest, site)
    if site.work.unfinished or status.state == "running":
        raise Refused("work is already under way")
    if not (agreed and agreed.covers(proposal)):
        return _question(proposal, seen)
    _require_free(site, {})

    async def resume(**options: Any) -> Status:
        return (await api.aadvance(site.plan, redo_stale=False, commit=site.commit, **options)).status

    # A large rework is a question of its own, which the outcome's notes leave to the terminal.
    job = Job("Go on with the plan", (), "", lambda confirm, on_event: resume(on_event=on_event), lambda _: False)
    return await _answer(site, job, seen)


def _cost_of_the_rest(site: Site) -> Proposal:
    found = api.check(site.plan, ".")
    notes = [f"{brief.id}: {brief.limits}" for brief in found.briefs if brief.limits]
    if unknown := [brief.id for brief in found.briefs if brief.units is None]:
        notes.append(f"The items of {some(unknown)} are not known yet, so they come on top.")
    return Proposal("Go on with the plan", [], found.requests, found.cost_usd, notes)
