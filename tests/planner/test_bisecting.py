"""The search for the units that make a check fail, against checks whose guilty units are known."""

import random

import pytest

from haltline.planner.rules.bisecting import MOST_RUNS, could_not_start, search


def units(count):
    return {f"u{number}": frozenset() for number in range(count)}


def follow(bases, fails):
    """The answer is the result, and the sets that were run, as they were asked for."""
    asking, asked = search(bases), []
    try:
        sets = next(asking)
        while True:
            asked.append(sets)
            assert all(bases[unit] <= kept for kept in sets for unit in kept)
            assert sum(map(len, asked)) <= MOST_RUNS
            sets = asking.send([not fails(kept) for kept in sets])
    except StopIteration as end:
        return end.value, asked


@pytest.mark.parametrize("count", [1, 2, 3, 12, 32, 1000])
def test_one_guilty_unit_takes_a_run_for_each_halving_and_two_more(count):
    for guilty in list(units(count))[:: 1 + count // 40]:
        result, asked = follow(units(count), lambda kept, guilty=guilty: guilty in kept)
        assert (list(result.guilty), asked[0]) == ([guilty], [frozenset()])
        assert sum(map(len, asked)) <= (count - 1).bit_length() + 2


def test_any_two_among_32_are_found_whether_they_fail_apart_or_only_together():
    for seed in range(150):
        one, other = random.Random(seed).sample(list(units(32)), 2)
        apart, _ = follow(units(32), {one, other}.intersection)
        assert apart.guilty.keys() == {one, other}
        assert apart.guilty[one].failed & {one, other} == {one} and not apart.guilty[one].partners
        together, _ = follow(units(32), {one, other}.issubset)
        assert {unit: guilt.partners for unit, guilt in together.guilty.items()} == {one: (other,), other: (one,)}


def test_the_guilty_are_found_among_units_that_build_on_each_other():
    was_side_by_side = False
    for seed in range(500):
        chance, bases = random.Random(seed), {}
        for unit in units(chance.randint(3, 24)):
            direct = chance.sample(list(bases), min(len(bases), chance.choice([0, 0, 0, 1, 2])))
            bases[unit] = frozenset(direct).union(*(bases[each] for each in direct))
        bad = set(chance.sample(list(bases), chance.randint(1, 3)))
        result, asked = follow(bases, bad.intersection)
        # A unit cannot be tried without its base, so a guilty one above another has to wait for the next round.
        assert result.guilty.keys() == {unit for unit in bad if not bases[unit] & bad}, seed
        was_side_by_side |= any(len(sets) > 1 for sets in asked)
    assert was_side_by_side


@pytest.mark.parametrize("is_mutual", [False, True])
def test_a_unit_that_fails_only_for_lack_of_another_is_not_guilty(is_mutual):
    for seed in range(200):
        bad, user, used = random.Random(seed).sample(list(units(16)), 3)

        def fails(kept, bad=bad, user=user, used=used):
            return bad in kept or ((user in kept) != (used in kept) and (is_mutual or user in kept))

        assert list(follow(units(16), fails)[0].guilty) == [bad], seed


def test_one_failure_by_chance_makes_nobody_guilty():
    assert follow(units(32), lambda kept: False)[0] == ("flaky", {})
    for seed in range(200):
        chance = random.Random(seed)
        bad, flake, runs = chance.choice(list(units(32))), chance.randint(1, 6), iter(range(MOST_RUNS))
        result, _ = follow(units(32), lambda kept, bad=bad, flake=flake, runs=runs: next(runs) == flake or bad in kept)
        assert list(result.guilty) == [bad], seed


def test_the_search_ends_within_its_bound_whatever_the_check_says():
    assert follow(units(32), lambda kept: True) == (("fails_without", {}), [[frozenset()]])
    assert follow(units(200), bool)[0].finding == "too_many_runs"
    for seed in range(200):
        chance = random.Random(seed)
        result, _ = follow(units(20), lambda kept, chance=chance: kept and chance.random() < 0.6)
        assert (result.finding == "guilty") == bool(result.guilty)


@pytest.mark.parametrize(
    ("code", "output", "expected"),
    [
        (127, "bash: line 1: pytest: command not found", True),
        (1, "/usr/bin/python3: No module named pytest\n", True),
        (2, "error: Failed to spawn: `pytest`\n  Caused by: No such file or directory (os error 2)\n", True),
        (2, "make: pytest: No such file or directory\nmake: *** [Makefile:2: test] Error 127\n", True),
        (1, "E   ModuleNotFoundError: No module named 'shop'\n1 error in 0.1s", False),
        (None, "", False),
    ],
)
def test_a_command_that_cannot_start_is_told_from_one_that_fails(code, output, expected):
    assert could_not_start(code, output) == expected
