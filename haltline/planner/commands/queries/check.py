"""`check`: what a run would send, and the most that it could cost. Nothing is sent or written."""

import os
from collections.abc import Iterator

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner.engine import preflight
from haltline.planner.engine.sending.prices import Prices, total_cost
from haltline.planner.inputs import prompt
from haltline.planner.inputs.assignments import Assignments
from haltline.planner.inputs.attached.gathering import whole_files
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.facts import Inputs, UnitInputs
from haltline.planner.rules.claims import Claimer, Claims
from haltline.protocol import redact
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Media, Prompt
from haltline.protocol.results import BriefCheck, Check, Problem
from haltline.protocol.wording import many
from haltline.runs.ledger import for_reading

_PROMPT_CHARS = 20_000


def check(plan: Plan) -> Check:
    with for_reading(plan.root) as ledger:
        inputs = Inputs.for_reading(plan, ledger)
        inputs.catalog.files.freeze()
        problems = preflight.find_problems(inputs.catalog, os.environ, sends=False, every_file=True)
        preflight.require_sound(problems)
        assignments, prices = Assignments(plan), Prices(plan)
        briefs = [_check_brief(brief, inputs, assignments, prices, problems) for brief in plan.briefs.values()]
        return Check(
            plan.name,
            units=sum(brief.units or 0 for brief in briefs),
            requests=sum(brief.requests for brief in briefs),
            cost_usd=total_cost(brief.cost_usd for brief in briefs),
            briefs=briefs,
            warnings=list(dict.fromkeys(problems)) + _serial_warnings(inputs.catalog),
        )


def _check_brief(
    brief: Brief, inputs: Inputs, assignments: Assignments, prices: Prices, warnings: list[Problem]
) -> BriefCheck:
    """The worst case has one request for each unit and turn, at its longest, with no retry or fallback.

    What cannot be sent is added to `warnings`.
    """
    catalog, model = inputs.catalog, brief.keys.model
    listing = catalog.listing(brief)
    to_do = [unit for unit in listing.units if not catalog.state.of(unit.id).is_settled or inputs.why_stale(unit)]
    costs, files, first_prompt, largest = [], [], None, 0
    for unit in to_do if model and listing.known else ():
        shown = inputs.of(unit)
        warnings += _not_sent(catalog, shown)
        warnings += _documents_not_sent(shown)
        if shown.facts.request.model is None:
            continue
        request = assignments.make(shown, shown.facts.request, []).request
        costs.append(prices.worst_case(request).usd)
        parts, media = _parts(request.prompt), request.prompt.media
        largest = max(largest, sum(len(part.encode()) for part in parts) + sum(len(each.data) for each in media))
        if first_prompt is None:
            files = _files_shown(shown)
            parts += map(_described, media)
            first_prompt = redact.sample("\n\n".join(parts), catalog.contents.secrets, size=_PROMPT_CHARS)[0]
    # What tools return, and items that are not yet known, have no bound until they come.
    is_unbounded = (brief.has_tools and costs) or not listing.known
    output = why_not_native = None
    if model:
        why_not_native = prompt.why_not_native(brief, catalog.plan.provider_of(model)[0])
        output = "prompt" if why_not_native else "native"
    return BriefCheck(
        brief.id,
        model,
        list(brief.needs),
        units=len(listing.units) if listing.known else None,
        to_do=len(to_do) if listing.known else None,
        output=output,
        output_reason=why_not_native,
        files=files,
        prompt_bytes=largest,
        requests=len(costs) * (brief.keys.max_turns if brief.has_tools else 1),
        cost_usd=None if is_unbounded else total_cost(costs),
        prompt=first_prompt,
    )


def _not_sent(catalog: Catalog, shown: UnitInputs) -> list[Problem]:
    unit, brief, fault = shown.unit, shown.unit.brief, shown.facts.fault
    found = [brief.at("allowed_files").problem(why, warning=True) for why in shown.own.left_out]
    found += [brief.at("context_files").problem(why, warning=True) for why in shown.context.left_out]
    if fault is None or fault.cause == "missing":  # preflight has named what is missing
        return found
    causes = preflight.unsendable_files(catalog.files, brief, unit.allowed, whole_files(unit), warning=True)
    if shown.attached and brief.keys.model:
        place = brief.at(_key_of_documents(brief))
        causes += [place.problem(why, warning=True) for why in shown.attached.obstacles()]
    for cause in causes or [brief.place.problem(fault.message, warning=True)]:
        found.append(structs.replace(cause, message=f"{unit.id} would halt: {cause.message}"))
    return found


def _documents_not_sent(shown: UnitInputs) -> Iterator[Problem]:
    """What is left out of the documents of a unit that can be sent, and the fallbacks that cannot take them."""
    if not shown.attached or shown.facts.fault:
        return
    brief = shown.unit.brief
    for model in brief.models:
        try:
            for why in shown.form(model).left_out:
                yield brief.at(_key_of_documents(brief)).problem(why, warning=True)
        except Faulted as error:
            yield brief.at("fallback").problem(f"{shown.unit.id} would not fall back on {model}: {error}", warning=True)


def _key_of_documents(brief: Brief) -> str:
    return "for_each" if brief.split else "context_files"


def _files_shown(shown: UnitInputs) -> list[str]:
    files = [*shown.own.texts, *shown.context.texts, *shown.context.documents]
    if shown.attached and shown.attached.piece:
        files.append(shown.attached.piece.file.path)
    return list(dict.fromkeys(files))


def _described(media: Media) -> str:
    size = many(media.pages, "page") if media.is_pdf else f"{media.width:,} by {media.height:,} pixels"
    return f"[attached: {media.name}, {size}, {len(media.data):,} bytes]"


def _parts(words: Prompt) -> list[str]:
    examples = [text for pair in words.examples for text in pair]
    return [part for part in (words.system, *examples, words.shared, words.own) if part]


def _serial_warnings(catalog: Catalog) -> list[Problem]:
    """Where shared files make units take turns that `needs` does not."""
    ancestors: dict[str, set[str]] = {}
    for brief in catalog.plan.briefs.values():
        ancestors[brief.id] = set(brief.needs).union(*(ancestors[name] for name in brief.needs))
    claimer, earlier, units = Claimer(catalog.plan), Claims(), list(catalog.units())
    found: dict[tuple[str, str], Problem] = {}
    for rank, unit in enumerate(units):
        claims = claimer.claims(unit)
        if clash := earlier.clash(claims, before=rank):
            other = units[clash.rank].brief
            if other.id not in ancestors[unit.brief.id]:
                found.setdefault((unit.brief.id, other.id), _takes_turns(unit, other, clash.path))
        earlier.add(rank, claims)
    return list(found.values())


def _takes_turns(unit: Unit, other: Brief, path: str) -> Problem:
    brief = unit.brief
    place = brief.at("allowed_files" if unit.allowed else "context_files")
    if other is not brief:
        return place.problem(f'"{brief.id}" waits for "{other.id}", because they share {path}', warning=True)
    message = f'the items of "{brief.id}" share {path}, so they run one by one, each shown all earlier output'
    return place.problem(message, 'give each its own file, as in "out/{{ item }}.txt"', warning=True)
