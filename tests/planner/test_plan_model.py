"""Whatever edits and commands led to it, exit 0 means what a fresh run of today's plan would have given.

Each seed makes a plan and its steps, in plan_model.py. A failure's captured output has the seed, the plan and the steps
up to the one that failed. HALTLINE_TEST_SEEDS=200 adds the seeds below 200, and `-k seed_8_` then runs one alone.
"""

import json
import os
import subprocess
import warnings
from dataclasses import dataclass

import pytest
import yaml
from batching import lab  # noqa: F401
from plan_model import CONTRARY, HARD, MARKS_OF_FLAWS, REFUSES_RED, SHARED_FILE, Edit, scenario
from plan_provider import Provider, given_by, model_of, word
from project import Project, further
from typer.testing import CliRunner

import haltline
from haltline.cli import app

# A seed takes seconds, so these are chosen to differ. Choose again after a change to what a seed generates.
CHOSEN_SEEDS, FURTHER_SEEDS = {2, 6, 8, 16, 209}, {5, 12, 15, 19, 233}
ASKED_FOR = set(range(int(os.environ.get("HALTLINE_TEST_SEEDS", "0"))))
SEEDS = [*sorted(CHOSEN_SEEDS | ASKED_FOR), *further(*sorted(FURTHER_SEEDS - ASKED_FOR))]
REFUSED, BATCH_IS_OUT = 2, 5


@dataclass
class Outcome:
    code: int
    units: dict
    wide: list
    files: dict
    head: dict | None


class Folder(Project):
    """A folder holds a world's files. In a plan with commits, the person commits each edit at once."""

    def __init__(self, root, provider_lab, world):
        super().__init__(root, provider_lab, "openai")
        self.world = world
        self._save(world.files())
        if world.commits:
            self.git("init", "-q")
            self.git("config", "user.name", "Tester")
            self.git("config", "user.email", "tester@example.com")
            self._commit(["."])

    def become(self, world):
        """Only the files that the edit changed are written, so a file that a unit deleted stays deleted."""
        before, after = self.world.files(), world.files()
        changed = {path: text for path, text in after.items() if before.get(path) != text}
        removed = [path for path in before if path not in after and path.startswith("src/")]
        self.world = world
        self._save(changed)
        for path in removed:
            (self.root / path).unlink()
        if world.commits:
            self._commit(["plan.yaml", *changed, *removed])

    def git(self, *args):
        return subprocess.run(["git", *args], cwd=self.root, capture_output=True, text=True, check=True).stdout

    def command(self, *words):
        return CliRunner().invoke(app, ["-C", str(self.root), *words], catch_exceptions=False)

    def units(self):
        """How a unit got there is left out, because a judge of all rows sends back whichever are there at the time."""
        return {unit.pop("id"): unit | {"via": None} for unit in self.export(stale=True)}

    def export(self, **keys):
        with warnings.catch_warnings(action="ignore"):  # It warns of stale results.
            return haltline.export("plan.yaml", workspace=self.root, **keys)

    def outcome(self, code):
        wide = [{name: row[name] for name in row if not name.endswith(".via")} for row in self.export(wide=True)]
        paths = [str(file.relative_to(self.root)) for file in self.root.rglob("*") if file.is_file()]
        files = {path: self.read(path) for path in paths if not path.startswith((".git/", ".haltline/"))}
        head = None
        if self.world.commits:
            entries = [line.split("\t") for line in self.git("ls-tree", "-r", "HEAD").splitlines()]
            head = {path: entry for entry, path in entries}
        return Outcome(code, self.units(), wide, files, head)

    def assert_no_commit_holds_rejected_work(self):
        """A writer has only the flaws that one of its judges rejects, and nobody here overrules a judge."""
        flawed = self.git("log", "--all", "--patch", "-G", "|".join(MARKS_OF_FLAWS), "--", ":!plan.yaml")
        assert not flawed, f"a commit holds work that a judge rejects:\n{flawed}"

    def _save(self, files):
        for path, text in files.items():
            self.write(path, text)
        self.plan(*self.world.briefs(), **self.world.keys)

    def _commit(self, paths):
        self.git("add", "--", *paths)
        self.git("commit", "-q", "--allow-empty", "-m", "Edit by hand", "--", *paths)


def is_current(unit):
    return unit["state"] == "done" and not unit["stale"]


def row_of(path_or_unit):
    """The result is r1 for out/r1.txt, for write:r1 and for write:src/north/r1.js."""
    return path_or_unit.rpartition(":")[2].rpartition("/")[2].partition(".")[0]


