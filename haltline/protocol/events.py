"""The ledger can hold these events and no others.

These classes are the stored format. Within a format, their tags, names and defaults (which are not written) are fixed.
A new field needs a default. A new event, or any other change, needs a new format and a step in `runs/upgrade.py`.
"""

from typing import Literal

from msgspec import Struct, field

from haltline.protocol.faults import Fault
from haltline.protocol.manifest import Manifest
from haltline.protocol.messages import Usage
from haltline.protocol.reply.confidence import Sign
from haltline.protocol.routes import Route

Origin = Literal["plan", "experiment", "revision", "fallback", "human", "trial", "rework", "cross_check"]
Via = Literal["model", "experiment", "revision", "fallback", "human", "check", "rework"]
Finding = Literal["guilty", "cannot_start", "flaky", "fails_without", "no_copy", "too_many_runs"]
Hold = Literal["approval", "undone", "put_back"]


class Fingerprint(Struct, frozen=True, gc=False):
    """A check, and a request that cannot be put together, have no model."""

    model: str | None
    max_tokens: int | None
    manifest: Manifest


class Approval(Struct, frozen=True):
    by: str
    at: str
    reason: str | None
    changed: dict[str, str | int]
    caveat: str | None
    route: Route | None = None


class Rework(Struct, frozen=True):
    """In one round, a reviewer's or a check's verdict goes back to the authors of the work."""

    judge: str  # the id of its brief
    round: int
    briefs: str  # the digest of that brief and the authors'
    work: str  # the digest of the work that it failed


class Guilty(Struct, frozen=True, omit_defaults=True):
    unit: str
    output: str | None = None  # of the check without the other guilty units' changes, if there are any such
    partners: tuple[str, ...] = ()  # It fails only together with these.


class Change(Struct, frozen=True, omit_defaults=True):
    """A file is given by the digests of its bytes. None means that it does not exist."""

    path: str
    before: str | None
    after: str | None
    mode: int | None = None  # the one that the file had or, if it is new, that it gets
    new_mode: int | None = None  # only if the change gives another to a file that was there

    @property
    def is_empty(self) -> bool:
        return self.before == self.after and self.new_mode is None

    def mode_after(self, present: int | None) -> int | None:
        """A file that exists keeps the mode that it has now, unless the change gives it another."""
        if self.new_mode is not None:
            return self.new_mode
        return self.mode if present is None else present

    def inverse(self) -> "Change":
        if self.new_mode is None:
            return Change(self.path, self.after, self.before, self.mode)
        return Change(self.path, self.after, self.before, self.new_mode, self.mode)

    def followed_by(self, later: "Change") -> "Change":
        last_mode = later.mode if later.before is None else later.new_mode
        if self.before is None:
            return Change(self.path, None, later.after, self.mode if last_mode is None else last_mode)
        first_mode = later.mode if self.mode is None else self.mode
        if last_mode is None:
            last_mode = self.new_mode
        has_new_mode = later.after is not None and last_mode != first_mode
        return Change(self.path, self.before, later.after, first_mode, last_mode if has_new_mode else None)


class Quote(Struct, frozen=True, omit_defaults=True):
    """A value of the result stands at this place in the unit's sources."""

    pointer: str
    source: str  # a path, or a field of the item
    text: str  # as the source has it
    before: str = ""
    after: str = ""
    page: int | None = None
    line: int | None = None


class BriefOutline(Struct, frozen=True, omit_defaults=True):
    id: str
    place: str
    needs: list[str] = []
    many: bool = False
    paths: list[str] = []  # the files, folders, globs and templates that it reads or may write


class _Event(Struct, frozen=True, omit_defaults=True, gc=False):
    pass


# About the plan


class Opened(_Event, frozen=True, tag="opened"):
    """A process began to write. With no Closed after it, it still runs or it died."""

    path: str | None
    inputs: str | None = None  # names a stored map of the inputs that a person has given


class Closed(_Event, frozen=True, tag="closed"):
    pass


class Outlined(_Event, frozen=True, tag="outlined"):
    briefs: list[BriefOutline]


class Listed(_Event, frozen=True, tag="listed"):
    """While a brief's items are not known, it has no `rows`."""

    brief: str
    source: str | None = None  # the digest of the file that they came from, and of how it was read
    rows: str | None = None  # names a stored list of rows
    items: str | None = None  # is never written, and only `runs/upgrade.py` reads it


class Finished(_Event, frozen=True, tag="finished"):
    """Nothing is left to do, so the budget starts again."""


class Restarted(_Event, frozen=True, tag="restarted"):
    by: str
    route: Route | None = None


# About one batch. Its members are the requests whose Sent names its label


class BatchOpened(_Event, frozen=True, tag="batch_opened"):
    """Requests may now join it. Nothing of it has left."""

    label: str
    provider: str
    model: str
    form: str  # names a stored request with no prompt: what every reply is judged against


