"""`check` keeps only these totals of a brief's units, which do not grow with their number."""

from collections import Counter

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.commands.checking.measure import Measure
from haltline.commands.checking.sizes import Size, tally
from haltline.planner.attempts import subagent_for, subagent_that_made
from haltline.planner.engine.sending.prices import Prices, total_cost
from haltline.planner.rules import canary
from haltline.protocol.ids import ModelId
from haltline.runs.attempt import Attempt
from haltline.runs.history import UnitHistory

_MOST_SAMPLES = 400
_FIRST_UNITS = 20  # of each brief, for the files that their tasks name


class Past:
    def __init__(self, brief: Brief, model: str | None) -> None:
        self._brief, self._model = brief, model
        self.to_do = 0
        self.unsettled = 0
        self.canaries = 0  # that have passed. One that a fallback or a decision ended is no proof
        self.has_passed = False
        self.samples: list[tuple[Unit, Attempt]] = []  # spread evenly over those that passed and reported their usage
        self._reported, self._step = 0, 1

    def add(self, unit: Unit, history: UnitHistory, *, is_to_do: bool) -> None:
        self.to_do += is_to_do
        self.unsettled += not history.is_settled
        if not history.attempts:
            return
        if not is_to_do and canary.has_passed(history):
            self.canaries += 1
        if attempt := self._passed(history):
            self.has_passed = True
            if _is_reported(attempt):
                self._sample(unit, attempt)

    def _passed(self, history: UnitHistory) -> Attempt | None:
        """The latest attempt that passed on this model counts. A revision or a re-ask is no guide to a first try."""
        brief = self._brief
        for attempt in reversed(history.attempts):
            started = attempt.started
            is_alike = started.request.model == self._model and subagent_that_made(attempt) is subagent_for(brief)
            has_passed = attempt.passed or (attempt.is_second and attempt.reply)
            if has_passed and attempt.requests and is_alike and not started.note and started.continues is None:
                return attempt
        return None

    def _sample(self, unit: Unit, attempt: Attempt) -> None:
        if self._reported % self._step == 0:
            self.samples.append((unit, attempt))
        self._reported += 1
        if len(self.samples) > _MOST_SAMPLES:
            self.samples, self._step = self.samples[::2], self._step * 2


def _is_reported(attempt: Attempt) -> bool:
    usages = [request.usage for request in attempt.requests if request.billed]
    return all(usage and usage.input_tokens and usage.output_tokens is not None for usage in usages)


class Share:
    """The requests of a share are sent by one tariff."""

    def __init__(self, *, is_batched: bool) -> None:
        self.is_batched = is_batched
        self.count = 0
        self.most_inputs: Counter[int] = Counter()  # since a request's price may depend on its length
        self.sizes: Counter[Size] = Counter()

    def add(self, measure: Measure) -> None:
        self.count += 1
        self.most_inputs[measure.most_input] += 1
        tally(self.sizes, measure.size)


class Requests:
    """The first request of each unit that would be sent is counted. The shares are whole only after `close`."""

    def __init__(self, brief: Brief, model: str | None) -> None:
        self._brief, self.model = brief, model or ""
        self.count = 0
        self.live, self.batched = Share(is_batched=False), Share(is_batched=True)
        self._rest = self.batched if brief.keys.batch else self.live
        self._canaries: list[Measure] = []  # how many of these go live is known only after the last history
        self._most_canaries = brief.keys.canary if brief.keys.batch and brief.for_each is not None else 0
        self.first_units: list[Unit] = []
        self.fixed = 0  # the characters of the first that are the same for every item
        self.largest_bytes = 0
        self.longest_id, self.longest_tokens = "", -1
        self.by_tokens: Counter[int] = Counter()

    def add(self, unit: Unit, measure: Measure) -> None:
        if not self.count:
            self.fixed = measure.size.fixed
        if self.count < _FIRST_UNITS:
            self.first_units.append(unit)
        if self.count < self._most_canaries:
            self._canaries.append(measure)
        else:
            self._rest.add(measure)
        self.count += 1
        self.largest_bytes = max(self.largest_bytes, measure.text_bytes + measure.media_bytes)
        tokens = measure.size.text_tokens
        self.by_tokens[tokens] += 1
        if tokens > self.longest_tokens:
            self.longest_id, self.longest_tokens = unit.id, tokens

    def close(self, canaries_passed: int) -> None:
        for number, measure in enumerate(self._canaries):
            share = self.live if number < self._most_canaries - canaries_passed else self.batched
            share.add(measure)

    @property
    def sizes(self) -> list[tuple[Size, int]]:
        return [*self.live.sizes.items(), *self.batched.sizes.items()]

    def worst_usd(self, prices: Prices) -> float | None:
        return total_cost(self._worst_usd(share, prices) for share in (self.live, self.batched) if share.count)

    def _worst_usd(self, share: Share, prices: Prices) -> float | None:
        tariff = prices.tariff(*ModelId.parse(self.model), batch=share.is_batched)
        if tariff is None:
            return None
        keys = self._brief.keys
        return sum(
            count * tariff.worst(most, keys.max_tokens, keys.params) for most, count in share.most_inputs.items()
        )
