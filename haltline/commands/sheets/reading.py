"""A sheet that has come back gives a verdict for each row that a person touched, or says what is wrong with the row.

Nothing is carried out here. What a row showed is read from the ledger, by the attempt that its stamp names.
"""

import json
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.briefs.source import Place, Unreadable
from haltline.commands.queries import audits
from haltline.commands.queries.query import PlanReader
from haltline.commands.sheets.cells import CellReader, Found, Unclear
from haltline.commands.sheets.fields import Field, Layout
from haltline.commands.sheets.saved import SavedRow, read_saved
from haltline.commands.sheets.stamp import Stamp, read_stamp, stamped_as
from haltline.commands.sheets.writing import is_about_files, item_cells
from haltline.protocol import sheets
from haltline.protocol.errors import Refused, nearest
from haltline.protocol.reply.judge import Reply
from haltline.protocol.results import Verdict
from haltline.protocol.sheets import DECISION, NOTE, RESULT, SECOND, UNIT, VERSION, Reading, Touched, heading, is_under
from haltline.protocol.wording import many, some
from haltline.runs import corrections
from haltline.runs.attempt import Attempt

_DECISIONS = ("accept", "skip", SECOND)
_SHOWN_CHARS = 60


class _Known(NamedTuple):
    """The row is known to be this unit's."""

    row: SavedRow
    unit: Unit
    stamp: Stamp


def read(reader: PlanReader, file: Path) -> Reading:
    try:
        return _SheetReader(reader, file).read()
    except Unreadable as error:
        raise Refused(reader.contents.secrets.mask(error.problem.one_line)) from None


def require_no_unread_work(reader: PlanReader, file: Path) -> None:
    if not (file.is_file() and file.stat().st_size):
        return
    audits.chosen_briefs(reader, None)  # If the plan is at fault, that is what to say.
    try:
        found = read(reader, file)
    except Refused:
        why = "the file that is there is no sheet of this plan's"
    else:
        if found.touched or found.problems:
            why = f"it has work that has not been carried out. See that with: haltline review --from {file}"
        elif found.has_remarks:
            why = "somebody has added notes or columns to it"
        else:
            return
    raise Refused(f"{file} was not written, because {why}\nName another file with --output, or remove this one.")


