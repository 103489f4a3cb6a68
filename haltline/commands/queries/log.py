"""A unit's log is its events, told as a conversation. The ledger only grows, so an entry never changes once given."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec

from haltline.commands.queries.query import PlanReader
from haltline.protocol import events as ev
from haltline.protocol import excerpts, redact
from haltline.protocol.faults import Fault, named
from haltline.protocol.logs import Conversation, EntryKind, Log, LogEntry
from haltline.protocol.results import call_subject
from haltline.protocol.routes import who
from haltline.runs import evidence
from haltline.runs.bodies import read_body
from haltline.runs.contents import Contents
from haltline.runs.conversation import words_of
from haltline.runs.storage.ledger import Ledger, for_reading
from haltline.subagents.coding.calls import last_words_and_response
from haltline.subagents.coding.decorations import without_header

_LOOK_EVERY = 0.25  # seconds
_BEGINS_A_FOLD = ("attempt", "turn", "verify", "decision", "state")
_FOLDS = 40
_HEAD_ERRORS_AND_TAIL = (10_000, 2000, 10_000)  # characters of an entry in a fold


def whole_log(reader: PlanReader, unit_id: str) -> Log:
    return _Teller(unit_id).news(reader)


def conversation(reader: PlanReader, unit_id: str, start: int | None = None, end: int | None = None) -> Conversation:
    """These folds of the log are given, or else its last few. Only they are redacted, which is the slow part."""
    found = _Teller(unit_id).unredacted_news(reader)
    folds: list[list[LogEntry]] = []
    for entry in found.entries:
        if not folds or entry.kind in _BEGINS_A_FOLD:
            folds.append([])
        folds[-1].append(entry)
    end = len(folds) if end is None else min(end, len(folds))
    start = max(0, end - _FOLDS) if start is None else start
    shown = [[_shortened(_shown(entry, reader.contents)) for entry in fold] for fold in folds[start:end]]
    return Conversation(unit_id, found.spend, _goes_on(reader, found), start, shown)


def follow(open_reader: Callable[[], AbstractContextManager[PlanReader]], root: Path, unit_id: str) -> Iterator[Log]:
    """Each log has only the entries that are new, which may be none. The last comes when the unit or the run ends."""
    teller = _Teller(unit_id)
    while True:
        with open_reader() as reader:
            found, plan_name = teller.news(reader), reader.name
            goes_on = _goes_on(reader, found)
        yield found
        if not goes_on:
            return
        time.sleep(_LOOK_EVERY)
        while _is_unchanged(root, plan_name, teller):
            yield msgspec.structs.replace(found, entries=[])
            time.sleep(_LOOK_EVERY)


def _goes_on(reader: PlanReader, found: Log) -> bool:
    return reader.running and (found.state in ("pending", "running") or reader.state.of(found.unit).is_under_way)


def _shortened(entry: LogEntry) -> LogEntry:
    return msgspec.structs.replace(entry, text=excerpts.in_characters(entry.text, *_HEAD_ERRORS_AND_TAIL))


def _is_unchanged(root: Path, plan_name: str, teller: "_Teller") -> bool:
    """This look is cheap, since it does not load the plan."""
    with for_reading(root) as ledger:
        is_running = ledger.last_writer() == (plan_name, True) and ledger.has_live_writer()
        return is_running and not teller.untold(ledger, plan_name)


class _Teller:
    def __init__(self, unit_id: str) -> None:
        self._unit_id = unit_id
        self._contents: Contents  # of the reader that is open
        self._entries: list[LogEntry] = []  # that are new
        self._told = 0  # events
        self._at = 0.0  # the time of the event that is being told
        self._attempts = self._turns = self._calls = 0
        self._open_calls: dict[tuple[int, int], int] = {}  # the number of each, by its place
        self._task: str | None = None
        self._printed: str | None = None  # names the output of an agent that has ended
        self._words = ""  # the last that were told
        self._fault: Fault | None = None  # the last that was told of this attempt
        self._awaits_response = False  # An agent's last reply had no calls, so it may have had a command in its text.

    def untold(self, ledger: Ledger, plan_name: str) -> list[tuple[int, ev.Record]]:
        return ledger.read_unit(plan_name, self._unit_id, ledger.end.seq)[self._told :]

    def news(self, reader: PlanReader) -> Log:
        found = self.unredacted_news(reader)
        return msgspec.structs.replace(found, entries=[_shown(each, reader.contents) for each in found.entries])

    def unredacted_news(self, reader: PlanReader) -> Log:
        view = reader.view(self._unit_id, reader.find(self._unit_id))
        self._contents, self._entries = reader.contents, []
        for _, (_, at, event) in self.untold(reader.ledger, reader.name):
            self._at = at
            self._tell(event)
            self._told += 1
        spend = evidence.spend(reader.state.of(self._unit_id).attempts)
        return Log(self._unit_id, view.state, view.fault, spend, self._entries)

    def _tell(self, event: ev.Event) -> None:
        match event:
            case ev.Started():
                self._started(event)
            case ev.Sent() if event.batch:
                self._add("state", "waits in a batch")
            case ev.Sent() if event.conversation and self._awaits_response:
                self._response(event.conversation)
            case ev.Received():
                self._received(event)
            case ev.Calling():
                self._calling(event)
            case ev.Called():
                self._called(event)
            case ev.Exited():
                self._printed = event.output
                self._reply(event.reply)
            case ev.Verified():
                ending = "timed out" if event.exit_code is None else f"exit {event.exit_code}"
                output = self._contents.sealed_text(event.output)
                self._add("verify", ending, f"$ {event.command}\n{output}", failed=event.exit_code != 0)
            case ev.Failed() if event.fault != self._fault:
                self._failed(event.fault)
            case ev.Decided():
                paths = [*(f"allowed {path}" for path in event.allowed), *(f"dropped {path}" for path in event.dropped)]
                title = f"{event.choice}, by {who(event.by, event.route)}"
                self._add("decision", title, "\n".join(filter(None, [event.note, *paths])))
                self._reply(event.reply)
            case ev.Compared() if not event.differing:
                self._add("state", f"attempts {event.attempt + 1} and {event.second + 1} agree")
            case ev.Halted():
                self._add("state", f"halted on {named(event.fault)}", failed=True, fault=event.fault)
            case ev.Done():
                self._add("state", "done", "\n".join(f"changed {change.path}" for change in event.changes))
            case ev.Held():
                self._add("state", "held for approval" if event.why == "approval" else "held, with its change undone")
            case ev.Skipped():
                self._add("state", "skipped", event.reason)
            case ev.Told():
                self._add("note", f"by {who(event.by, event.route)}", event.note)
            case ev.Suspended():
                self._add("state", "paused")
            case ev.Returned():
                self._add("state", "came back from its batch, not run and not billed")

    def _started(self, event: ev.Started) -> None:
        self._attempts += 1
        self._fault, self._printed, self._awaits_response = None, None, False
        self._open_calls.clear()
        about = [
            event.origin if event.origin != "plan" else None,
            event.agent,
            event.request.model,
            f"approved by {who(event.approval.by, event.approval.route)}" if event.approval else None,
            f"sent again by {who(*event.resent)}" if event.resent else None,
        ]
        reason = event.approval.reason if event.approval and not event.note else None
        self._add("attempt", ", ".join(filter(None, about)), reason or "", number=self._attempts)
        if event.prompt and event.prompt[-1] != self._task:
            self._task = event.prompt[-1]
            self._add("task", text=self._contents.sealed_text(self._task))
        if event.note:
            self._add("note", text=self._contents.sealed_text(event.note))
        self._reply(event.reply)

    def _received(self, event: ev.Received) -> None:
        title = ""
        if not event.usage:
            title = "may have been billed" if event.billed else "not billed"
        self._add("turn", title, number=self._turns + 1, usage=event.usage, cost_usd=event.usd)
        if words := words_of(event, self._contents):
            self._say(words)
        self._reply(event.reply)
        if event.fault:
            if event.sample:
                self._add("reply", "a sample", event.sample, failed=True)
            self._failed(event.fault)
        else:
            self._turns += 1  # A turn that failed is taken again under its number, as in a run's own lines.
            self._awaits_response = not event.turn

    def _response(self, body_name: str) -> None:
        """What an agent makes of a reply without calls is on record only in its next request."""
        self._awaits_response = False
        body = read_body(body_name, self._contents.sealed_value)
        conversation = body.get("messages") or body.get("input")
        words, response = last_words_and_response(conversation if isinstance(conversation, list) else [])
        if response:
            self._say_if_new(words)
            self._add("output", "from the agent", response)

    def _calling(self, event: ev.Calling | ev.Called) -> None:
        self._calls += 1
        self._open_calls[event.place] = self._calls
        self._add("call", event.tool, _arguments(self._contents.sealed_value(event.arguments)), number=self._calls)

    def _called(self, event: ev.Called) -> None:
        if event.place not in self._open_calls:  # it was turned down without a try
            self._calling(event)
        output = without_header(self._contents.sealed_text(event.output))
        title = "" if event.ok else "failed"
        self._add("output", title, output, number=self._open_calls.pop(event.place), failed=not event.ok)

    def _reply(self, name: str | None) -> None:
        if name:
            fields = msgspec.to_builtins(self._contents.sealed_reply(name))
            self._say_if_new(fields.pop("summary"))
            if fields:
                self._add("reply", text="\n".join(_laid_out(fields)))

    def _failed(self, failure: Fault) -> None:
        self._fault = failure
        if failure.kind == "agent_failed" and self._printed:  # otherwise it only repeats the conversation
            self._add("output", "the end of what the agent printed", self._contents.sealed_text(self._printed))
        self._add("fault", named(failure), failure.message, failed=True, fault=failure)

    def _say(self, words: str) -> None:
        self._words = words.strip()
        self._add("words", text=self._words)

    def _say_if_new(self, words: str) -> None:
        """An agent's last words are also its summary, and older ledgers have them only there."""
        if words.strip() and words.strip() != self._words:
            self._say(words)

    def _add(self, kind: EntryKind, title: str = "", text: str = "", **more: Any) -> None:
        self._entries.append(LogEntry(kind, self._attempts, evidence.moment(self._at), title, text, **more))