class Comparison:
    """A comparison gives each step to one folder, and holds what comes of it against fresh runs in others."""

    def __init__(self, project, world):
        self.lab = project.lab
        self.provider = Provider(self.lab, world)
        self.folder = Folder(project.root, self.lab, world)
        self.fresh_runs = {}
        self.rows_written = set()
        self.rows_removed = set()
        self.rows_halted = set()
        self.answered = set()  # Each is a model, with a value that it has given in this folder.

    @property
    def world(self):
        return self.folder.world

    def fresh(self):
        if repr(self.world) not in self.fresh_runs:
            folder = Folder(self.folder.root.with_name(f"fresh-{len(self.fresh_runs)}"), self.lab, self.world)
            ran = folder.command(*self.world.whole_run())
            assert ran.exit_code == 0 or not self.world.can_be_finished(), f"a fresh run fails:\n{ran.output}"
            if self.world.commits:
                folder.assert_no_commit_holds_rejected_work()
            self.fresh_runs[repr(self.world)] = folder.outcome(ran.exit_code)
        return self.fresh_runs[repr(self.world)]

    def edit(self, edit):
        print(f"edit: {edit.what}")
        self.rows_removed |= self.world.rows.keys() - edit.world.rows.keys()
        self.folder.become(edit.world)
        self.assert_nothing_old_is_called_current()

    def command(self, words):
        is_whole_run = words[0] == "run" and not {"--only", "--limit"} & set(words)
        promised = self._promise() if words[0] == "run" else None
        halted_before = set(self.rows_halted)
        ran, sent = self._give(words)
        if ran.exit_code == REFUSED and "--only" in words and "Add: --only" in ran.output:
            assert not sent  # The chosen units need others that are not done.
            return ran
        assert ran.exit_code in (0, 3, BATCH_IS_OUT), f"the command fails:\n{ran.output}"
        self.assert_nothing_is_built_on_stale_results(sent)
        if self.world.commits:
            self.folder.assert_no_commit_holds_rejected_work()
        if promised is not None:
            self.assert_promise_is_kept(promised, sent)
        if "--limit" in words:
            self.assert_limit_is_kept(int(words[words.index("--limit") + 1]), sent)
        self.assert_nothing_old_is_called_current()
        # A hard row that has not halted before may be the canary, and then rightly stops the rest.
        if is_whole_run and ran.exit_code == 3 and self.rows_halted <= halted_before:
            self.assert_hard_rows_hold_back_no_others()
        if is_whole_run and ran.exit_code == 0:
            self.assert_all_is_as_fresh(with_head="--commit" in words)
            self.assert_nothing_is_left_to_do(words)
        return ran

    def finish(self):
        ran = self.command(self.world.whole_run())
        assert ran.exit_code == 0, (
            f"one run does not finish it, and a fresh run exits {self.fresh().code}:\n{ran.output}"
        )

    def _promise(self):
        checked = self.folder.command("check", "--json")
        assert checked.exit_code == 0, f"check refuses the plan:\n{checked.output}"
        return json.loads(checked.stdout)["requests"]

    def _give(self, words):
        """The batches of earlier commands end now. Those of a command with --detach stay out until the next."""
        self.lab.release()
        if "--detach" in words:
            self.lab.hold()
        self.lab.log.clear()
        ran = self.folder.command(*words)
        self.lab.is_holding = False
        sent = self.lab.seen()
        units = [f"{seen.tag}:{word('ROW', seen) or ''}" for seen in sent]
        print(f"haltline {' '.join(words)}\n  exits {ran.exit_code}, and sends {' '.join(units) or 'nothing'}")
        self.rows_written |= {word("ROW", seen) for seen in sent if seen.tag == "write"}
        self.answered |= {(model_of(seen), self.provider.value_for(seen)) for seen in sent}
        for seen in sent:
            if word("TEXT", seen) == HARD:
                self.rows_halted.add(word("ROW", seen))
            elif seen.tag == self.world.first.name:
                self.rows_halted.discard(word("ROW", seen))
        return ran, sent

    def assert_promise_is_kept(self, promised, sent):
        assert len(sent) <= promised, f"check promised fewer requests than were sent: {promised}"

    def assert_limit_is_kept(self, limit, sent):
        started = {(seen.tag, word("ROW", seen)) for seen in sent}
        assert len(started) <= limit, "more units were started than the limit allows"

    def assert_nothing_is_left_to_do(self, words):
        again, sent = self._give(words)
        assert (again.exit_code, len(sent)) == (0, 0), "a second run has something to do"

    def assert_nothing_is_built_on_stale_results(self, sent):
        for seen in sent:
            for value in given_by(seen):
                why = self.provider.why_stale(value, self.world)
                assert not why, f"a request is built on a stale result: that of {seen.tag}, though {why}"

    def assert_nothing_old_is_called_current(self):
        """Only values are compared, because a draft is rightly done while it waits for its judges.

        A row's value that is made of today's inputs is the one that a fresh run gives. A value that gathers rows also
        depends on which rows it gathers, and only a fresh run can tell that.
        """
        units = self.folder.units()
        for name, unit in units.items():
            if not is_current(unit):
                continue
            stage = self.world.stages[name.partition(":")[0]]
            if stage.job in ("review", "check"):
                self._assert_approval_holds(stage, name, units)
                continue
            value = unit["result"]["value"]
            why = self.provider.why_stale(value, self.world)
            assert not why, f"a stale result is exported as current: that of {name}, though {why}"
            if second := stage.second_model:
                assert (second, value) in self.answered, f"a result is current with no cross-check: that of {name}"
                assert (second, unit["result"]["kind"]) != (CONTRARY, "red"), f"a disputed result is current: {name}"
            if stage.over != "rows":
                fresh = self.fresh().units.get(name)
                assert fresh, f"a fresh run has no such unit: {name}"
                if fresh["state"] == "done":
                    assert value == fresh["result"]["value"], f"a fresh run gathers other rows: in {name}"

    def _assert_approval_holds(self, judge, name, units):
        key = name.partition(":")[2]
        flaw = "rude" if judge.job == "review" else "broken"
        for other, work in units.items():
            is_judged = other == f"{judge.after}:{key}" if key else other.startswith(f"{judge.after}:")
            if is_judged and work["state"] == "done":
                # An export also calls work stale while it awaits a new verify, which takes nothing from an approval.
                why = self.provider.why_stale(work["result"]["value"], self.world)
                assert not why, f"an approval of stale work is exported as current: {name}, though {why}"
                assert flaw not in work["result"]["draft"], f"flawed work stands approved: {other}, by {name}"

    def assert_hard_rows_hold_back_no_others(self):
        """Only the first stage is looked at, and only where no rule makes its rows wait for a halted one."""
        world, first = self.world, self.world.first
        shares_a_file = first.job == "write" and world.flaw_goes_in == "shared"
        if world.keys["on_halt"] == "stop" or shares_a_file or first.keys.get("verify") == REFUSES_RED:
            return
        if first.second_model == CONTRARY:
            return
        for name, unit in self.folder.units().items():
            if name.startswith(f"{first.name}:") and row_of(name) in world.rows:
                assert is_current(unit) or world.rows[row_of(name)].text == HARD, f"a row was held back: {name}"

    def assert_all_is_as_fresh(self, with_head):
        fresh, here = self.fresh(), self.folder.outcome(0)
        assert fresh.code == 0, "the run exits 0, and a fresh run does not"
        assert list(here.units) == list(fresh.units), "the units differ from a fresh run's"
        assert here.units == fresh.units, "the export differs from a fresh run's"
        assert here.wide == fresh.wide, "the wide export differs from a fresh run's"
        # haltline takes no work back unasked, so the files of a row that is now removed or skipped stay as they were.
        skipped = {
            row_of(name) for name, unit in fresh.units.items() if name.startswith("write:") and unit["state"] != "done"
        }
        left_behind = self.rows_removed | (skipped & self.rows_written)

        def kept(tree):
            return {path: entry for path, entry in tree.items() if row_of(path) not in left_behind}

        assert kept(here.files) == kept(fresh.files), "the files differ from a fresh run's"
        if with_head:
            assert kept(here.head) == kept(fresh.head), "HEAD differs from a fresh run's"


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"seed_{seed}_")
def test_any_plan_after_any_edits_and_commands(project, seed):
    world, steps = scenario(seed)
    briefs = [{key: value for key, value in brief.items() if key != "output_schema"} for brief in world.briefs()]
    print(f"seed {seed}, with the rows {world.rows}")
    print(yaml.safe_dump(world.keys | {"briefs": briefs}, sort_keys=False, default_flow_style=None, width=200))
    both = Comparison(project, world)
    for step in steps:
        if isinstance(step, Edit):
            both.edit(step)
        else:
            both.command(step)
    both.finish()


