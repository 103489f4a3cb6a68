"""Commands return these results. `--json` prints them as they are, so their fields are promises."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

from haltline.protocol.events import Approval, Origin, Quote, Via
from haltline.protocol.faults import Fault
from haltline.protocol.messages import Usage
from haltline.protocol.reply.confidence import Sign
from haltline.protocol.routes import Route

if TYPE_CHECKING:
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")

UnitState = Literal["pending", "running", "held", "done", "halted", "skipped"]
ComparedAs = Literal["broken", "fixed", "halted", "changed"]  # in the order in which such rows are listed
Priority = Literal["high", "medium", "low"]
Action = Literal[
    "inspect", "review", "diff", "run", "redo", "resume", "resend", "revise", "experiment", "accept", "continue",
    "skip", "log", "allow", "drop", "second", "correct",
]  # fmt: skip


class Problem(Struct, frozen=True):
    message: str
    file: str
    line: int | None = None
    column: int | None = None
    hint: str = ""
    source: str = ""
    warning: bool = False

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    @property
    def one_line(self) -> str:
        said = f"{self.place}: {self.message}"
        return f"{said}; {self.hint}" if self.hint else said


class FieldProblem(NamedTuple):
    pointer: str  # into the result. It is empty for the whole of it
    message: str


class Spend(Struct, frozen=True):
    """The totals are of what was reported. `unreported` counts requests that may be billed and reported nothing."""

    requests: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    unreported: int = 0
    cache_write_1h_tokens: int | None = None


class Unit(Struct, frozen=True, gc=False):
    id: str
    state: UnitState
    stale: bool = False
    via: Via | None = None
    used_fallback: bool = False
    result: Any = None
    fault: Fault | None = None
    summary: str | None = None
    reason: str | None = None  # why it is held, skipped or stale
    failed_calls: int = 0
    gaps: tuple[str, ...] = ()  # failed calls that the result was made without

    def result_as(self, result_type: type[M]) -> M:
        """The result becomes an instance of a Pydantic class. A missing or unfit result raises ValueError."""
        if self.state != "done":
            raise ValueError(f"{self.id} is {self.state}, so it has no result")
        return result_type.model_validate_json(json.dumps(self.result))


class Status(Struct, frozen=True):
    plan: str
    state: Literal["done", "halted", "incomplete", "running"]
    usage: Spend
    units: list[Unit]
    stopped: Literal["interrupted", "budget", "streak", "rate_limit"] | None = None
    notes: list[str] = []
    next: list[str] = []
    uncommitted: list[str] = []  # files of done units that --commit could not commit
    batches: int = 0  # how many are still out at their providers
    batches_since: str | None = None  # when the oldest of them was submitted
    counts: dict[UnitState, int] = {}  # of units, with every state present


class RequestEvidence(Struct, frozen=True):
    status: int | None
    request_id: str | None
    at: str
    seconds: float | None
    may_be_billed: bool
    usage: Usage | None
    fault: Fault | None
    batch: str | None = None  # the provider's id of the batch that it went in, or haltline's label until that is known


class CallEvidence(Struct, frozen=True):
    tool: str
    arguments: Any
    ok: bool
    tries: int
    category: str | None
    output: str


class VerifyEvidence(Struct, frozen=True):
    command: str
    exit_code: int | None
    output: str


class AgentEvidence(Struct, frozen=True):
    name: str
    turns: int
    changed: list[str]  # the paths of its change so far
    output: str | None  # the end of what it printed, once it has ended
    last_words: str | None = None  # with which it ended, which may be a question


class Attempt(Struct, frozen=True):
    origin: Origin
    model: str | None
    max_tokens: int | None
    at: str
    fault: Fault | None
    confidence: float | None
    signs: list[Sign]
    finish_reason: str | None
    usage: Usage | None
    cost_usd: float | None
    sample: str | None
    sample_mark: int | None  # where in the sample the fault is
    prompt: str | None  # a sample of the unit's own part of it
    requests: list[RequestEvidence]
    tool_calls: list[CallEvidence]
    verify: VerifyEvidence | None
    earlier_verifies: list[VerifyEvidence]
    approval: Approval | None
    traceback: str | None = None  # of an internal_error, for a bug report
    agent: AgentEvidence | None = None  # if a coding agent made it
    nearest: Quote | None = None  # the passage that comes closest to a quote that was not found


class FieldChange(Struct, frozen=True):
    """A field that is not there counts as None."""

    pointer: str
    old: Any
    new: Any


class Decision(Struct, frozen=True):
    choice: str
    by: str
    at: str
    note: str | None
    allowed: tuple[str, ...] = ()  # the files outside its scope that were to land
    dropped: tuple[str, ...] = ()
    changes: tuple[FieldChange, ...] = ()  # that the person made to the result
    route: Route | None = None


class Advice(Struct, frozen=True):
    text: str
    command: str
    lines: tuple[str, ...] = ()  # YAML to put into the plan before the command


class Suggestion(Struct, frozen=True):
    """A Suggestion is advice with its meaning spelled out, for haltline's own screens. It is never printed as JSON."""

    action: Action
    text: str
    command: str
    unit: str | None = None  # the unit that the command names
    max_tokens: int | None = None  # for an experiment
    after_edit: bool = False  # the command does nothing until the brief or a file is changed
    model: str | None = None  # for an experiment
    reason: str | None = None
    is_for_group: bool = False  # it is for every unit of the brief that halted with this cause, and needs no edit
    lines: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()  # the strays that it settles
    drop: tuple[str, ...] = ()


