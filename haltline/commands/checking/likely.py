"""The likely cost of a brief's remaining units is learned from its done units, or else estimated."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean, median
from typing import NamedTuple

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.commands.checking.lines import fit
from haltline.commands.checking.sizes import BYTES_PER_TOKEN, Size, media_tokens
from haltline.commands.checking.totals import Past, Requests
from haltline.planner.attempts import subagent_for
from haltline.planner.engine.sending.prices import Prices
from haltline.planner.inputs.facts import Inputs
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import ModelId
from haltline.protocol.messages import Usage
from haltline.protocol.wording import many
from haltline.runs.attempt import Attempt

_ENVELOPE = 30  # tokens of a reply that has nothing to say but its summary
_LEAST_ITEM = 10  # characters; a shorter item is too small for a reply to be in proportion to it

# What is assumed before any unit is done. All but the turns are in tokens.
_REPLY = 150
_NEW_FILE = 600
_TOOL_CALL, _TOOL_RESULT = 100, 1000


class Likely(NamedTuple):
    usd: float | None
    basis: str


class _Sample(NamedTuple):
    """The tokens of a unit that passed are the mean of its requests, since a price can depend on their length."""

    unit: Unit
    row: int  # of the ledger
    characters: int
    turns: int
    sent: float
    made: float  # with reasoning
    reasoning: float
    read: float  # from the cache
    written: float


class Forecast:
    """Briefs must be asked about in the plan's order, since the replies of one are in the prompts of later ones."""

    def __init__(self, inputs: Inputs, prices: Prices) -> None:
        self._inputs, self._catalog, self._prices = inputs, inputs.catalog, prices
        self._replies: dict[str, float] = {}  # the tokens of a usual reply, by brief
        self._unsettled: dict[str, int] = {}

    def of(self, brief: Brief, past: Past, requests: Requests, worst: float | None) -> Likely:
        self._unsettled[brief.id] = past.unsettled
        if not self._catalog.listing(brief).known:
            return Likely(None, "its items are not known yet")
        if not requests.count:
            return Likely(0.0, "it has nothing to send")
        provider, model = ModelId.parse(requests.model)
        tariff = self._prices.tariff(provider, model)
        later = self._prices.tariff(provider, model, batch=brief.keys.batch)
        if tariff is None or later is None:
            return Likely(None, "the price is not known")
        if past.samples:
            samples = sorted((self._sample(*each) for each in past.samples), key=lambda sample: sample.row)
            if requests.model == brief.keys.model:
                self._replies[brief.id] = fmean(sample.made - sample.reasoning for sample in samples)
            turns, usage_of = fmean(sample.turns for sample in samples), _learned(brief, samples, requests)
            basis = f"from {many(len(samples), 'done unit')}{_caveat(samples, requests)}"
        else:
            turns, usage_of = _assumed_turns(brief), self._assumed(brief, requests.count)
            basis = _assumptions(brief, is_unreported=past.has_passed)
        usd = turns * sum(
            count * price.cost(usage_of(size))
            for share, price in ((requests.live, tariff), (requests.batched, later))
            for size, count in share.sizes.items()
        )
        if worst is not None and usd > worst:
            return Likely(worst, f"{basis}, and held to the worst case")
        return Likely(usd, basis)

    def _sample(self, unit: Unit, attempt: Attempt) -> _Sample:
        characters = attempt.started.size
        if attaching := self._inputs.showing.attaching(unit):  # the ledger's size leaves out PDFs and images
            with suppress(Faulted):
                media = attaching().form(attempt.started.request.model or "", 0).media
                characters += media_tokens(media) * BYTES_PER_TOKEN
        usage, turns = attempt.usage or Usage(), sum(request.billed for request in attempt.requests) or 1
        return _Sample(
            unit,
            attempt.row,
            characters,
            turns,
            sent=(usage.input_tokens or 0) / turns,
            made=(usage.output_tokens or 0) / turns,
            reasoning=(usage.reasoning_tokens or 0) / turns,
            read=(usage.cache_read_tokens or 0) / turns,
            written=(usage.cache_write_tokens or 0) / turns,
        )

    def _assumed(self, brief: Brief, units: int) -> Callable[[Size], Usage]:
        turns, awaited = _assumed_turns(brief), self._awaited(brief, units)
        expected = subagent_for(brief).expected(brief)
        added = (turns - 1) * (_TOOL_CALL + _TOOL_RESULT) // 2 + expected.added_tokens

        def usage_of(size: Size) -> Usage:
            sent = size.text_tokens + size.media_tokens + added + (awaited if size.waits else 0)
            reply = _REPLY
            if brief.keys.allowed_files:  # a large file is edited, and not written out again
                reply += max(_NEW_FILE, size.writable_tokens // 2)
            made = (min(reply, brief.keys.max_tokens) + (turns - 1) * _TOOL_CALL) // turns
            cached = sent * (turns - 1) // turns if expected.is_cached else 0
            return Usage(sent, made, cache_read_tokens=cached)

        return usage_of

    def _awaited(self, brief: Brief, units: int) -> int:
        """Unfinished earlier work will add so many tokens to each prompt."""
        total = 0.0
        for name in brief.needs:
            needed = self._catalog.plan.briefs[name]
            if needed.is_check:
                continue
            left = self._unsettled[name]
            each = self._replies.get(name, _REPLY + (_NEW_FILE if name in brief.keys.reviews else 0))
            total += each * (max(1, left / units) if name in brief.row_needs else left)
        return round(total)


def _learned(brief: Brief, samples: Sequence[_Sample], requests: Requests) -> Callable[[Size], Usage]:
    lengths = [sample.characters for sample in samples]
    sent = fit(lengths, [sample.sent for sample in samples], [1 / BYTES_PER_TOKEN])
    # A reply usually either keeps its length, as a label does, or grows with the item, as a translation does.
    replies = [sample.made for sample in samples]
    item = fmean(lengths) - min(requests.fixed, *lengths)
    slopes = [0.0]
    if item >= _LEAST_ITEM:
        slopes.append(max(0.0, fmean(replies) - _ENVELOPE) / item)
    if any(size.writable_tokens for size, _ in requests.sizes):
        slopes.reverse()
    made = fit(lengths, replies, slopes)
    # A prompt that still lacks earlier results is judged by its item, and by what such items have come to.
    whole = fit([len(sample.unit.packed) for sample in samples], lengths, [1.0, 0.0])
    read, written = _cached(brief, samples)
    shortest = min(_ENVELOPE, *replies)

    def usage_of(size: Size) -> Usage:
        characters = max(size.characters, whole.at(size.item_bytes)) if size.waits else size.characters
        tokens = max(1.0, sent.at(characters))
        scale = tokens / sent.y if brief.has_tools else min(1.0, tokens / max(1.0, read + written))
        reply = min(max(shortest, made.at(characters)), brief.keys.max_tokens)
        return Usage(round(tokens), round(reply), round(read * scale), round(written * scale))

    return usage_of


def _cached(brief: Brief, samples: Sequence[_Sample]) -> tuple[float, float]:
    """A later request reads so many tokens from the cache, and writes so many. The first unit filled it."""
    first, later = samples[0], samples[1:]
    if brief.has_tools:  # each conversation fills a cache of its own
        usual = later or samples
        return fmean(each.read for each in usual), fmean(each.written for each in usual)
    if not later:
        return first.read + first.written, 0.0
    written = median(each.written for each in later)
    return max(0.0, fmean(each.read + each.written for each in later) - written), written


def _caveat(samples: Sequence[_Sample], requests: Requests) -> str:
    mean = sum(size.characters * count for size, count in requests.sizes) / requests.count
    ratio = mean / max(1.0, fmean(sample.characters for sample in samples))
    if ratio > 1.5:
        return ", scaled up to the longer prompts that remain"
    if ratio < 1 / 1.5 and not any(size.waits for size, _ in requests.sizes):
        return ", scaled down to the shorter prompts that remain"
    return ""


def _assumed_turns(brief: Brief) -> int:
    return min(subagent_for(brief).expected(brief).turns, brief.keys.max_turns)


def _assumptions(brief: Brief, *, is_unreported: bool) -> str:
    basis = "an estimate that assumes "
    if brief.has_tools:
        basis += f"{many(_assumed_turns(brief), 'turn')}, "
    basis += "small changes" if brief.keys.allowed_files else "short replies"
    basis += " and no reasoning"
    if is_unreported:
        basis += ", since the done units reported no usage"
    return basis
