"""What a brief's remaining units are likely to cost: learned from its done units, or else estimated."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import fmean, median
from typing import NamedTuple

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.planner.commands.queries.checking.lines import fit
from haltline.planner.commands.queries.checking.sizes import BYTES_PER_TOKEN, Size, media_tokens
from haltline.planner.engine.sending.prices import Prices
from haltline.planner.inputs.facts import Inputs
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import ModelId
from haltline.protocol.messages import Usage
from haltline.protocol.wording import many
from haltline.runs.attempt import Attempt

_MOST_SAMPLES = 400
_ENVELOPE = 30  # tokens of a reply that has nothing to say but its summary
_LEAST_ITEM = 10  # characters; a shorter item is too small for a reply to be in proportion to it

# What is assumed before any unit is done. All but the turns are in tokens.
_REPLY = 150
_NEW_FILE = 600
_TOOL_TURNS, _AGENT_TURNS = 4, 12
_TOOL_CALL, _TOOL_RESULT = 100, 1000
_TOOLS_PROMPT, _AGENT_PROMPT = 1000, 15_000


class Likely(NamedTuple):
    usd: float | None
    basis: str


class _Sample(NamedTuple):
    """A unit that passed. Its tokens are the mean of its requests, since a price can depend on a request's length."""

    unit: Unit
    at: float
    characters: int
    turns: int
    sent: float
    made: float  # with reasoning
    reasoning: float
    read: float  # from the cache
    written: float