class Dispute(Struct, frozen=True):
    """Two models gave these results, which differ at `pointers`."""

    first_model: str
    second_model: str
    first: Any
    second: Any
    pointers: tuple[str, ...]


class UnitDetail(Unit, frozen=True, kw_only=True):
    place: str = ""
    diagnosis: str = ""
    next: list[str] = []
    advice: list[Advice] = []
    cures: dict[str, int] = {}  # what closed earlier halts with this cause, and how often
    attempts: list[Attempt] = []
    decisions: list[Decision] = []
    prevention: list[str] = []  # the settings that would have kept the run going
    version: str = ""  # It changes whenever the unit moves on. A decision takes it as `seen`.
    proposed: Any = None  # the result that waits for a person, or that stands
    dispute: Dispute | None = None


class Inspection(Struct, frozen=True):
    units: list[UnitDetail]


class Settled(Struct, frozen=True):
    """`units` are those that a decision was about, as they are now. `passed` says whether it worked for all."""

    passed: bool
    units: list[UnitDetail]
    stopped: str | None = None
    notes: list[str] = []
    uncommitted: list[str] = []
    next: list[str] = []  # for the whole plan


class Verdict(Struct, frozen=True):
    """A Verdict is a person's word on one unit, for `settle`. Its fields mean what they do in `resolve`."""

    unit: str
    choice: Literal["accept", "done", "skip"]
    seen: str | None = None
    result: Any = None
    fields: dict[str, Any] | None = None
    note: str | None = None
    audit: bool = False  # The unit was drawn at random, so the verdict counts towards the brief's accuracy.
    verify: bool = True


class Refusal(Struct, frozen=True):
    unit: str
    message: str
    problems: list[FieldProblem] = []  # of a result that was refused


class Settlement(Struct, frozen=True):
    """Each verdict is either carried out or refused. The units are as they are now."""

    carried_out: list[Unit]
    refused: list[Refusal]
    stopped: str | None = None
    notes: list[str] = []
    uncommitted: list[str] = []
    next: list[str] = []


class SheetWritten(Struct, frozen=True):
    output: str
    rows: int
    notes: list[str]
    next: list[str]