class _SheetReader:
    def __init__(self, reader: PlanReader, file: Path) -> None:
        self._reader, self._file = reader, file
        self._layouts = {brief.id: Layout(brief.schema) for brief in audits.chosen_briefs(reader, None)}
        assert reader.inputs
        self._plan = stamped_as(reader.inputs.catalog.plan)
        self._saved = read_saved(file)
        self._cells = CellReader(self._saved)
        self._found = Reading()
        self._respelled: list[str] = []
        self._own_columns = {UNIT, sheets.WHY, sheets.SUMMARY, sheets.QUOTED_AT, DECISION, NOTE, VERSION}

    def read(self) -> Reading:
        found, rows = self._found, list(self._known_rows())
        if found.problems and not rows:
            ask, example = "Is it another plan's, or another branch's?", found.problems[0].one_line
            raise Refused(f"{self._file} has no row of the plan {self._plan}. {ask} {example}")
        for known in rows:
            self._learn(known)
        by_unit: dict[str, list[Touched]] = {}
        for known in rows:
            try:
                if touched := self._touched(known):
                    by_unit.setdefault(known.unit.id, []).append(touched)
            except Refused as error:
                self._name(known.row.place, f"{known.unit.id} {error}")
        for unit_id, alike in by_unit.items():
            first = alike[0].verdict
            if all((each.verdict.choice, each.verdict.result) == (first.choice, first.result) for each in alike):
                found.touched.append(alike[0])
                continue
            for each in alike:
                found.problems.append(each.problem(f"{unit_id} is in {len(alike)} rows that disagree; keep one"))
        self._add_notes(rows)
        return found

    def _known_rows(self) -> Iterator[_Known]:
        assert self._reader.inputs
        for row in self._saved.rows:
            unit_id, version = row.text(UNIT), row.text(VERSION)
            stamp = read_stamp(version, self._plan, unit_id)
            unit = self._reader.inputs.catalog.find(unit_id)
            if not (version or unit or ":" in unit_id or row.text(DECISION)):
                self._found.has_remarks = True  # a note or a total under the table
            elif row.mistake:
                self._name(row.place, f"this row cannot be read, because {row.mistake}")
            elif not stamp or stamp.attempt > len(self._reader.state.of(unit_id).attempts):
                what = "is not the one that was written for it" if version else "is empty"
                hint = "rows cannot be added, and must be sorted whole"
                self._name(row.place, f'the version of the row for "{unit_id[:200]}" {what}; {hint}')
            elif unit is None:
                self._name(row.place, f"{unit_id} is no longer in the plan")
            else:
                yield _Known(row, unit, stamp)

    def _learn(self, known: _Known) -> None:
        result, items = self._shown_result(known), item_cells(self._reader, known.unit)
        self._own_columns.update(map(heading, items))
        for column, each in self._fields(known, result).items():
            if column in known.row.cells:
                self._cells.learn(known.row.cells[column], each.value_in(result))
        for column, value in items.items():
            if isinstance(value, str) and (cell := known.row.cells.get(heading(column))):
                self._cells.learn_encoding(cell, value)

    def _touched(self, known: _Known) -> Touched | None:
        """A refusal is worded to follow the unit's id."""
        row, unit, stamp = known
        decision, changes = self._decision(row), self._changes(known)
        if not (decision or changes):
            self._found.untouched += 1
            self._found.has_remarks |= bool(row.text(NOTE))
            return None
        if decision != "skip" and is_about_files(self._reader, unit):
            raise Refused("is about a change to files, which a sheet does not show. Decide it with: haltline review")
        if changes and decision in ("skip", SECOND):
            raise Refused(f'has both a changed value and the decision "{decision}"; take one of them back')
        if decision == "skip" and stamp.is_audit:
            raise Refused("is done, so it cannot be skipped. Accept it, correct it, or leave it untouched")

        keys: dict[str, Any] = {"seen": stamp.version, "note": row.text(NOTE) or None, "audit": stamp.is_audit}
        if changes:
            shown = self._shown_result(known)
            said = "; ".join(_change_in_words(each, shown, value) for each, value in changes.items())
            verdict = Verdict(unit.id, "done", result=_with(self._verbatim(self._shown(known)), changes), **keys)
        elif decision == SECOND:
            said, verdict = "take the second answer", Verdict(unit.id, "done", result=self._second(known), **keys)
        else:
            said, verdict = decision, Verdict(unit.id, "accept" if decision == "accept" else "skip", **keys)
        version = self._reader.version(unit.id, unit)
        if stamp.version == version or self._was_cut_short(known, verdict):
            verdict = structs.replace(verdict, seen=version)
            return Touched(row.place.file, row.place.line, verdict, self._reader.contents.secrets.mask(said))
        if not self._is_carried_out(known, verdict):
            state = self._reader.state.of(unit.id).state
            raise Refused(f"has moved on since the sheet was written, and is {state}. This was left: {said}")
        self._found.already += 1
        return None

    def _decision(self, row: SavedRow) -> str:
        decision = row.text(DECISION).casefold()
        if decision and decision not in _DECISIONS:
            hint = nearest(decision, _DECISIONS) or "write accept or skip, or leave it empty"
            raise Refused(f"has the decision {_in_words(row.text(DECISION))}, which is none; {hint}")
        return decision

    def _changes(self, known: _Known) -> dict[Field, Any]:
        result = self._shown_result(known)
        fields, changes = self._fields(known, result), {}
        for column, cell in known.row.cells.items():
            if column not in fields:
                if cell.text and is_under(column, RESULT):
                    raise Refused(f"has a value under {column}, which is no field of its result")
                continue
            written = fields[column].value_in(result)
            try:
                value = self._cells.read(cell, written, fields[column])
            except Unclear as error:
                raise Refused(f"has {_in_words(cell.text)} under {column}, which {error}") from None
            if value is not Found.UNTOUCHED and value is not Found.RESPELLED:
                changes[fields[column]] = value
            elif value is Found.RESPELLED and isinstance(written, str):
                self._respelled.append(f"{_in_words(cell.text)} for {_in_words(written)} in row {known.row.place.line}")
        if changes and result is None:  # A cell that was left empty is null, where the result must have the field.
            for each in (fields[column] for column in known.row.cells if column in fields):
                if each.is_required and "null" in each.kinds:
                    changes.setdefault(each, None)
        return changes

    def _was_cut_short(self, known: _Known, verdict: Verdict) -> bool:
        """A kill has left this very verdict on record, and not carried out."""
        decision = self._reader.state.of(known.unit.id).decision
        if decision is None or decision.choice != verdict.choice:
            return False
        if decision.reply is None:
            return decision.attempt == known.stamp.attempt - 1
        recorded = self._reader.contents.verbatim_value(decision.reply, Reply).result
        return not any(corrections.field_changes(verdict.result, recorded))

    def _is_carried_out(self, known: _Known, verdict: Verdict) -> bool:
        history = self._reader.state.of(known.unit.id)
        if verdict.choice == "skip":
            return history.state == "skipped"
        wanted = verdict.result if verdict.choice == "done" else self._verbatim(self._shown(known))
        standing = history.persons_result
        return standing is not None and not any(corrections.field_changes(wanted, self._verbatim(standing)))

    def _fields(self, known: _Known, result: Any) -> dict[str, Field]:
        if known.unit.brief.schema is None or is_about_files(self._reader, known.unit):
            return {}
        fields = {heading(each.column()): each for each in self._layouts[known.unit.brief.id].fields(result)}
        if lacking := {column.casefold(): each for column, each in fields.items() if column not in known.row.cells}:
            # Its column may have changed its case.
            others = (column for column in known.row.cells if column not in fields)
            fields |= {
                column: lacking.pop(column.casefold()) for column in list(others) if column.casefold() in lacking
            }
        return fields

    def _shown(self, known: _Known) -> Attempt | None:
        return self._reader.state.of(known.unit.id).attempts[known.stamp.attempt - 1] if known.stamp.attempt else None

    def _shown_result(self, known: _Known) -> Any:
        shown = self._shown(known)
        return self._reader.contents.sealed_reply(shown.reply).result if shown and shown.reply else None

    def _verbatim(self, attempt: Attempt | None) -> Any:
        return self._reader.contents.verbatim_value(attempt.reply, Reply).result if attempt and attempt.reply else None

    def _second(self, known: _Known) -> Any:
        later = self._reader.state.of(known.unit.id).attempts[known.stamp.attempt :]
        seconds = [each for each in later if each.is_second and each.reply]
        if not (known.stamp.attempt and seconds):
            raise Refused("has no second answer to take")
        return self._verbatim(seconds[-1])

    def _add_notes(self, rows: list[_Known]) -> None:
        found = self._found
        filled = (name for known in rows for name, cell in known.row.cells.items() if cell.text)
        others = (name for name in filled if not (is_under(name, RESULT) or is_under(name, SECOND)))
        if added := [name for name in dict.fromkeys(others) if name not in self._own_columns]:
            found.has_remarks = True
            found.notes.append(f"These columns were not read: {some(added, 5)}.")
        if rows and DECISION not in rows[0].row.cells:
            found.notes.append(f'There is no column "{DECISION}", so only changed values count.')
        if self._respelled:
            found.notes.append(f"Taken as another spelling, and not as a correction: {some(self._respelled)}.")
        if found.untouched and any(known.stamp.is_audit for known in rows):
            left = many(found.untouched, "row")
            found.notes.append(f"The audit has {left} untouched. A row that is right needs the decision accept.")
        found.notes = [self._reader.contents.secrets.mask(note) for note in found.notes]

    def _name(self, place: Place, message: str) -> None:
        self._found.problems.append(place.problem(self._reader.contents.secrets.mask(message)))


def _with(result: Any, changes: dict[Field, Any]) -> Any:
    holder = {RESULT: deepcopy(result)}
    for each, value in changes.items():
        *above, name = RESULT, *each.steps
        parent = holder
        for step in above:
            if not isinstance(parent.get(step), dict):
                parent[step] = {}
            parent = parent[step]
        if value is Found.REMOVED:
            parent.pop(name, None)
        else:
            parent[name] = value
    return holder.get(RESULT)


def _change_in_words(each: Field, shown: Any, value: Any) -> str:
    old, new = each.value_in(shown), None if value is Found.REMOVED else value
    name, parts = each.name, corrections.field_changes(old, new)
    return "; ".join(f"{name}{part.pointer} {_in_words(part.old)} -> {_in_words(part.new)}" for part in parts) or name


def _in_words(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARS else f"{text[: _SHOWN_CHARS - 3]}..."
