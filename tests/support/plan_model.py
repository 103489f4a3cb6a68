"""This module makes a random plan from a seed, with the edits and commands that a person then gives.

A `World` holds all that the person has written, and nothing that haltline did, so it can be written into a new folder
for a fresh run at any time. This module imports nothing from haltline. plan_provider.py answers the plan's requests.
"""

import json
import random
from copy import deepcopy
from dataclasses import dataclass, field

KINDS = ("red", "green", "blue")  # Each result has one of these, for `only_if` and `verify` to look at.
TEAMS = ("north", "south")
HARD = "hard"  # A row with this text always gets a malformed reply.
ROUNDS = 8  # A draft needs at most two, but an edit of a row may bring a new draft in the middle of a count.
MARKS_OF_FLAWS = ("is rude", "is broken", "has [1-9] flaws")  # A file that a judge rejects matches one of these.
SHARED_FILE = "shared.txt"
SETTINGS = "safe\n"
PASSES = 'test -s "$HALTLINE_RESULT"'
REFUSES_RED = '! grep -q \'"red"\' "$HALTLINE_RESULT"'
CONTRARY = "lab/contrary"  # As a second model, it disputes each red result.
TEXT = {"type": "string"}
FIELDS = ("value", "kind", "draft", "drafts_shown")
SCHEMA = {
    "type": "object",
    "properties": dict.fromkeys(FIELDS, TEXT),
    "required": list(FIELDS),
    "additionalProperties": False,
}


@dataclass
class Row:
    team: str
    text: str


@dataclass
class Stage:
    name: str
    job: str  # ask, write, review or check
    after: str | None = None
    over: str = "rows"  # With groups it has a unit for each team, and with all it has one unit.
    uses: str = ""  # This is the slot by which the task shows the earlier result.
    has_context: bool = False
    wording: int = 0
    keys: dict = field(default_factory=dict)  # These go into the brief as they are.

    @property
    def second_model(self):
        return (self.keys.get("cross_check") or {}).get("model")


