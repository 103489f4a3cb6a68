"""A diff is a patch that git applies, and shows little more than what changed."""

import random
import subprocess

import pytest

from haltline.protocol.events import Change
from haltline.runs import alignment
from haltline.runs.diffs import unified


def diff(path, old, new):
    change = Change(path, None if old is None else "old", None if new is None else "new", None)
    return unified([change], {"old": old, "new": new}.get)


def versions(chance):
    kinds = chance.choice([2, 10, 1000])

    def lines(most):
        return [f"{chance.randrange(kinds)}{chance.choice(['', '', chr(13)])}\n" for _ in range(chance.randrange(most))]

    old = lines(120)
    new = list(old)
    for _ in range(chance.randrange(1, 6)):
        at = chance.randint(0, len(new))
        new[at : at + chance.randrange(12)] = chance.choice([lines(12), old[: chance.randrange(30)]])
    return ["".join(each) + chance.choice(["", "", "end"]) for each in (old, new)]


@pytest.mark.parametrize("window", [8, 2000])
def test_git_applies_it(tmp_path, monkeypatch, window):
    monkeypatch.setattr(alignment, "_WINDOW", window)
    chance = random.Random(window)
    cases = [versions(chance) for _ in range(300)] + [(None, "a\n"), ("a\n", None), ("", "a"), ("a", ""), (None, "")]
    files = {f"file {number}": case for number, case in enumerate(cases) if case[0] != case[1]}
    for name, (old, _) in files.items():
        if old is not None:
            (tmp_path / name).write_bytes(old.encode())
    patch = "".join(diff(name, *case) for name, case in files.items())
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=tmp_path, check=True)
    found = {file.name: file.read_bytes().decode() for file in tmp_path.iterdir()}
    assert found == {name: new for name, (_, new) in files.items() if new is not None}


@pytest.mark.parametrize("kinds", [50, 10**9])
def test_a_small_change_to_a_long_file_is_a_small_diff(kinds):
    chance = random.Random(1)
    old = [f"{chance.randrange(kinds)}\n" for _ in range(10_000)]
    new = old[:100] + old[400:7000] + ["added\n"] * 3000 + old[7000:]
    marks = [line[0] for line in diff("file", "".join(old), "".join(new)).splitlines()[3:]]
    assert (marks.count("-"), marks.count("+")) == (300, 3000)
