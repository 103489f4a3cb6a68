"""What two models answered, where they differed, and which was right by a person's word."""

import json
from collections import Counter, defaultdict
from typing import Any

from haltline.protocol import redact, strict_json
from haltline.protocol.equality import same
from haltline.protocol.ids import UnitId
from haltline.protocol.results import CrossCheck, Dispute
from haltline.protocol.secrets import Secrets
from haltline.protocol.wording import many
from haltline.runs.attempt import Attempt
from haltline.runs.contents import Contents
from haltline.runs.history import UnitHistory

_TOLD, _VALUE_CHARS = 3, 60


def of(first: Attempt, second: Attempt, contents: Contents) -> Dispute:
    assert first.compared and first.reply and second.reply
    return Dispute(
        first.started.request.model or "",
        second.started.request.model or "",
        contents.sealed_reply(first.reply).result,
        contents.sealed_reply(second.reply).result,
        first.compared.differing,
    )


def pair(history: UnitHistory) -> tuple[Attempt, Attempt] | None:
    """A dispute stands while the answer that a person could accept has failed by it."""
    first = history.last_valid if history.state == "halted" else None
    if not (first and first.compared and first.latest_fault and first.latest_fault.kind == "disputed"):
        return None
    return first, history.attempts[first.compared.second]


def standing(history: UnitHistory, contents: Contents) -> Dispute | None:
    attempts = pair(history)
    return of(*attempts, contents) if attempts else None


def in_words(dispute: Dispute, secrets: Secrets) -> str:
    def shown(result: Any, pointer: str) -> str:
        return redact.line(json.dumps(strict_json.at(result, pointer), ensure_ascii=False), secrets, _VALUE_CHARS)

    told = [
        f"{pointer or 'the result'} is {shown(dispute.first, pointer)} or {shown(dispute.second, pointer)}"
        for pointer in dispute.pointers[:_TOLD]
    ]
    if rest := dispute.pointers[_TOLD:]:
        told.append(f"and {many(len(rest), 'other field')}")
    return f"{dispute.first_model} and {dispute.second_model} differ: {'; '.join(told)}"


class Tally:
    """A unit counts once for each pair of models, with their latest comparison."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._counts: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)

    def add(self, unit_id: str, history: UnitHistory) -> None:
        seen = set()
        for first in reversed(history.attempts):
            if first.compared is None:
                continue
            second = history.attempts[first.compared.second]
            models = (first.started.request.model or "", second.started.request.model or "")
            if models in seen:
                continue
            seen.add(models)
            counts = self._counts[UnitId.parse(unit_id).brief, *models]
            counts["compared"] += 1
            if first.compared.differing:
                counts["differed"] += 1
                counts[self._who_was_right(history, first, second)] += 1

    def rows(self) -> list[CrossCheck]:
        return [
            CrossCheck(*key, each["compared"], each["differed"], each["first"], each["second"], each["neither"])
            for key, each in sorted(self._counts.items())
        ]

    def _who_was_right(self, history: UnitHistory, first: Attempt, second: Attempt) -> str:
        """Only the fields that differed count, and only a person's word on the same question."""
        final = history.persons_result
        if not (final and final.reply):
            return "undecided"
        answer = history.models_answer
        if not (answer and answer.compared and answer.compared.second == second.number):
            return "undecided"
        dispute, truth = of(first, second, self._contents), self._contents.sealed_reply(final.reply).result
        for name, result in (("first", dispute.first), ("second", dispute.second)):
            if all(same(strict_json.at(result, each), strict_json.at(truth, each)) for each in dispute.pointers):
                return name
        return "neither"