class Forecast:
    """Ask about briefs in the plan's order: the replies of one are part of the prompts of those that need it."""

    def __init__(self, inputs: Inputs, prices: Prices) -> None:
        self._inputs, self._catalog, self._prices = inputs, inputs.catalog, prices
        self._replies: dict[str, float] = {}  # the tokens of a usual reply, by brief

    def of(self, brief: Brief, sizes: Sequence[Size], worst: float | None, live: int) -> Likely:
        """The first `live` units are sent at the full price, and the rest in batches."""
        if not self._catalog.listing(brief).known:
            return Likely(None, "its items are not known yet")
        if not sizes:
            return Likely(0.0, "it has nothing to send")
        provider, model = ModelId.parse(brief.keys.model or "")
        tariff = self._prices.tariff(provider, model)
        later = self._prices.tariff(provider, model, batch=brief.keys.batch)
        if tariff is None or later is None:
            return Likely(None, "the price is not known")
        passed = list(self._passed(brief))
        reported = [(unit, attempt) for unit, attempt in passed if _is_reported(attempt)]
        if reported:
            step = len(reported) // _MOST_SAMPLES + 1
            samples = sorted((self._sample(*each) for each in reported[::step]), key=lambda sample: sample.at)
            self._replies[brief.id] = fmean(sample.made - sample.reasoning for sample in samples)
            turns, usages = fmean(sample.turns for sample in samples), _learned(brief, samples, sizes)
            basis = f"from {many(len(samples), 'done unit')}{_caveat(samples, sizes)}"
        else:
            turns, usages = _assumed_turns(brief), self._assumed(brief, sizes)
            basis = _assumptions(brief, is_unreported=bool(passed))
        usd = turns * (sum(map(tariff.cost, islice(usages, live))) + sum(map(later.cost, usages)))
        if worst is not None and usd > worst:
            return Likely(worst, f"{basis}, and held to the worst case")
        return Likely(usd, basis)

    def _passed(self, brief: Brief) -> Iterator[tuple[Unit, Attempt]]:
        """Each unit's latest attempt that passed on this model. A revision or a re-ask is no guide to a first try."""
        for unit in self._catalog.listing(brief).units:
            for attempt in reversed(self._catalog.state.of(unit.id).attempts):
                started = attempt.started
                is_alike = started.request.model == brief.keys.model and bool(started.agent) == bool(brief.agent)
                if attempt.passed and attempt.requests and is_alike and not started.note and started.continues is None:
                    yield unit, attempt
                    break

    def _sample(self, unit: Unit, attempt: Attempt) -> _Sample:
        characters = attempt.started.size
        if attaching := self._inputs.attaching(unit):  # the ledger's size leaves out PDFs and images
            with suppress(Faulted):
                media = attaching().form(unit.brief.keys.model or "", 0).media
                characters += media_tokens(media) * BYTES_PER_TOKEN
        usage, turns = attempt.usage or Usage(), sum(request.billed for request in attempt.requests) or 1
        return _Sample(
            unit,
            attempt.at,
            characters,
            turns,
            sent=(usage.input_tokens or 0) / turns,
            made=(usage.output_tokens or 0) / turns,
            reasoning=(usage.reasoning_tokens or 0) / turns,
            read=(usage.cache_read_tokens or 0) / turns,
            written=(usage.cache_write_tokens or 0) / turns,
        )

    def _assumed(self, brief: Brief, sizes: Sequence[Size]) -> Iterator[Usage]:
        """The mean request of each unit."""
        turns, awaited = _assumed_turns(brief), self._awaited(brief, len(sizes))
        added = (turns - 1) * (_TOOL_CALL + _TOOL_RESULT) // 2
        if brief.has_tools:
            added += _AGENT_PROMPT if brief.agent else _TOOLS_PROMPT
        for size in sizes:
            sent = size.text_tokens + size.media_tokens + added + (awaited if size.waits else 0)
            reply = _REPLY
            if size.unit.allowed:  # a large file is edited, and not written out again
                reply += max(_NEW_FILE, size.writable_tokens // 2)
            made = (min(reply, brief.keys.max_tokens) + (turns - 1) * _TOOL_CALL) // turns
            cached = sent * (turns - 1) // turns if brief.agent else 0
            yield Usage(sent, made, cache_read_tokens=cached)

    def _awaited(self, brief: Brief, units: int) -> int:
        """The tokens that unfinished earlier work will add to each prompt."""
        total = 0.0
        for name in brief.needs:
            needed = self._catalog.plan.briefs[name]
            if needed.is_check:
                continue
            left = sum(not self._catalog.state.of(unit.id).is_settled for unit in self._catalog.listing(needed).units)
            each = self._replies.get(name, _REPLY + (_NEW_FILE if name in brief.keys.reviews else 0))
            total += each * (max(1, left / units) if name in brief.row_needs else left)
        return round(total)


def _is_reported(attempt: Attempt) -> bool:
    usages = [request.usage for request in attempt.requests if request.billed]
    return all(usage and usage.input_tokens and usage.output_tokens is not None for usage in usages)


def _learned(brief: Brief, samples: Sequence[_Sample], sizes: Sequence[Size]) -> Iterator[Usage]:
    """The mean request of each unit, by its size."""
    lengths = [sample.characters for sample in samples]
    sent = fit(lengths, [sample.sent for sample in samples], [1 / BYTES_PER_TOKEN])
    # A reply usually either keeps its length, as a label does, or grows with the item, as a translation does.
    replies = [sample.made for sample in samples]
    item = fmean(lengths) - min(sizes[0].fixed, *lengths)
    slopes = [0.0]
    if item >= _LEAST_ITEM:
        slopes.append(max(0.0, fmean(replies) - _ENVELOPE) / item)
    if any(size.writable_tokens for size in sizes):
        slopes.reverse()
    made = fit(lengths, replies, slopes)
    # A prompt that still lacks earlier results is judged by its item, and by what such items have come to.
    whole = fit([len(sample.unit.packed) for sample in samples], lengths, [1.0, 0.0])
    read, written = _cached(brief, samples)
    shortest = min(_ENVELOPE, *replies)
    for size in sizes:
        characters = max(size.characters, whole.at(len(size.unit.packed))) if size.waits else size.characters
        tokens = max(1.0, sent.at(characters))
        scale = tokens / sent.y if brief.has_tools else min(1.0, tokens / max(1.0, read + written))
        reply = min(max(shortest, made.at(characters)), brief.keys.max_tokens)
        yield Usage(round(tokens), round(reply), round(read * scale), round(written * scale))


def _cached(brief: Brief, samples: Sequence[_Sample]) -> tuple[float, float]:
    """The tokens that a later request reads from the cache, and writes to it. The first unit filled it for the rest."""
    first, later = samples[0], samples[1:]
    if brief.has_tools:  # each conversation fills a cache of its own
        usual = later or samples
        return fmean(each.read for each in usual), fmean(each.written for each in usual)
    if not later:
        return first.read + first.written, 0.0
    written = median(each.written for each in later)
    return max(0.0, fmean(each.read + each.written for each in later) - written), written


def _caveat(samples: Sequence[_Sample], sizes: Sequence[Size]) -> str:
    ratio = fmean(size.characters for size in sizes) / max(1.0, fmean(sample.characters for sample in samples))
    if ratio > 1.5:
        return ", scaled up to the longer prompts that remain"
    if ratio < 1 / 1.5 and not any(size.waits for size in sizes):
        return ", scaled down to the shorter prompts that remain"
    return ""


def _assumed_turns(brief: Brief) -> int:
    if not brief.has_tools:
        return 1
    return min(_AGENT_TURNS if brief.agent else _TOOL_TURNS, brief.keys.max_turns)


def _assumptions(brief: Brief, *, is_unreported: bool) -> str:
    basis = "an estimate that assumes "
    if brief.has_tools:
        basis += f"{many(_assumed_turns(brief), 'turn')}, "
    basis += "small changes" if brief.keys.allowed_files else "short replies"
    basis += " and no reasoning"
    if is_unreported:
        basis += ", since the done units reported no usage"
    return basis