@dataclass
class World:
    source: str  # The rows are those of a table, or files that are read, or files that the writer renames.
    rows: dict[str, Row]
    stages: dict[str, Stage]
    keys: dict
    commits: bool
    flaw_goes_in: str  # The writer puts what a reviewer rejects in its own, scratch, settings or shared file.
    context: int = 0

    @property
    def first(self):
        return next(iter(self.stages.values()))

    def judges(self, name):
        return [stage for stage in self.stages.values() if stage.after == name and stage.job in ("review", "check")]

    def source_file(self, row):
        return f"src/{self.rows[row].team}/{row}.js"

    def paths(self, row, folder):
        """The writer may change these files. With read files, its own file matches the glob of the first stage."""
        own = {"table": f"out/{row}.txt", "read": f"{folder}/{row}.out.js", "renamed": f"{folder}/{row}.ts"}
        others = {"scratch": f"scratch/{row}.txt", "settings": f"settings/{row}.txt", "shared": SHARED_FILE}
        paths = {"own": own[self.source], "deleted": f"old/{row}.txt"}
        if self.source == "renamed":
            paths["deleted"] = f"{folder}/{row}.js"
        if self.flaw_goes_in in others:
            paths[self.flaw_goes_in] = others[self.flaw_goes_in]
        return paths

    def files(self):
        """These are all of the person's files but the plan, as they are before any run."""
        files = {"context.txt": f"CONTEXT({self.context})\n", SHARED_FILE: "# Each row has a line.\n"}
        if self.source == "table":
            lines = [json.dumps({"id": name, "team": row.team, "text": row.text}) for name, row in self.rows.items()]
            files["rows.jsonl"] = "\n".join(lines) + "\n"
        for name, row in self.rows.items():
            if self.source != "table":
                files[self.source_file(name)] = f"TEXT({row.text})\n"
            files[f"old/{name}.txt"] = "This is no longer needed.\n"
            files[f"settings/{name}.txt"] = SETTINGS
        return files

    def briefs(self):
        return [self._brief(stage) for stage in self.stages.values()]

    def _brief(self, stage):
        brief = {"id": stage.name, **self._items(stage), **deepcopy(stage.keys)}
        paths = self.paths(self._row_slot(), "{{ item.dir }}")
        if stage.job == "check":
            place = paths["own"] if stage.over == "rows" else {"table": "out"}.get(self.source, "src")
            return brief | {"verify": f"if grep -rqs broken {place}; then echo MEND-broken; exit 1; fi"}
        brief |= {"role": "worker", "task": self._task(stage)}
        context = ["context.txt"] if stage.has_context else []
        if stage is self.first and self.source == "read":
            context.append("{{ item }}")
        if context:
            brief["context_files"] = context
        if stage.job == "review":
            return brief | {"reviews": [stage.after]}
        if stage.job == "write":
            # A judge of all rows also sends back those that have no flaw, and they answer as before.
            brief |= {"allowed_files": list(paths.values()), "allow_no_change": True}
        return brief | {"output_schema": deepcopy(SCHEMA)}

    def _items(self, stage):
        if stage is self.first and self.source == "table":
            return {"for_each": "rows.jsonl", "key": "id"}
        if stage is self.first:
            return {"for_each": {"files": "src/*/*.js"}}
        if stage.over == "all":
            return {} if stage.job == "review" else {"needs": [stage.after]}
        if stage.over == "groups" and self.stages[stage.after].over == "rows":
            return {"for_each": {"after": stage.after, "by": self._group_field()}}
        return {"for_each": {"after": stage.after}}

    def _task(self, stage):
        words = [f"<<{stage.name}>>", f"WORDING({stage.wording})"]
        if stage.over == "rows":
            words.append(f"ROW({self._row_slot()})")
        if stage.over == "groups":
            words.append(f"ROW({{{{ item.{self._group_field()} }}}})")
        if stage is self.first and self.source == "table":
            words.append("TEXT({{ item.text }})")
        if stage.job == "write" and self.source != "table":
            words.append("FOLDER({{ item.dir }})")
        return " ".join([*words, stage.uses]).strip()

    def _row_slot(self):
        return "{{ item.id }}" if self.source == "table" else "{{ item.stem }}"

    def _group_field(self):
        return "team" if self.source == "table" else "dir"

    def whole_run(self):
        return ["run", "--yes", *["--commit"] * self.commits]

    def can_be_finished(self):
        refuses = any(stage.keys.get("verify") == REFUSES_RED for stage in self.stages.values())
        return (
            not refuses
            and not any(stage.second_model == CONTRARY for stage in self.stages.values())
            and all(row.text != HARD for row in self.rows.values())
        )

    def needs_every_row(self):
        """What the writer wrote for a row stays when the row is removed or skipped, as it should.

        The comparison can leave out that row's files, but not its line in a shared file, nor its effect on a check of
        all files. So in these plans no row is removed, and no writer is skipped.
        """
        checks_all = any(stage.job == "check" and stage.over == "all" for stage in self.stages.values())
        return checks_all or self.flaw_goes_in == "shared"


@dataclass
class Edit:
    what: str
    world: World  # This is the world once the edit is made.


def scenario(seed):
    """The result is a world and its steps. A step is an `Edit`, or the words of a command."""
    chance = random.Random(seed)
    start = _random_world(chance)
    person = _Person(start, chance, random.Random(f"cross_check {seed}"))
    person.change_cross_checks()
    steps = [person.command() if chance.random() < 0.4 else start.whole_run()]
    for _ in range(3):
        steps += [person.edit() for _ in range(chance.choice([1, 1, 2]))]
        steps += [person.command() for _ in range(chance.choice([1, 1, 2]))]
    return start, [*steps, *person.clear_the_way()]


