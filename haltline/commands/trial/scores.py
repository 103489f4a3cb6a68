"""The tries of a sample give each arm its row, and show which items are worth a look."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.commands.trial.labels import Expectation, labels_of
from haltline.protocol.equality import same
from haltline.protocol.results import Disagreement, Rate
from haltline.protocol.secrets import map_texts
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents
from haltline.runs.evidence import spend
from haltline.runs.stats import rate, wilson

NO_ANSWER = ("transport_error", "provider_error", "gateway_error")  # these faults say nothing of a model


@dataclass(frozen=True)
class Try:
    attempt: Attempt
    answer: Any
    is_right: bool  # where nothing is expected, any valid reply is


@dataclass(frozen=True)
class Item:
    """Every arm has finished this item."""

    unit: str
    expected: Any
    tries: dict[str, list[Try]]  # by arm

    def score(self, arm: str) -> int:
        return sum(each.is_right for each in self.tries[arm])


def mark(unit: Unit, made: dict[str, list[Attempt]], expected: Sequence[Expectation], contents: Contents) -> Item:
    # Replies are read with their credentials sealed, so labels are too.
    labels = {each: map_texts(label, contents.secrets.seal) for each, label in labels_of(unit, expected).items()}

    def shown(values: dict[Expectation, Any]) -> Any:
        if len(expected) == 1:
            return values[expected[0]]
        return {each.field: value for each, value in values.items()}

    def marked(attempt: Attempt) -> Try:
        if attempt.first_fault:
            return Try(attempt, f"(halted: {attempt.first_fault.kind})", is_right=False)
        assert attempt.reply
        result = contents.sealed_reply(attempt.reply).result
        if not expected:
            return Try(attempt, result, is_right=True)
        answers = {each: each.answer(result) for each in labels}
        return Try(attempt, shown(answers), all(same(answers[each], label) for each, label in labels.items()))

    tries = {arm: [marked(attempt) for attempt in attempts] for arm, attempts in made.items()}
    return Item(unit.id, shown(labels) if expected else None, tries)


def row(arm: str, items: Sequence[Item], *, has_labels: bool) -> Rate:
    """Repeats of one item are not independent, so an interval is as wide as the number of items makes it."""
    attempts = [each.attempt for item in items for each in item.tries[arm]]
    found = rate(arm, attempts)
    interval = wilson(found.halt_rate * len(items), len(items))
    found = structs.replace(found, interval=interval, usd_per_thousand=_usd_per_thousand(attempts))
    if not has_labels:
        return found
    correct = sum(item.score(arm) for item in items)
    accuracy = correct / len(attempts)
    interval = wilson(accuracy * len(items), len(items))
    return structs.replace(found, correct=correct, accuracy=accuracy, accuracy_interval=interval)


def disagreements(items: Sequence[Item]) -> list[Disagreement]:
    differing, wrong_alike = [], []
    for item in items:
        worst = {arm: min(tries, key=lambda each: each.is_right) for arm, tries in item.tries.items()}
        first, *others = worst.values()
        if item.expected is not None and all(each.is_right for each in worst.values()):
            continue
        found = Disagreement(item.unit, item.expected, {arm: each.answer for arm, each in worst.items()})
        if not all(same(first.answer, each.answer) for each in others):
            differing.append(found)
        elif item.expected is not None:
            wrong_alike.append(found)
    return differing + wrong_alike


def _usd_per_thousand(attempts: Sequence[Attempt]) -> float | None:
    """A try that reported no usage is left out, or a model that often fails to answer would look cheap."""
    reported = [attempt for attempt in attempts if attempt.usage]
    cost = spend(reported).cost_usd
    return None if cost is None else round(1000 * cost / len(reported), 6)
