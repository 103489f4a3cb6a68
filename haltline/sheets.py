"""A sheet takes the tickets, or a sample, to someone with no terminal, and brings their verdicts back.

These two functions of the API stand above the others, since they need the views that write files.
"""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from haltline import api
from haltline.protocol.results import Proposal, Settlement, SheetRead, SheetWritten
from haltline.protocol.routes import deciding_by
from haltline.protocol.suggested import takes_branch
from haltline.protocol.wording import many

if TYPE_CHECKING:
    from haltline.protocol.sheets import Reading

_CHANGES_SHOWN = 40


@takes_branch
def write_sheet(
    file: api.Location,
    *,
    sample: int | None = None,
    brief: str | None = None,
    plan: api.Source = None,
    workspace: api.Location = ".",
    branch: str | None = None,
) -> SheetWritten:
    """The open tickets go into a workbook or a CSV file. With `sample`, so many done rows are drawn in their place."""
    from haltline.views import sheets

    path = Path(file)
    sheets.is_workbook(path)
    with api.writing_to(path, plan, workspace), api.sheet_for(path, sample, brief, plan, workspace) as sheet:
        sheets.write(sheet, path)
    named = ["--plan", os.fspath(plan)] if isinstance(plan, str | os.PathLike) else []
    reading = shlex.join(["haltline", "review", "--from", str(path), *named])
    return SheetWritten(str(path), sheet.count, sheet.notes, [reading])


@takes_branch
def read_sheet(
    file: api.Location,
    *,
    plan: api.Source = None,
    workspace: api.Location = ".",
    branch: str | None = None,
    commit: bool = False,
    confirm: api.Confirm = True,
    on_event: api.Listener = None,
) -> SheetRead:
    """What a person has decided in a sheet is carried out. A row that cannot be is left, and named in `problems`."""
    reading = api.verdicts_in(Path(file), plan, workspace)
    by_unit = {each.verdict.unit: each for each in reading.touched}

    def confirm_in_full(proposal: Proposal) -> bool:
        assert callable(confirm)
        return confirm(structs.replace(proposal, notes=[*_in_words(reading, proposal.units), *proposal.notes]))

    settled = Settlement([], [])
    if by_unit:
        with deciding_by("file"):
            settled = api.settle(
                [each.verdict for each in reading.touched],
                plan=plan,
                workspace=workspace,
                commit=commit,
                confirm=confirm_in_full if callable(confirm) else confirm,
                on_event=on_event,
            )
    refused = [by_unit[each.unit].problem(each.message) for each in settled.refused]
    done: dict[str, list[str]] = {"done": [], "accept": [], "skip": []}
    for unit in settled.carried_out:
        done[by_unit[unit.id].verdict.choice].append(unit.id)
    return SheetRead(
        str(file),
        corrected=done["done"],
        accepted=done["accept"],
        skipped=done["skip"],
        already=reading.already,
        untouched=reading.untouched,
        problems=sorted([*reading.problems, *refused], key=lambda problem: (problem.file, problem.line or 0)),
        stopped=settled.stopped,
        uncommitted=settled.uncommitted,
        notes=[*reading.notes, *settled.notes],
        next=settled.next,
    )


def _in_words(reading: Reading, units: list[str]) -> list[str]:
    """An acceptance changes nothing, so only the other verdicts are spelled out."""
    chosen = set(units)
    changing = [each for each in reading.touched if each.verdict.unit in chosen and each.verdict.choice != "accept"]
    lines = [f"row {each.line}, {each.verdict.unit}: {each.said}" for each in changing[:_CHANGES_SHOWN]]
    if rest := changing[_CHANGES_SHOWN:]:
        lines.append(f"and {len(rest):,} more")
    if reading.problems:
        lines.append(f"{many(len(reading.problems), 'row')} cannot be used, and will be named.")
    return lines
