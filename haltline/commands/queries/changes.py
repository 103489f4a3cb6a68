"""A unit's change is laid out for a screen, file by file, with what `verify` and its reviewers made of it.

The first screen has room for only so many rows. Whatever does not fit is a `Gap`, which `more_rows` fills.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from haltline.briefs.expand import Unit
from haltline.commands.queries.proposed import Proposed, proposed_change
from haltline.commands.queries.query import PlanReader
from haltline.planner.inputs.feedback import authors_of
from haltline.planner.rules.strays import Strays, strays_of, why_forbidden
from haltline.protocol import redact
from haltline.protocol.changes import Findings, Gap, Scope, ShownChange, ShownFile, Work
from haltline.protocol.digest import digest_of
from haltline.protocol.errors import Refused
from haltline.protocol.events import Change
from haltline.protocol.ids import UnitId
from haltline.protocol.results import VerifyEvidence
from haltline.runs.attempt import Attempt
from haltline.runs.diff_rows import Comparison, Room, spelled_out
from haltline.runs.history import UnitHistory

_FIRST_ROWS, _ROWS_OF_A_FILE, _MORE_ROWS = 1200, 400, 2000
_FIRST_BYTES = 1_000_000  # are read for the first screen, in which no file larger than half of this is compared
_LEAST_BYTES = 4000  # Opening a small file costs as much as reading so many.
_LARGEST_FILE = 10_000_000
_JUDGED_UNITS = 20
_VERIFY_CHARS = 30_000
_UNOPENED = Gap(0, None, None)


def shown_change(reader: PlanReader, unit_id: str, unit: Unit | None, *, to_share: bool = False) -> ShownChange | None:
    """Files are shown as `diff` shows them. A copy `to_share` is also redacted, as evidence is."""
    history, layout = reader.state.of(unit_id), _Layout(reader, to_share)
    own = layout.work(unit_id, unit)
    judged = _judged_by(reader, unit, history)
    guilty = [each.unit for each in history.blame.guilty] if judged and history.blame else []
    judged.sort(key=lambda name: name not in guilty)
    verifies = list(_verifies(reader, history.attempts[own.attempt - 1] if own and own.files else history.current))
    found = ShownChange(
        unit_id,
        own if own and own.files else None,
        verifies,
        list(_reviews(reader, unit_id, unit)),
        [
            structs.replace(work, is_blamed=name in guilty)
            for name in judged[:_JUDGED_UNITS]
            if (work := layout.work(name, None))
        ],
        len(judged[_JUDGED_UNITS:]),
        any(attempt.started.agent or attempt.calls for attempt in history.attempts),
        is_the_evidence=bool(judged or verifies or (own and own.files)) and _is_about_the_work(history),
    )
    return found if found.own or found.verifies or found.reviews or found.judged or found.has_conversation else None


def more_rows(reader: PlanReader, unit_id: str, file_id: str, start: int, end: int | None) -> ShownFile:
    """The file comes with the rows of one of its gaps, or with as many of them as are quick to show."""
    proposed = proposed_change(reader.state.of(unit_id), reader.contents, reader.inputs)
    for change in proposed.changes if proposed else ():
        if proposed and _id_of(unit_id, change) == file_id:
            file, comparison = _compared(_listed(unit_id, change), *_versions(proposed, change))
            rows = comparison.rows(Room(_MORE_ROWS), start, end, at_least_one=True) if comparison else []
            return structs.replace(file, rows=rows)
    raise Refused(f"the change of {unit_id} is no longer the one on this screen. Load the page again")


@dataclass
class _Layout:
    reader: PlanReader
    to_share: bool
    rows_left: int = _FIRST_ROWS
    bytes_left: int = _FIRST_BYTES

    def work(self, unit_id: str, unit: Unit | None) -> Work | None:
        contents, history = self.reader.contents, self.reader.state.of(unit_id)
        proposed = proposed_change(history, contents, self.reader.inputs)
        if proposed is None:
            return None
        attempt = proposed.attempt
        reply = contents.sealed_reply(attempt.reply) if attempt.reply else None
        strays = Strays()
        if unit and reply and attempt.latest_fault and attempt.latest_fault.kind == "out_of_scope":
            strays = strays_of(unit, history, attempt, reply)
        files = list(self._files(unit_id, proposed, strays, attempt.held_for if history.hold else ()))
        summary = redact.output(reply.summary, contents.secrets) if reply else None
        result = None
        if reply and reply.result is not None and not files:
            result = redact.sample(json.dumps(reply.result, ensure_ascii=False, indent=2), contents.secrets)[0]
        return Work(unit_id, attempt.number + 1, proposed.applied, files, summary, result)

    def _files(self, unit_id: str, proposed: Proposed, strays: Strays, tests: tuple[str, ...]) -> Iterator[ShownFile]:
        """The files that the decision is about come first."""
        attempt, secrets = proposed.attempt, self.reader.contents.secrets
        changes = {change.path: change for change in proposed.changes}
        unusable = dict.fromkeys(strays.unsettled, "The reply leaves it as it is.")
        unusable |= dict.fromkeys(attempt.links, "It is a link or a special file.")
        unusable |= {path: f"It cannot be shown: {redact.line(why, secrets)}." for path, why in proposed.unusable}
        scopes: dict[str, Scope] = dict.fromkeys(attempt.allowed, "allowed")
        scopes |= dict.fromkeys(attempt.dropped, "dropped")
        scopes |= {path: "forbidden" if path in strays.forbidden else "stray" for path in strays.unsettled}
        first = {*strays.unsettled, *tests}
        for path in sorted({*changes, *unusable}, key=lambda path: (path not in first, path)):
            if change := changes.get(path):
                file = self._opened(_listed(unit_id, change), proposed, change)
            else:
                file = structs.replace(_listed(unit_id, Change(path, "", "")), why_not_shown=unusable[path])
            if path in proposed.unreadable:
                file = structs.replace(file, status="changed", facts=["replaces a file that cannot be shown"])
            name = redact.redact(path, secrets) if self.to_share else secrets.seal(path)
            yield structs.replace(
                file,
                name=spelled_out(name, keeps_tabs=False),
                scope=scopes.get(path, "own"),
                why_forbidden=why_forbidden(attempt, path) if path in strays.forbidden else None,
                is_ignored=path in attempt.ignored,
                is_held_test=path in tests,
            )

    def _opened(self, file: ShownFile, proposed: Proposed, change: Change) -> ShownFile:
        if self.bytes_left <= 0:
            return structs.replace(file, rows=[_UNOPENED])
        before, after = _versions(proposed, change)
        size = len(before) + len(after)
        is_too_slow = size > _FIRST_BYTES // 2 and not _why_not_shown(before, after)
        self.bytes_left -= max(_LEAST_BYTES, size // 20 if size > _FIRST_BYTES // 2 else size)
        if is_too_slow:
            return structs.replace(file, rows=[_UNOPENED])
        shown_as = partial(redact.line_for_line, secrets=self.reader.contents.secrets) if self.to_share else None
        file, comparison = _compared(file, before, after, shown_as)
        if comparison is None:
            return file
        room = Room(given := min(self.rows_left, _ROWS_OF_A_FILE))
        rows = comparison.rows(room)
        self.rows_left -= given - room.rows
        return structs.replace(file, rows=rows)


def _id_of(unit_id: str, change: Change) -> str:
    return digest_of(unit_id, ascii(change.path), change.before, change.after)[:16]


def _listed(unit_id: str, change: Change) -> ShownFile:
    """This much is known of a file before it is read."""
    facts = []
    if change.new_mode is not None:
        old = "" if change.mode is None else f" from {change.mode & 0o7777:o}"
        facts.append(f"mode{old} to {change.new_mode & 0o7777:o}")
    elif change.before is None and (change.mode or 0) & 0o100:
        facts.append("executable")
    file = ShownFile(_id_of(unit_id, change), change.path, [], "changed", facts=facts)
    if change.before is None:
        return structs.replace(file, status="new")
    return structs.replace(file, status="deleted") if change.after is None else file


def _versions(proposed: Proposed, change: Change) -> tuple[bytes, bytes]:
    before, after = (proposed.read(name) if name else b"" for name in (change.before, change.after))
    return before, after


def _why_not_shown(before: bytes, after: bytes) -> str | None:
    sizes = " to ".join(f"{len(data):,}" for data in (before, after) if data)
    if before == after:
        return None
    if b"\0" in before or b"\0" in after:
        return f"It is a binary file: {sizes} bytes."
    return f"It is too large to be shown here: {sizes} bytes." if max(len(before), len(after)) > _LARGEST_FILE else None


def _compared(
    file: ShownFile, before: bytes, after: bytes, shown_as: Callable[[str], str] | None = None
) -> tuple[ShownFile, Comparison | None]:
    if why := _why_not_shown(before, after):
        return structs.replace(file, why_not_shown=why), None
    if before == after:
        return structs.replace(file, added=0, removed=0, facts=[*file.facts, *([] if before else ["empty"])]), None
    old, new = (data.decode(errors="surrogateescape") for data in (before, after))
    comparison, facts = Comparison(old, new, shown_as), list(file.facts)
    if comparison.is_crlf:
        facts.append("CRLF")
    if comparison.adds_bidirectional:
        facts.append("has characters that reorder text")
    return structs.replace(file, added=comparison.added, removed=comparison.removed, facts=facts), comparison


def _is_about_the_work(history: UnitHistory) -> bool:
    failure = history.latest.latest_fault if history.attempts else None
    return failure is None or failure.kind in ("out_of_scope", "verify_failed", "rejected")


def _verifies(reader: PlanReader, attempt: Attempt | None) -> Iterator[VerifyEvidence]:
    if attempt is None:
        return
    for run in attempt.verifies[-2 if attempt.held_for and attempt.verifies[-1].exit_code != 0 else -1 :]:
        printed, secrets = reader.contents.sealed_text(run.output).replace("\r\n", "\n"), reader.contents.secrets
        output = redact.output(printed, secrets, _VERIFY_CHARS).rstrip()
        yield VerifyEvidence(redact.redact(run.command, secrets), run.exit_code, output)


def _judged_by(reader: PlanReader, unit: Unit | None, history: UnitHistory) -> list[str]:
    if not (reader.inputs and unit and history.fault):
        return []
    if history.fault.kind != ("verify_failed" if unit.brief.is_check else "rejected"):
        return []
    catalog = reader.inputs.catalog
    return [name for author in authors_of(catalog.plan, unit.brief) for name in catalog.own_units(unit, author.id)]


def _reviews(reader: PlanReader, unit_id: str, unit: Unit | None) -> Iterator[Findings]:
    """A review of the unit's work counts only if it was made since the unit was last done."""
    reviewers = [(unit_id, 0)]
    if reader.inputs and unit and (history := reader.state.of(unit_id)).state == "done":
        for brief in reader.inputs.catalog.plan.briefs.values():
            if unit.brief.id in brief.keys.reviews:
                names = {brief.id, f"{brief.id}:{UnitId.parse(unit_id).key}"}
                reviewers += [(name, history.done_row) for name in sorted(names)]
    clean = partial(redact.output, secrets=reader.contents.secrets)
    for name, since in reviewers:
        attempt = reader.state.of(name).current
        if attempt and attempt.reply and attempt.row > since:
            reply = reader.contents.sealed_reply(attempt.reply)
            if reply.verdict:
                findings = [clean(each) for each in reply.findings or []]
                yield Findings(name, reply.verdict == "approve", clean(reply.summary), findings)
