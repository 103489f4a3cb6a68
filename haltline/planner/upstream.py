"""What a brief gets from the briefs that it needs."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from haltline.briefs.plan import Brief
from haltline.briefs.source import as_text, plain
from haltline.planner import prompt
from haltline.protocol import strict_json
from haltline.protocol.digest import digest_of
from haltline.protocol.reply.confidence import least_tokens
from haltline.protocol.reply.judge import Reply
from haltline.runs import diffs
from haltline.runs.contents import Contents
from haltline.runs.state import State, UnitState


class Upstream:
    """`needed` maps each needed brief to the ids of its units."""

    def __init__(self, brief: Brief, needed: Mapping[str, Sequence[str]], state: State, contents: Contents) -> None:
        self._brief, self._contents = brief, contents
        self._units = {name: {unit: state.of(unit) for unit in units} for name, units in needed.items()}
        self.waits_for = [
            name
            for name, units in self._units.items()
            if any(u.state not in ("done", "skipped") for u in units.values())
        ]
        self.stored: tuple[str, ...] | None = None

    @cached_property
    def skip(self) -> str | None:
        """Why the brief does not run."""
        for name, units in self._units.items():
            if units and all(unit.state == "skipped" for unit in units.values()):
                return f"{name} was skipped"
        condition = self._brief.keys.only_if
        if not condition or condition.source in self.waits_for:
            return None
        where = f"{condition.path or 'the result'} of {condition.source}"
        try:
            value = strict_json.follow(
                self._said(self._units[condition.source][condition.source]).result, condition.path
            )
        except LookupError:
            return f"only_if: there is no {where}"
        if any(_is_same(value, wanted) for wanted in condition.values):
            return None
        return f"only_if: {where} is {json.dumps(value, ensure_ascii=False)[:60]}"

    @cached_property
    def digests(self) -> tuple[str, str]:
        """Of what the prompt shows; and of that together with all that the units wrote."""
        shown, written = [], []
        for name, units in self._units.items():
            for id_, unit in units.items():
                said = self._said(unit)
                changes = [(c.path, c.after) for c in unit.done.changes] if unit.done and unit.state == "done" else []
                reviewed = changes if name in self._brief.keys.reviews else None
                shown.append(digest_of(id_, unit.state, said.summary, said.result, said.findings, reviewed))
                written += changes
        seen = digest_of(sorted(shown))
        return seen, digest_of(seen, sorted(written, key=str))

    @cached_property
    def parts(self) -> list[str]:
        parts = []
        for name, units in self._units.items():
            lines = [json.dumps({"id": id_, **self._told(unit)}, ensure_ascii=False) for id_, unit in units.items()]
            parts.append(prompt.quoted("earlier_work", "\n".join(lines) or "It had no items.", brief=name))
            for id_, unit in units.items():
                if name in self._brief.keys.reviews and unit.done and unit.state == "done":
                    diff = diffs.unified(unit.done.changes, self._contents.exact_text) or "It changed no file."
                    parts.append(prompt.quoted("diff_under_review", diff, unit=id_))
        return parts

    @cached_property
    def least_tokens(self) -> int:
        return sum(map(least_tokens, self.parts))

    def _said(self, unit: UnitState) -> Reply:
        name = unit.focus.reply if unit.focus and unit.state == "done" else None
        return self._contents.shown_reply(name) if name else Reply("")

    def _told(self, unit: UnitState) -> dict[str, Any]:
        if unit.state == "skipped" or not unit.focus or not unit.focus.reply:
            return {"skipped": True}
        reply = self._contents.exact_value(unit.focus.reply, Reply)
        told = {"summary": reply.summary, "result": reply.result, "verdict": reply.verdict, "findings": reply.findings}
        return {key: value for key, value in told.items() if value is not None}


def _is_same(value: Any, wanted: Any) -> bool:
    """In YAML, 1.10 or 200 may be meant as a text. True is never 1."""
    if isinstance(value, str):
        return bool(value == as_text(wanted))
    return bool(value == plain(wanted)) and isinstance(value, bool) == isinstance(wanted, bool)