class SheetRead(Struct, frozen=True):
    """The lists name the units whose rows were carried out. Each row that could not be has one of the `problems`."""

    file: str
    corrected: list[str]
    accepted: list[str]
    skipped: list[str]
    already: int  # rows that had been carried out before
    untouched: int
    problems: list[Problem]
    stopped: str | None
    uncommitted: list[str]
    notes: list[str]
    next: list[str]


class Proposal(Struct, frozen=True):
    """A person is asked to confirm a Proposal. Its costs are worst cases."""

    action: str
    units: list[str]
    requests: int
    cost_usd: float | None
    notes: list[str] = []
    limits: str = ""  # of coding agents, in words: their turns and the budget


class Ticket(Struct, frozen=True):
    unit: str
    priority: Priority
    kind: str
    cause: str
    message: str
    opened: str
    version: str = ""  # as in UnitDetail


class TicketGroup(Struct, frozen=True):
    priority: Priority
    kind: str
    cause: str
    units: list[str]
    cures: dict[str, int]
    next: list[str] = []  # for each brief in which most units have passed, the command for all of these


class Queue(Struct, frozen=True):
    tickets: list[Ticket]
    groups: list[TicketGroup]


class Diff(Struct, frozen=True):
    unit: str
    applied: bool
    attempt: int
    diff: str


class PlanDiff(Struct, frozen=True):
    """The diff holds all that a plan has changed. `notes` name the files whose part is not purely the plan's work."""

    plan: str
    files: list[str]
    diff: str
    notes: list[str]


class BriefCheck(Struct, frozen=True):
    id: str
    model: str | None
    needs: list[str]
    units: int | None  # None until the unit that lists them is done
    to_do: int | None
    output: str | None  # native or prompt
    output_reason: str | None
    files: list[str]
    prompt_bytes: int
    requests: int
    cost_usd: float | None
    prompt: str | None
    likely_usd: float | None = None
    likely_basis: str | None = None  # what that figure rests on
    limits: str = ""  # as in Proposal
    batched: int = 0  # how many of its requests go in batches, and are priced so
    rework: int = 0  # of those requests, the ones that only rework would send
    cross_check: str | None = None  # the second model
    cross_checks: int = 0  # of those requests, the ones that go to it


class Check(Struct, frozen=True):
    plan: str
    units: int
    requests: int
    cost_usd: float | None
    briefs: list[BriefCheck]
    warnings: list[Problem]
    likely_usd: float | None = None
    notes: list[str] = []  # which kind of sandbox will be used, and a budget that the plan did not set


class Rate(Struct, frozen=True):
    group: str
    attempts: int
    halts: int
    halt_rate: float
    interval: tuple[float, float]
    cost_usd: float | None
    kinds: dict[str, int]
    correct: int | None = None  # these three are for a trial with --expect, in which a halt counts as wrong
    accuracy: float | None = None
    accuracy_interval: tuple[float, float] | None = None
    usd_per_thousand: float | None = None  # items, in a trial


class Share(Struct, frozen=True):
    count: int
    of: int


class CrossCheck(Struct, frozen=True):
    """The counts are of units. The last three are of those that differed, and that a person then decided."""

    brief: str
    first_model: str
    second_model: str
    compared: int
    differed: int
    first_right: int
    second_right: int
    neither_right: int


class Audit(Struct, frozen=True):
    """A person has checked so many rows of this brief, which were drawn at random and are of the brief as it is."""

    brief: str
    checked: int = 0
    correct: int = 0
    accuracy: float | None = None
    accuracy_interval: tuple[float, float] | None = None
    unjudged: int = 0  # rows that were passed over, for which the interval allows
    outdated: int = 0  # checked rows that no longer count


class Stats(Struct, frozen=True):
    by: str
    rows: list[Rate]
    by_prompt_size: list[Rate]
    recovered_by_retry: Share
    recovered_by_fallback: Share
    escalated: Share
    settled: Share
    median_seconds_to_settle: float | None
    spend: Spend
    spend_on_halts: Spend
    spend_on_experiments: Spend  # and on revisions and trials
    cross_checks: list[CrossCheck] = []
    audits: list[Audit] = []


