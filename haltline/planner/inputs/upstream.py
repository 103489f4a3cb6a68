"""A brief is shown the results and the diffs of the briefs that it needs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.briefs.source import as_text, plain
from haltline.planner.inputs import prompt
from haltline.protocol import strict_json
from haltline.protocol.digest import digest_of
from haltline.protocol.errors import Refused
from haltline.protocol.events import Change
from haltline.protocol.reply.confidence import least_tokens
from haltline.protocol.reply.judge import Reply
from haltline.runs import diffs
from haltline.runs.contents import Contents
from haltline.runs.history import UnitHistory
from haltline.runs.state import State


class Digests(NamedTuple):
    shown: str  # of what the prompt shows
    with_writes: str  # of that, and of all that the units wrote


class Upstream:
    """`needed` maps each needed brief to the ids of its units."""

    def __init__(self, brief: Brief, needed: Mapping[str, Sequence[str]], state: State, contents: Contents) -> None:
        self._brief, self._contents = brief, contents
        self._needed, self._state = needed, state
        self.waits_for = [
            name for name, ids in needed.items() if not all(state.state_of(each) in ("done", "skipped") for each in ids)
        ]
        self._diffs: dict[str, str] | None = None
        self.stored: tuple[str, ...] | None = None  # the digests of its parts, once they are in the ledger

    def task_of(self, unit: Unit) -> str:
        return unit.task

    def require_usable(self) -> None:
        """A task that names something which the earlier work lacks raises Faulted."""

    @property
    def own_parts(self) -> list[str]:
        return []

    @cached_property
    def skip(self) -> str | None:
        for name, ids in self._needed.items():
            if ids and all(self._state.state_of(unit_id) == "skipped" for unit_id in ids):
                return f"{ids[0] if len(ids) == 1 and self._brief.follows else name} was skipped"
        condition = self._brief.keys.only_if
        if not condition or condition.source not in self._needed or condition.source in self.waits_for:
            return None
        where = f"{condition.path or 'the result'} of {condition.source}"
        source = self._state.of(self._needed[condition.source][0]).current
        try:
            result = self._contents.verbatim_value(source.reply, Reply).result if source and source.reply else None
            value = strict_json.follow(result, condition.path)
        except LookupError:
            return f"only_if: there is no {where}"
        except Refused:  # it holds a credential that is no longer set, which is reported if the unit is to be sent
            return None
        if any(_is_same(value, wanted) for wanted in condition.values):
            return None
        return f"only_if: {where} is {self._contents.secrets.seal(json.dumps(value, ensure_ascii=False))[:60]}"

    @cached_property
    def digests(self) -> Digests:
        each_shown, written = [], []
        for name in self._needed:
            for unit_id, history in self._histories_of(name):
                reply = self._sealed_reply(history)
                changes = [(change.path, change.after) for change in _unmended(history)]
                reviewed = changes if name in self._brief.keys.reviews else None
                each_shown.append(
                    digest_of(unit_id, history.state, reply.summary, reply.result, reply.findings, reviewed)
                )
                written += changes
        shown = digest_of(sorted(each_shown))
        return Digests(shown, digest_of(shown, sorted(written, key=str)))

    @cached_property
    def outcomes(self) -> str:
        """This digest is blind to how a result was summed up, which changes with each new reply."""
        each = []
        for name in self._needed:
            for unit_id, history in self._histories_of(name):
                reply = self._sealed_reply(history)
                changes = [(change.path, change.after) for change in _unmended(history)]
                said = reply.summary if reply.result is None and not changes else reply.result
                each.append(digest_of(unit_id, history.state, said, changes))
        return digest_of(sorted(each))

    def diffing(self) -> Callable[[], None] | None:
        """The slow work for `parts` does not use the ledger, so it may run in a thread."""
        if self._diffs is not None or not self._brief.keys.reviews:
            return None
        reviewed = {
            unit_id: _changes(history)
            for name in self._brief.keys.reviews
            for unit_id, history in self._histories_of(name)
        }
        names = {name for changes in reviewed.values() for each in changes for name in (each.before, each.after)}
        texts = {name: self._contents.verbatim_text(name) for name in names if name}

        def work() -> None:
            self._diffs = {unit_id: diffs.unified(changes, texts.__getitem__) for unit_id, changes in reviewed.items()}

        return work

    @cached_property
    def parts(self) -> list[str]:
        if work := self.diffing():
            work()
        parts = []
        for name in self._needed:
            lines = [self._line(unit_id, history) for unit_id, history in self._histories_of(name)]
            parts.append(prompt.quoted("earlier_work", "\n".join(lines) or "It had no items.", brief=name))
            if not self._diffs or name not in self._brief.keys.reviews:
                continue
            for unit_id, history in self._histories_of(name):
                if history.state == "done":
                    if task := self._task(history):
                        parts.append(prompt.quoted("task_of_the_work_under_review", task, unit=unit_id))
                    diff = self._diffs[unit_id] or "It changed no file."
                    parts.append(prompt.quoted("diff_under_review", diff, unit=unit_id))
        return parts

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.parts))

    @cached_property
    def least_tokens(self) -> int:
        return sum(map(least_tokens, self.parts))

    def _histories_of(self, name: str) -> Iterator[tuple[str, UnitHistory]]:
        return ((unit_id, self._state.of(unit_id)) for unit_id in self._needed.get(name, ()))

    def _sealed_reply(self, history: UnitHistory) -> Reply:
        name = self._reply_that_stands(history) if history.state == "done" else None
        return self._contents.sealed_reply(name) if name else Reply("")

    def _reply_that_stands(self, history: UnitHistory) -> str | None:
        """Rework that changed nothing is passed over, or its new summary would look like new work to a reviewer."""
        attempt = history.current
        if attempt is None or attempt.origin != "rework":
            return attempt.reply if attempt else None
        for earlier in reversed(history.attempts[: attempt.number]):
            if not (earlier.passed and earlier.reply and attempt.reply):
                continue
            if attempt.origin != "rework" or (attempt.judged and attempt.judged.changes):
                break
            if self._contents.sealed_reply(attempt.reply).result != self._contents.sealed_reply(earlier.reply).result:
                break
            attempt = earlier
        return attempt.reply

    def _task(self, history: UnitHistory) -> str | None:
        for attempt in reversed(history.attempts):
            if attempt.started.prompt:
                return self._contents.verbatim_text(attempt.started.prompt[-1])
        return None

    def _line(self, unit_id: str, history: UnitHistory) -> str:
        told: dict[str, Any] = {"id": unit_id}
        if name := self._reply_that_stands(history):
            reply = self._contents.verbatim_value(name, Reply)
            told.update(summary=reply.summary, result=reply.result, verdict=reply.verdict, findings=reply.findings)
        else:
            told["skipped"] = True
        return json.dumps({key: value for key, value in told.items() if value is not None}, ensure_ascii=False)


def _changes(history: UnitHistory) -> tuple[Change, ...]:
    return history.done.changes if history.done and history.state == "done" else ()


def _unmended(history: UnitHistory) -> tuple[Change, ...]:
    """What a git hook has mended, and `verify` has passed, makes nothing stale."""
    return history.unmended if history.unmended is not None and history.state == "done" else _changes(history)


def _is_same(value: Any, wanted: Any) -> bool:
    """In YAML, 1.10 or 200 may be meant as a text. True is never 1."""
    if isinstance(value, str):
        return bool(value == as_text(wanted))
    return bool(value == plain(wanted)) and isinstance(value, bool) == isinstance(wanted, bool)