class BatchBegun(_Event, frozen=True, tag="batch_begun"):
    """It is about to be submitted, so from here on the provider may have it."""

    label: str
    key: str | None = None  # a salt and a short digest, by which the key that submits it is known again
    tokens: int = 0  # of input, as estimated
    size: int = 0  # in bytes


class BatchSubmitted(_Event, frozen=True, tag="batch_submitted"):
    label: str
    id: str  # the provider's


class BatchRefused(_Event, frozen=True, tag="batch_refused"):
    """Its requests, or some, were turned away for size or rate, at no cost. The limits now hold for its model."""

    label: str
    fault: Fault
    most_tokens: int | None = None  # in all batches that are out, as the provider has stated
    most_bytes: int | None = None  # in one batch
    tries: int = 0  # in a row that were refused. It is 0 again once a command has stopped trying
    wait: float = 0.0  # the seconds that the provider asks for


# About one attempt


class Started(_Event, frozen=True, tag="started"):
    origin: Origin
    request: Fingerprint
    role: str | None = None
    prompt: tuple[str, ...] = ()
    size: int = 0
    least_tokens: int = 0
    seen: dict[str, str] | None = None
    continues: int | None = None  # the attempt whose conversation goes on
    note: str | None = None  # what a revision or a re-ask was told
    waives: bool = False  # escalated calls are told to the model
    approval: Approval | None = None
    step: int | None = None  # of the fallback chain
    lifted_by: str | None = None
    reply: str | None = None  # given, when no model is asked
    rework: Rework | None = None
    agent: str | None = None  # the coding agent that makes the attempt
    past_canary: bool = False  # Its brief had been proved, so a halt on this attempt holds no other row.
    sources: tuple[str, str] | None = None  # with `quoted`, these name the text of its files and its item, as sent
    checks: int | None = None  # It is a cross-check, which gives a second answer beside this attempt's.
    resent: tuple[str, Route] | None = None  # who asked, with --resend, for what may have been billed already


class Restated(_Event, frozen=True, tag="restated"):
    """An attempt of an older format gets its manifest."""

    attempt: int
    request: Fingerprint
    basis: Manifest | None = None  # as in Done


class Sent(_Event, frozen=True, tag="sent"):
    request_key: str = field(name="ticket")  # names the request to a worker
    tokens: int  # the worst case, as reserved
    usd: float | None = None
    remote: bool = False
    conversation: str | None = None  # names the stored body of a coding agent's request
    batch: str | None = None  # the label of the batch that it goes in
    is_main: bool = False  # It is a turn of Claude's or Codex's own conversation, and not a subagent's or a side task.


class Received(_Event, frozen=True, tag="received"):
    status: int | None = None
    request_id: str | None = None
    finish_reason: str | None = None
    usage: Usage | None = None
    usd: float | None = None
    billed: bool = True
    reply: str | None = None
    turn: str | None = None
    fault: Fault | None = None
    sample: str | None = None
    mark: int | None = None
    thought: bool = False
    trace: str | None = None
    request_key: str | None = None  # which request it answers, if that is not the last one sent
    words: str | None = None  # what a coding agent's model said, in a reply that has no turn to hold it


class Returned(_Event, frozen=True, tag="returned"):
    """The attempt's request was in a batch, and was never run or billed. The attempt is over, and the unit pending."""


class Calling(_Event, frozen=True, tag="calling"):
    place: tuple[int, int]
    tool: str
    arguments: str
    enclosed: bool = False  # a coding agent makes it in a sandbox with no network, so it has no effect outside


class Called(_Event, frozen=True, tag="called"):
    place: tuple[int, int]
    tool: str
    arguments: str
    ok: bool
    output: str
    category: str | None = None
    escalated: bool = False
    media: str | None = None  # names a stored list of its PDFs and images, each of which is stored by itself


class Worked(_Event, frozen=True, tag="worked"):
    """A coding agent's change so far is not in the workspace, and may reach outside its allowed files."""

    changes: tuple[Change, ...]
    ignored: tuple[str, ...] = ()  # those of its paths that git ignores
    links: tuple[str, ...] = ()  # the links and special files that it changed too, which no change can hold
    discarded: tuple[str, ...] = ()  # some of what else it wrote, which is thrown away with its copy


class Exited(_Event, frozen=True, tag="exited"):
    """A coding agent's process is gone."""

    output: str | None = None  # the end of what it printed
    reply: str | None = None
    withheld: tuple[str, ...] = ()  # as in Verified


class Judged(_Event, frozen=True, tag="judged"):
    attempt: int
    signs: tuple[Sign, ...] = ()
    changes: tuple[Change, ...] = ()
    quotes: tuple[Quote, ...] = ()
    nearest: Quote | None = None  # the passage that is most like the first quote that was not found


class Referred(_Event, frozen=True, tag="referred"):
    """The attempt's reply has passed by itself, and waits for a second model's."""

    attempt: int
    judging: Manifest | None = None  # as the basis in Done


class Compared(_Event, frozen=True, tag="compared"):
    attempt: int
    second: int
    differing: tuple[str, ...] = ()  # pointers into the two results


