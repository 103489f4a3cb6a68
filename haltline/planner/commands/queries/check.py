"""`check`: what a run would send, and what it would cost. Nothing is sent or written."""

import os
from collections.abc import Sequence

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner.commands.queries.checking import prompts, turns, unsent
from haltline.planner.commands.queries.checking.likely import Forecast
from haltline.planner.commands.queries.checking.sizes import size_of
from haltline.planner.engine import preflight
from haltline.planner.engine.sending.prices import Prices, total_cost
from haltline.planner.inputs import prompt
from haltline.planner.inputs.assignments import Assignments
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.facts import Inputs, UnitInputs
from haltline.protocol import redact
from haltline.protocol.messages import Media, Prompt
from haltline.protocol.results import BriefCheck, Check, Problem
from haltline.protocol.wording import many
from haltline.runs.storage.ledger import for_reading

_PROMPT_CHARS = 20_000


def check(plan: Plan) -> Check:
    with for_reading(plan.root) as ledger:
        inputs = Inputs.for_reading(plan, ledger)
        inputs.catalog.files.freeze()
        problems = preflight.find_problems(inputs.catalog, os.environ, sends=False, every_file=True)
        preflight.require_sound(problems)
        assignments, prices = Assignments(plan), Prices(plan)
        forecast = Forecast(inputs, prices)
        briefs = [_check_brief(each, inputs, assignments, prices, forecast, problems) for each in plan.briefs.values()]
        problems += turns.serial_warnings(inputs.catalog, {brief.id: brief.to_do or 0 for brief in briefs})
        return Check(
            plan.name,
            units=sum(brief.units or 0 for brief in briefs),
            requests=sum(brief.requests for brief in briefs),
            cost_usd=total_cost(brief.cost_usd for brief in briefs),
            briefs=briefs,
            warnings=list(dict.fromkeys(problems)),
            likely_usd=total_cost(brief.likely_usd for brief in briefs),
        )


def _check_brief(
    brief: Brief, inputs: Inputs, assignments: Assignments, prices: Prices, forecast: Forecast, warnings: list[Problem]
) -> BriefCheck:
    """The worst case has one request for each unit and turn, at its longest, with no retry or fallback.

    What a person should know is added to `warnings`.
    """
    catalog, model = inputs.catalog, brief.keys.model
    listing = catalog.listing(brief)
    to_do = [unit for unit in listing.units if not catalog.state.of(unit.id).is_settled or inputs.why_stale(unit)]
    live = _canaries_left(catalog, brief, to_do) if brief.keys.batch else len(to_do)
    costs: list[float | None] = []
    sizes, files, first_prompt, largest = [], [], None, 0
    for unit in to_do if model and listing.known else ():
        shown = inputs.of(unit)
        warnings += unsent.not_sent(catalog, shown)
        warnings += unsent.documents_not_sent(shown)
        if shown.facts.request.model is None:
            continue
        request = assignments.make(shown, shown.facts.request, []).request
        costs.append(prices.worst_case(request, batch=len(costs) >= live).usd)
        parts, media = _parts(request.prompt), request.prompt.media
        text_bytes = sum(len(part.encode()) for part in parts)
        largest = max(largest, text_bytes + sum(len(each.data) for each in media))
        sizes.append(size_of(shown, request.prompt, text_bytes))
        if first_prompt is None:
            files = _files_shown(shown)
            parts += map(_described, media)
            first_prompt = redact.sample("\n\n".join(parts), catalog.contents.secrets, size=_PROMPT_CHARS)[0]
    warnings += prompts.too_long(catalog.plan, brief, sizes)
    warnings += prompts.files_not_shown(catalog, brief, [size.unit for size in sizes])
    warnings += prompts.gathered_into_rows(catalog, brief, len(sizes))
    # What tools return, and items that are not yet known, have no bound until they come.
    is_unbounded = (brief.has_tools and costs) or not listing.known
    worst = None if is_unbounded else total_cost(costs)
    likely = forecast.of(brief, sizes, worst, live)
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
        cost_usd=worst,
        prompt=first_prompt,
        likely_usd=likely.usd,
        likely_basis=likely.basis,
        batched=max(0, len(costs) - live),
    )


def _canaries_left(catalog: Catalog, brief: Brief, to_do: Sequence[Unit]) -> int:
    """How many units go live before the rest may go in a batch. One that a fallback or a decision ended is no proof."""
    if brief.for_each is None:
        return 0
    waiting = {unit.id for unit in to_do}
    settled = (catalog.state.of(unit.id) for unit in catalog.listing(brief).units if unit.id not in waiting)
    passed = sum(1 for each in settled if each.current and each.current.origin == "plan" and each.current.passed)
    return max(0, brief.keys.canary - passed)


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