class Disagreement(Struct, frozen=True):
    """The answers to this item of a trial differ from each other, or are all wrong alike."""

    unit: str
    expected: Any
    answers: dict[str, Any]  # by group


class ComparedRow(Struct, frozen=True):
    """Today's brief gave this row another answer than the model's last one, or it halted."""

    unit: str
    outcome: ComparedAs
    pointers: tuple[str, ...]  # to the parts of the result that differ
    before: Any
    now: Any
    expected: Any  # what is right, where that is known
    fault: Fault | None


class Comparison(Struct, frozen=True):
    same: int
    changed: int
    halted: int
    checked: int  # rows whose right answer is known. Only those can be fixed or broken
    fixed: int
    broken: int
    rows: list[ComparedRow]


class Trial(Struct, frozen=True):
    unit: str
    rows: list[Rate]
    conclusive: bool
    conclusion: str
    spend: Spend
    stopped: str | None = None
    disagreements: list[Disagreement] = []
    comparison: Comparison | None = None


class Probe(Struct, frozen=True):
    """A Probe says what one model's provider did. None means that it could not tell."""

    model: str
    reachable: bool | None
    key_accepted: bool | None
    reports_usage: bool | None
    reports_finish: bool | None
    reports_truncation: bool | None
    constrains_output: bool | None
    notes: list[str]


class Shape(Struct, frozen=True):
    """A Shape says whether a provider takes the request that these briefs make. None means that it is not known."""

    model: str
    briefs: list[str]
    accepted: bool | None
    notes: list[str]  # the provider's own reason, and what to change


class VerifyProbe(Struct, frozen=True):
    """The `verify` of these briefs ran on the unchanged files. It may fail there, and still be `sound`."""

    briefs: list[str]
    exit_code: int | None
    sound: bool  # it could run, and its output mentions nothing that its sandbox withheld
    notes: list[str]


class Doctor(Struct, frozen=True):
    healthy: bool
    probes: list[Probe]
    spend: Spend
    shapes: list[Shape] = []
    verifies: list[VerifyProbe] = []


class Row(Struct, frozen=True):
    """A Row is one line of an export."""

    id: str
    item: Any
    state: UnitState
    via: Via | None
    stale: bool
    fault: Fault | None
    result: Any
    gaps: tuple[str, ...]
    quotes: tuple[Quote, ...] = ()


class Table(Struct, frozen=True):
    """A Table is an export with named columns. Its rows can be read once."""

    columns: list[str]
    rows: Iterator[dict[str, Any]]


class StageResult(Struct, frozen=True):
    """A StageResult is what one stage made of an item. A stale one has fields only on request."""

    state: UnitState | Literal["stale"]
    model: str | None
    cost_usd: float | None
    fields: dict[str | None, Any] = {}  # a result that is not an object stands under None
    quotes: tuple[Quote, ...] = ()
    gaps: tuple[str, ...] = ()
    fault: Fault | None = None
    via: Via | None = None


class ResultRow(Struct, frozen=True):
    item: dict[str, Any]
    outcomes: dict[str, StageResult]  # by brief


class Event(Struct, frozen=True, gc=False):
    """An Event tells of progress as it happens. A listener should ignore types that it does not know."""

    type: str
    unit: str | None = None
    text: str = ""
    count: int = 0
    usage: Usage | None = None
    cost_usd: float | None = None


def quote_places(quotes: Sequence[Quote]) -> list[dict[str, Any]] | None:
    places = [{"pointer": each.pointer, "source": each.source, "page": each.page, "line": each.line} for each in quotes]
    return [{name: value for name, value in place.items() if value is not None} for place in places] or None


def call_subject(arguments: Any) -> str:
    if isinstance(arguments, dict):
        for key in ("command", "cmd", "pattern", "file_path", "path"):
            if isinstance(arguments.get(key), str):
                return str(arguments[key])
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
