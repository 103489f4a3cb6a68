"""A conclusion says no more than a trial's figures allow."""

import math
from collections.abc import Sequence

from haltline.commands.trial.comparison import Pair
from haltline.commands.trial.scores import NO_ANSWER, Item
from haltline.protocol.results import Comparison, Rate
from haltline.protocol.wording import many
from haltline.runs.stats import sign_test

_LEVEL = 0.05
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
        lines.append(
            f"{best.group} did better on {many(wins, 'item')}, and {other.group} on {losses:,} ({_p(chance)})."
        )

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


def of_a_comparison(found: Comparison, pairs: Sequence[Pair]) -> tuple[bool, list[str]]:
    """People check the doubtful rows, and not a fair share of all. So changes that nobody has checked count against."""
    lines = []
    if new_items := sum(each.has_new_item for each in pairs):
        lines.append(f"The item itself has changed in {many(new_items, 'row')}, which may explain a new answer there.")
    unchecked = sum(each.is_right is None and each.is_changed is not False for each in pairs)
    fixed, broken = found.fixed, found.broken
    if not (found.same or found.changed or found.checked):
        return False, [*lines, "No row got a valid reply, so there is nothing to compare."]
    if not (fixed or broken or unchecked):
        how = "gives the same answers" if not found.changed else "is right on the same rows"
        halts = f", though {many(found.halted, 'row')} halted" if found.halted else ""
        return False, [*lines, f"Today's brief {how}, so it is neither better nor worse on these{halts}."]
    if not (fixed or broken):
        lines.append("A row is checked once you correct or confirm it, with haltline resolve or haltline review.")
        return False, [
            *lines,
            f"These numbers cannot say if today's brief is better: {many(unchecked, 'row')} came out differently, "
            "and nobody has said what is right there.",
        ]
    chance, verdict = sign_test(fixed, broken), "better" if fixed > broken else "worse"
    counts = f"fixes {many(fixed, 'checked row')} and breaks {broken:,}"
    if chance >= _LEVEL:
        return False, [*lines, f"Today's brief {counts}, which is too close to call it better or worse ({_p(chance)})."]
    if unchecked >= abs(fixed - broken):
        doubt = (
            f"but the {many(unchecked, 'row')} that nobody has checked and that came out differently may outweigh that"
        )
        return False, [*lines, f"Today's brief {counts} ({_p(chance)}), so it is {verdict} on those, {doubt}."]
    return True, [*lines, f"Today's brief is {verdict}: it {counts}, more than chance explains ({_p(chance)})."]


def unanswered(items: Sequence[Item], arms: Sequence[str]) -> list[str]:
    """A wrong key or a bad minute lowers a score as wrong answers do, and calls for another remedy."""
    lines = []
    for arm in arms:
        faults = [each.attempt.first_fault for item in items for each in item.tries[arm]]
        if failed := [fault for fault in faults if fault and fault.kind in NO_ANSWER]:
            lines.append(
                f"Warning: {many(len(failed), 'halt')} of {arm} came from the provider or the network, "
                f"and not from the model's answers. The first: {failed[0].message}"
            )
    return lines


def _p(chance: float) -> str:
    return "p < 0.001" if chance < 0.001 else f"p = {chance:.3f}"


def _cheapest(rows: Sequence[Rate]) -> list[str]:
    costs = {row.group: row.usd_per_thousand for row in rows if row.usd_per_thousand is not None}
    if len(costs) < len(rows):
        return []
    first, second, *_ = sorted(costs, key=lambda group: costs[group])
    return [f"Of these, {first} costs least."] if costs[first] < costs[second] else []
