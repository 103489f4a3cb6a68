"""The review page and the report show a change to files as these. They are never printed as JSON."""

from typing import Literal, NamedTuple

from msgspec import Struct

from haltline.protocol.results import VerifyEvidence

Sign = Literal[" ", "-", "+"]
Scope = Literal["own", "stray", "forbidden", "allowed", "dropped"]


class Piece(NamedTuple):
    text: str
    is_changed: bool = False  # The line that this one replaces, or is replaced by, has other words here.
    is_name: bool = False  # The text names characters that could not be seen.


class Line(Struct, frozen=True):
    sign: Sign
    old: int | None  # its number in each version that has it
    new: int | None
    pieces: list[Piece]
    lacks_newline: bool = False


class Gap(Struct, frozen=True):
    """These rows are left out. The rows of a file are all the lines of its two versions, counted from 0."""

    start: int
    end: int | None  # None if the file was not even compared
    changed: int | None  # how many of them are added or removed


class ShownFile(Struct, frozen=True):
    id: str  # It stands for the path and both versions, so rows that are fetched later are of the same change.
    path: str
    name: list[Piece]
    status: Literal["new", "deleted", "changed"]
    rows: list[Line | Gap] = []
    added: int | None = None  # None if its lines were not compared
    removed: int | None = None
    facts: list[str] = []  # about its mode, its line endings and its invisible characters
    why_not_shown: str | None = None
    scope: Scope = "own"
    why_forbidden: str | None = None
    is_ignored: bool = False  # by git
    is_held_test: bool = False  # The unit fails without its change to this test.

    @property
    def has_more(self) -> bool:
        return any(isinstance(row, Gap) and row.changed != 0 for row in self.rows)


class Work(Struct, frozen=True):
    unit: str
    attempt: int
    applied: bool
    files: list[ShownFile]
    summary: str | None = None
    result: str | None = None  # as JSON, of judged work that changed no file
    is_blamed: bool = False  # It was found to make a check fail.


class Findings(Struct, frozen=True):
    reviewer: str
    approved: bool
    summary: str
    findings: list[str]


class ShownChange(Struct, frozen=True):
    unit: str
    own: Work | None
    verifies: list[VerifyEvidence]  # the last run or, of work that is held for its tests, the runs with and without
    reviews: list[Findings]  # the unit's own as a reviewer, or those of its work
    judged: list[Work]  # by a reviewer or a check that has halted
    more_judged: int  # units that are not among those
    has_conversation: bool
    is_the_evidence: bool  # The unit has no fault but one that these parts show.