class Journalled(_Event, frozen=True, tag="journalled"):
    """Files are about to change. Until RolledBack, Done or Held follows, recovery puts them back."""

    changes: tuple[Change, ...]
    folders: tuple[str, ...] = ()


class RolledBack(_Event, frozen=True, tag="rolledback"):
    pass


class Verified(_Event, frozen=True, tag="verified"):
    attempt: int
    command: str
    exit_code: int | None
    output: str
    withheld: tuple[str, ...] = ()  # a sentence for each thing that its output mentions, and its sandbox kept from it


class Failed(_Event, frozen=True, tag="failed"):
    attempt: int
    fault: Fault
    judging: Manifest | None = None  # as the basis in Done, if a reply was judged
    trace: str | None = None  # the redacted traceback of an internal_error


class Told(_Event, frozen=True, tag="told"):
    """A person has left a note for the coding agent at work, which is to get it with its next request."""

    by: str
    note: str
    route: Route | None = None


class Suspended(_Event, frozen=True, tag="suspended"):
    """The attempt was paused in good order, with nothing out, and goes on at the next resume."""


class Dropped(_Event, frozen=True, tag="dropped"):
    """The attempt is over, and the unit stays as it was."""


# About one unit


class Decided(_Event, frozen=True, tag="decided"):
    """The last three choices are stored as Told, Started and Restarted, and only the fold puts them in this form."""

    choice: Literal["accept", "done", "skip", "undo", "redo", "note", "resend", "fresh"]
    by: str
    note: str | None = None
    attempt: int | None = None
    verify: bool = True
    reply: str | None = None
    allowed: tuple[str, ...] = ()  # the files outside the unit's scope that land with the attempt's change
    dropped: tuple[str, ...] = ()  # and those that are left out of it
    seen: dict[str, str] | None = None  # the digests of allowed files that a reply's entries are applied to
    corrects: int | None = None  # the attempt whose result the person's `reply` takes the place of
    audit: bool = False  # The unit was drawn at random, to be checked.
    route: Route | None = None


class Done(_Event, frozen=True, tag="done"):
    attempt: int
    via: Via
    changes: tuple[Change, ...] = ()  # the unit's whole change, over all of its attempts
    commit: bool = False  # Older ledgers have this in place of Owed.
    basis: Manifest | None = None  # what the reply rests on and was judged by, unless that is its request's manifest
    written: tuple[Change, ...] | None = None  # this attempt's own part of the change, if the unit was done before
    grounds: str | None = None  # with a person's word, the digest of the earlier results and inputs that they went by


class Owed(_Event, frozen=True, tag="owed"):
    """The unit's work is to be committed, once its judges have passed."""

    branch: str | None = None  # as a full ref, or HEAD if that was detached. None stands for any
    squash: bool = False


class Mended(_Event, frozen=True, tag="mended"):
    """A git hook has changed files of the unit's, and `verify` has passed on them."""

    changes: tuple[Change, ...]  # the unit's whole change from now on
    written: tuple[Change, ...]


class Committed(_Event, frozen=True, tag="committed"):
    commit: str | None
    left_out: tuple[str, ...] = ()  # With any, the rest of its commit is still to be made.


class Halted(_Event, frozen=True, tag="halted"):
    attempt: int
    fault: Fault


class Blamed(_Event, frozen=True, tag="blamed"):
    """A check has failed over several units, and this was found out about whose failure it is."""

    attempt: int
    briefs: str  # as in Rework
    work: str
    files: str  # the digest of the files that the units have changed, as they then were
    finding: Finding
    guilty: tuple[Guilty, ...] = ()
    runs: int = 0  # of the check, to find that out

    @property
    def is_nobodys(self) -> bool:
        return self.finding in ("cannot_start", "flaky")


class Held(_Event, frozen=True, tag="held"):
    attempt: int
    why: Hold
    judging: Manifest | None = None  # as the basis in Done
    tests: tuple[str, ...] = ()  # it waits for approval because it passes only by changing these
    rule: str = ""  # the rule of `approve` that holds it, with its values


class Skipped(_Event, frozen=True, tag="skipped"):
    reason: str
    by_person: bool = False
    rests_on: str | None = None  # lets the index vouch that the reason still holds


class Retired(_Event, frozen=True, tag="retired"):
    pass


BatchEvent = BatchOpened | BatchBegun | BatchSubmitted | BatchRefused
PlanEvent = Opened | Closed | Outlined | Listed | Finished | Restarted | BatchEvent
AttemptEvent = Started | Sent | Received | Calling | Called | Judged | Journalled | RolledBack | Verified | Failed
UnitEvent = Decided | Done | Owed | Mended | Committed | Halted | Blamed | Held | Skipped | Retired
AgentEvent = Worked | Exited | Told
CrossCheckEvent = Referred | Compared
Event = PlanEvent | AttemptEvent | AgentEvent | CrossCheckEvent | Suspended | Returned | Dropped | Restated | UnitEvent

Record = tuple[str, float, Event]  # the unit's id ("" for the plan), when, and what
