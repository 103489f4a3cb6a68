"""The arguments and options that several commands share."""

from typing import Annotated

import typer
from typer import Argument, Option

from haltline import api
from haltline.protocol.errors import HaltlineError, Refused

_COMPLETIONS = 500


def complete_unit(ctx: typer.Context, incomplete: str) -> list[str]:
    try:
        workspace = ctx.find_root().params.get("directory") or "."
        return api.unit_ids(ctx.params.get("plan"), workspace, incomplete, _COMPLETIONS)
    except HaltlineError:
        return []


PlanFile = Annotated[str | None, Argument(metavar="[PLAN]", help="A plan file, or one brief.", show_default=False)]
Plan = Annotated[str | None, Option("--plan", metavar="FILE", help="Default: the plan last run here.")]
Unit = Annotated[str, Argument(metavar="UNIT", autocompletion=complete_unit)]
Units = Annotated[str | None, Argument(metavar="[UNIT]", help="An id, or a glob.", autocompletion=complete_unit)]
Kind = Annotated[str | None, Option("--kind", help="Only units halted with this kind of fault.")]
Cause = Annotated[str | None, Option("--cause", help="Only units halted with this cause.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Note = Annotated[str | None, Option("--note", help="Kept in the ledger.")]
Commit = Annotated[bool, Option("--commit", help="Make a git commit of each done unit's files.")]
Resend = Annotated[bool, Option("--resend", help="Send again what may have been billed already.")]
KeepGoing = Annotated[bool, Option("--keep-going", help="Let units that do not need a halted one go on.")]
Detach = Annotated[bool, Option("--detach", help="Do not wait for batches. Exits 5 while any is still out.")]
Only = Annotated[
    list[str] | None, Option("--only", metavar="GLOB", help="Only these units.", autocompletion=complete_unit)
]
Limit = Annotated[int | None, Option("--limit", min=1, help="Start at most this many units.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Give an input its value.")]
Redo = Annotated[list[str] | None, Option("--redo", metavar="UNIT", help="Do it again.", autocompletion=complete_unit)]


def given_inputs(pairs: list[str] | None) -> dict[str, str]:
    inputs = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise Refused("--set takes NAME=VALUE, as in: --set style=terse")
        inputs[name] = value
    return inputs
