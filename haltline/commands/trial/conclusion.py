"""A conclusion says no more than a trial's figures allow."""

import math
from collections.abc import Sequence

from haltline.commands.trial.scores import Item
from haltline.protocol.results import Rate
from haltline.protocol.wording import many
from haltline.runs.stats import sign_test

_LEVEL = 0.05
_NO_ANSWER = ("transport_error", "provider_error", "gateway_error")
_ALONE = "There is nothing to compare: give a second --model or --max-tokens."


def of_one_unit(rows: Sequence[Rate]) -> tuple[bool, str]:
    if len(rows) < 2:
        return False, _ALONE
    best, *others = sorted(rows, key=lambda row: row.halt_rate)
    if close := [row.group for row in others if row.interval[0] <= best.interval[1]]:
        return False, f"The intervals of {best.group} and {' and '.join(close)} overlap too much to conclude."
    return True, f"{best.group} halts least on this unit: its interval overlaps no other."


def of_a_sample(rows: Sequence[Rate], items: Sequence[Item]) -> tuple[bool, list[str]]:
    """A sample is conclusive if the leader beats every other arm, item by item."""
    if not items:
        return False, ["No item was finished by every model, so there is nothing to compare."]
    if len(rows) < 2:
        return False, [_ALONE]
    best, *others = sorted(rows, key=lambda row: -sum(item.score(row.group) for item in items))
    pairs = math.comb(len(rows), 2)  # the leader was picked after the fact, so every pair had its chance
    lines, close = [], []
    for other in others:
        leads = [item.score(best.group) - item.score(other.group) for item in items]
        wins, losses = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
        chance = min(1.0, sign_test(wins, losses) * pairs)
        if chance >= _LEVEL or wins < losses:
            close.append(other)
        if not wins and not losses:
            lines.append(f"{best.group} and {other.group} did alike on every item.")
            continue
        p = "p < 0.001" if chance < 0.001 else f"p = {chance:.3f}"
        lines.append(f"{best.group} did better on {many(wins, 'item')}, and {other.group} on {losses:,} ({p}).")

    has_labels = best.correct is not None
    if close:
        names = " or ".join(row.group for row in close)
        measure = "right answers" if has_labels else "halts"
        lines.append(f"By {measure}, this sample cannot tell {best.group} from {names}. A larger one may.")
        lines += _cheapest([best, *close])
    elif has_labels:
        lines.append(f"{best.group} is right most often, by more than chance explains.")
    else:
        lines.append(f"{best.group} halts least, by more than chance explains.")
    if not has_labels:
        lines.append("A valid reply may still be wrong. To count right answers, add --expect FIELD=COLUMN.")
    return not close, lines


def unanswered(items: Sequence[Item], arms: Sequence[str]) -> list[str]:
    """A wrong key or a bad minute lowers a score as wrong answers do, and calls for another remedy."""
    lines = []
    for arm in arms:
        faults = [each.attempt.first_fault for item in items for each in item.tries[arm]]
        if failed := [fault for fault in faults if fault and fault.kind in _NO_ANSWER]:
            lines.append(
                f"Warning: {many(len(failed), 'halt')} of {arm} came from the provider or the network, "
                f"and not from the model's answers. The first: {failed[0].message}"
            )
    return lines


def _cheapest(rows: Sequence[Rate]) -> list[str]:
    costs = {row.group: row.usd_per_thousand for row in rows if row.usd_per_thousand is not None}
    if len(costs) < len(rows):
        return []
    first, second, *_ = sorted(costs, key=lambda group: costs[group])
    return [f"Of these, {first} costs least."] if costs[first] < costs[second] else []
