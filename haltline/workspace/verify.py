"""A brief's `verify` command is given its variables, and is run on a tree."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from haltline.briefs.expand import Unit
from haltline.subagents.coding.workplace import Launch
from haltline.system import watched
from haltline.workspace.parts import Workspace
from haltline.workspace.sandbox.running import Command, Runner
from haltline.workspace.trees.tree import Tree, as_storage_error

# As in a CI step, any line or part of a pipe that fails is a failure of the whole.
_SHELL = ("bash", "--noprofile", "--norc", "-eo", "pipefail", "-c")


class Run(NamedTuple):
    exit_code: int | None  # None after the time limit
    output: str  # with secrets masked
    withheld: Sequence[str] = ()


async def verify(workspace: Workspace, unit: Unit, result: Any, tree: Tree) -> Run:
    keys = unit.brief.keys.verify
    assert keys
    script, variables = unit.runnable
    given = tree.folder / "given"
    with as_storage_error("make a folder for verify"):
        given.mkdir()
        for name, value in (("result", result), ("item", unit.item)):
            (given / f"{name}.json").write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
            variables[f"HALTLINE_{name.upper()}"] = str(given / f"{name}.json")
    output = watched.Output()
    runner = Runner(workspace, tree, unit.brief.verify_sandbox, output)
    # The words are the plan's own, with no row filled in, since they decide what the command is shown.
    words = ["bash", keys.run, *unit.brief.inputs.values()]
    launch = Launch([*_SHELL, script], variables)
    ended = await runner.run(Command("verify", words, launch, keys.timeout, needs=[given], is_the_users=True))
    if ended.not_started:
        return Run(watched.NOT_STARTED, f"the command could not be started: {ended.not_started.strerror}")
    text = workspace.secrets.mask(output.text())
    return Run(ended.exit_code, text, () if ended.exit_code == 0 else runner.withheld(text))