def _random_world(chance):
    source = chance.choice(["table", "table", "table", "read", "renamed"])
    writes = source == "renamed" or chance.random() < 0.6
    rows = {f"r{n}": Row(chance.choice(TEAMS), f"text{chance.randrange(1000)}") for n in range(chance.randint(2, 3))}
    world = World(
        source,
        rows,
        stages={},
        keys={"on_halt": chance.choice(["stop", "continue", "continue"]), "concurrency": chance.choice([1, 4])},
        commits=writes and chance.random() < 0.7,
        flaw_goes_in=chance.choice(["own", "scratch", "settings", "shared"]) if writes else "own",
    )
    for stage in _random_stages(chance, writes):
        world.stages[stage.name] = stage
    uses_batches = chance.random() < 0.4
    for stage in world.stages.values():
        if stage.over != "all":
            stage.keys["canary"] = chance.choice([0, 0, 1])
        if stage.job in ("review", "check"):
            stage.keys["rework"] = ROUNDS
        if stage.job != "check":
            stage.has_context = chance.random() < 0.3
            stage.keys["batch"] = uses_batches and chance.random() < 0.7
        if stage.job in ("ask", "write") and stage.after and stage.over != "all":
            stage.uses = chance.choice(["{{ result }}", "{{ result }}", "{{ result.value }}"])
        if stage.job in ("ask", "write") and chance.random() < 0.1:
            stage.keys["verify"] = PASSES
    if source == "table" and chance.random() < 0.25:
        rows["r1"].text = HARD
        world.keys["on_halt"] = "continue"
        world.first.keys["canary"] = 1
    for stage in _may_be_skipped(world):
        if chance.random() < 0.5:
            stage.keys["only_if"] = _random_condition(chance, stage)
    return world


def _random_stages(chance, writes):
    author = "write" if writes else "label"
    names = ["sort"] * (chance.random() < 0.6) + [author] + ["follow"] * (chance.random() < 0.5)
    stages = []
    for before, name in zip([None, *names], names, strict=False):
        stages.append(Stage(name, "write" if name == "write" else "ask", before))
        if name == author and chance.random() < 0.65:
            stages.append(Stage("review", "review", author, chance.choice(["rows", "rows", "all"])))
        if name == "write" and chance.random() < 0.35:
            stages.append(Stage("check", "check", author, chance.choice(["rows", "all"])))
    last = names[-1]
    if chance.random() < 0.5:
        stages.append(Stage("group", "ask", last, "groups"))
        last = "group"
        if chance.random() < 0.3:
            stages.append(Stage("polish", "ask", last, "groups"))
    if chance.random() < 0.25:
        stages.append(Stage("total", "ask", last, "all"))
    return stages


def _may_be_skipped(world):
    names = ["follow"] if world.needs_every_row() else ["label", "write", "follow"]
    return [world.stages[name] for name in names if name in world.stages and world.stages[name].after]


def _random_condition(chance, stage):
    return {"from": stage.after, "path": "/kind", "in": chance.sample(KINDS, chance.choice([1, 2, 2]))}