def _shown(entry: LogEntry, contents: Contents) -> LogEntry:
    text = excerpts.without_colours(entry.text) if entry.kind in ("output", "verify") else entry.text
    text = redact.visible(redact.redact(text, contents.secrets).replace("\r\n", "\n")).rstrip("\n")
    return msgspec.structs.replace(entry, title=redact.line(entry.title, contents.secrets), text=text)


def _arguments(arguments: Any) -> str:
    """The command or the path comes first, as it was written."""
    subject = call_subject(arguments)
    if not isinstance(arguments, dict):
        return subject
    key = next((key for key, value in arguments.items() if value is subject), None)
    others = _laid_out({name: value for name, value in arguments.items() if name != key})
    return "\n".join([subject, *others] if key else others)


def _laid_out(fields: dict[str, Any]) -> Iterator[str]:
    """A text of several lines is shown as it is. A short one keeps its quotes, by which redaction knows a password."""
    for name, value in fields.items():
        if isinstance(value, str) and "\n" in value:
            yield f"{name}:"
            yield from (f"  {line}" for line in value.removesuffix("\n").split("\n"))
        elif value and isinstance(value, dict):
            yield f"{name}:"
            yield from (f"  {line}" for line in _laid_out(value))
        elif value and isinstance(value, list) and all(each and isinstance(each, dict) for each in value):
            yield f"{name}:"
            for each in value:
                yield from (f"{'  ' if number else '- '}{line}" for number, line in enumerate(_laid_out(each)))
        else:
            yield f"{name}: {json.dumps(value, ensure_ascii=False)}"