def test_the_seeds_reach_each_mechanism(project, tmp_path):
    """What counts is what a run of the plan did, and not what the plan asks for."""
    missing = {
        "commit after rework",
        "rework by review",
        "rework by check",
        "group",
        "skip",
        "batch out",
        "commit",
        "rename",
        "shared file",
        "cross-check",
    }
    for seed in CHOSEN_SEEDS:
        world, steps = scenario(seed)
        Provider(project.lab, world)
        folder = Folder(tmp_path / f"seed-{seed}", project.lab, world)
        project.lab.log.clear()
        folder.command(*world.whole_run())
        states = {(name.partition(":")[0], unit["state"]) for name, unit in folder.units().items()}
        detaches = any("--detach" in step for step in steps if not isinstance(step, Edit))
        is_reworked = any(seen.tag == "write" and "MEND-" in seen.text for seen in project.lab.seen())
        reached = {
            "rework by review": any("MEND-rude" in seen.text for seen in project.lab.seen()),
            "rework by check": any("MEND-broken" in seen.text for seen in project.lab.seen()),
            "cross-check": any(model_of(seen) != "lab/m" for seen in project.lab.seen()),
            "group": ("group", "done") in states,
            "skip": any(state == "skipped" for _, state in states),
            "batch out": project.lab.batched() and detaches,
            "commit": world.commits and len(folder.git("log", "--oneline").splitlines()) > 1,
            "commit after rework": world.commits and is_reworked and "has 0 flaws" in folder.git("log", "--patch"),
            "rename": any(folder.root.glob("src/*/*.ts")),
            "shared file": folder.read(SHARED_FILE) != world.files()[SHARED_FILE],
        }
        missing -= {name for name, is_reached in reached.items() if is_reached}
        if not missing:
            break
    assert not missing