class _Person:
    """The person makes each edit on a copy of the world. An edit that the world does not allow gives None."""

    def __init__(self, world, chance, other_chance):
        self.world, self.chance, self.other_chance = world, chance, other_chance
        self.rows_made = len(world.rows)

    def command(self):
        chance, world = self.chance, self.world
        words = chance.choice([["run", "--yes"], ["run", "--yes"], ["resume"]])
        flags = [[], [], ["--limit", str(chance.randint(1, 4))], ["--only", self._some_units()]]
        if any(stage.keys.get("batch") for stage in world.stages.values()):
            flags += [["--detach"]] * 3
        # What a command without the flag leaves is committed by the next one that has it.
        commits = world.commits and chance.random() < 0.85
        return [*words, *chance.choice(flags), *["--commit"] * commits]

    def _some_units(self):
        stage, row = self.chance.choice(list(self.world.stages)), self.chance.choice(list(self.world.rows))
        return self.chance.choice([stage, f"*:*{row}*"])

    def edit(self):
        edits = [self.change_text, self.change_text, self.change_team, self.make_hard, self.add_row, self.remove_row]
        edits += [self.reword, self.reword, self.change_context, self.add_verify, self.change_condition]
        self.world = deepcopy(self.world)
        while not (what := self.chance.choice(edits)()):
            pass
        return Edit(", and ".join([what, *self.change_cross_checks()]), self.world)

    def change_cross_checks(self):
        """They come and go along with other edits. Only fields that no rework changes are compared."""
        chance, changes = self.other_chance, []
        for stage in self.world.stages.values():
            if stage.job == "ask" and chance.random() < 0.25:
                model = chance.choice([None, "lab/two", "lab/two", "lab/three", CONTRARY])
                fields = chance.choice([["/value"], ["/value", "/kind"]])
                stage.keys["cross_check"] = model and {"model": model, "fields": fields}
                changes.append(f"{stage.name} gets the cross_check {stage.keys['cross_check']}")
        return changes

    def clear_the_way(self):
        """The last edit takes away what makes a unit halt for good, so that the plan can be finished."""
        if self.world.can_be_finished():
            return []
        self.world = deepcopy(self.world)
        for row in self.world.rows.values():
            if row.text == HARD:
                row.text = "easy"
        for stage in self.world.stages.values():
            if stage.keys.get("verify") == REFUSES_RED:
                stage.keys["verify"] = PASSES
            if stage.second_model == CONTRARY:
                stage.keys["cross_check"]["model"] = "lab/two"
        return [Edit("no row is hard, no verify refuses, and no model disputes", self.world)]

    def change_text(self):
        if self.world.source == "renamed":  # The file may be gone.
            return None
        name = self.chance.choice(list(self.world.rows))
        self.world.rows[name].text = f"text{self.chance.randrange(1000)}"
        return f"{name} says {self.world.rows[name].text}"

    def change_team(self):
        if self.world.source != "table":
            return None
        name = self.chance.choice(list(self.world.rows))
        row = self.world.rows[name]
        row.team = next(team for team in TEAMS if team != row.team)
        return f"{name} joins {row.team}"

    def make_hard(self):
        """The first row stays easy, so that there is always a row that can pass as the canary."""
        later_rows = list(self.world.rows)[1:]
        if self.world.source != "table" or not later_rows:
            return None
        name = self.chance.choice(later_rows)
        self.world.rows[name].text = HARD
        return f"{name} becomes hard"

    def add_row(self):
        name = f"r{self.rows_made}"
        self.rows_made += 1
        self.world.rows[name] = Row(self.chance.choice(TEAMS), f"text{self.chance.randrange(1000)}")
        return f"{name} is added as {self.world.rows[name]}"

    def remove_row(self):
        later_rows = list(self.world.rows)[1:]
        if self.world.source == "renamed" or self.world.needs_every_row() or not later_rows:
            return None
        name = self.chance.choice(later_rows)
        del self.world.rows[name]
        return f"{name} is removed"

    def reword(self):
        stages = [stage for stage in self.world.stages.values() if stage.job != "check"]
        stage = self.chance.choice([self.world.first, self.chance.choice(stages)])
        stage.wording += 1
        return f"{stage.name} is reworded"

    def change_context(self):
        if not any(stage.has_context for stage in self.world.stages.values()):
            return None
        self.world.context += 1
        return "context.txt changes"

    def add_verify(self):
        """No verify refuses work that has a judge, because a reworked reply that fails rightly ends the rework."""
        stage = self.chance.choice([stage for stage in self.world.stages.values() if stage.job in ("ask", "write")])
        may_refuse = stage.job == "ask" and not self.world.judges(stage.name)
        stage.keys["verify"] = REFUSES_RED if may_refuse else f"{PASSES} # {self.chance.randrange(1000)}"
        return f"{stage.name} gets the verify {stage.keys['verify']}"

    def change_condition(self):
        if not (stages := _may_be_skipped(self.world)):
            return None
        stage = self.chance.choice(stages)
        stage.keys["only_if"] = _random_condition(self.chance, stage)
        return f"{stage.name} runs only if {stage.keys['only_if']['in']}"
