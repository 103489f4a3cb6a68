"""Rework adds the most to a run if every round is used, and changes all that follows from it."""

from collections import Counter
from collections.abc import Mapping
from math import prod

from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs.feedback import authors_of


def most_redone(plan: Plan, units: Mapping[str, int], to_do: Mapping[str, int]) -> Counter[str]:
    """Rework can have a unit of each brief sent so often. `units` and `to_do` count by brief."""
    judges = [brief for brief in plan.briefs.values() if brief.keys.rework]
    # A pass sends a unit at most once. Each judge needs one for every round of its canaries, and of its other rows.
    passes = prod(1 + judge.keys.rework * (1 + judge.keys.canary) for judge in judges) - 1
    caused: dict[str, Counter[str]] = {judge.id: Counter() for judge in judges}  # by judge
    while True:  # One judge's rounds can give another something new to look at.
        earlier = dict(caused)
        for judge in judges:
            looks = to_do[judge.id] + sum(redone[judge.id] for name, redone in caused.items() if name != judge.id)
            loops = min(looks, units[judge.id] if judge.follows else 1)
            caused[judge.id] = _redone_by(plan, judge, loops * judge.keys.rework, units)
        if caused == earlier:
            total = sum(caused.values(), Counter[str]())
            return Counter({name: min(count, passes * units[name]) for name, count in total.items()})


def _redone_by(plan: Plan, judge: Brief, rounds: int, units: Mapping[str, int]) -> Counter[str]:
    """A round reaches one row of the stages that share the judge's rows, and every unit of any other brief."""
    reached: dict[str, bool] = {}  # whether it is only one row
    authors = {author.id for author in authors_of(plan, judge)}
    for brief in plan.briefs.values():
        ways = [reached[name] and name in brief.row_needs and not brief.by for name in brief.needs if name in reached]
        if brief.id in authors:
            ways.append(brief.id in judge.row_needs and not judge.by)
        if ways:
            reached[brief.id] = all(ways)
    return Counter({name: rounds if is_one_row else rounds * units[name] for name, is_one_row in reached.items()})
