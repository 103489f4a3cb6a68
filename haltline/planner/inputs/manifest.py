"""Most parts of a unit's manifest take no reading of a file. Ledgers hold these digests, so none may change."""

from functools import cached_property
from typing import Any

from pydantic import BaseModel

from haltline.briefs import expand, slots
from haltline.briefs.expand import Unit
from haltline.briefs.models import PATH_KEYS, BriefKeys
from haltline.briefs.plan import Brief, Plan
from haltline.briefs.result_class import class_in
from haltline.planner.inputs import prompt
from haltline.planner.inputs.upstream import Upstream
from haltline.planner.rules.requirements import read_the_item
from haltline.protocol.config import Sandbox
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.manifest import EFFECTS, RECHECKS, STALES, parts_with

_DIGITS = 16
_DEFAULTS = BriefKeys()


class BriefManifest:
    def __init__(self, plan: Plan, brief: Brief) -> None:
        self._plan, self._brief = plan, brief
        # With a key, a row stays the same row when its other fields change.
        self.is_keyed = brief.keys.key is not None and brief.for_each is not None and not brief.is_check

    def of(self, unit: Unit, upstream: Upstream) -> dict[str, str]:
        brief, parts = self._brief, self._of_brief | {"upstream": upstream.digests.with_writes}
        if brief.for_each is not None and unit.id == brief.id:  # It stands for items that are not known.
            return parts
        parts["task"] = _short(unit.command if brief.is_check else upstream.task_of(unit))
        protected = unit.protected if unit.allowed else ()
        for key, paths in (("allowed_files", unit.allowed), ("protected_files", protected), ("browse", unit.browse)):
            if paths:
                parts[key] = _short(sorted(paths))
        if brief.keys.verify:
            parts["verify"] = _short(unit.command)
        if brief.for_each is None:
            return parts
        parts["row"] = row_name(unit)
        if not self.is_keyed:
            parts["item"] = _short(unit.item)
            return parts
        parts["item"] = _short("keyed", self.fields_in_paths(unit)) if self._names_in_paths else "keyed"
        if brief.keys.verify or read_the_item(brief.keys.require):
            parts["item.verified"] = _short(unit.item)
        return parts

    def fields_in_paths(self, unit: Unit) -> list[Any]:
        return [expand.field_of(self._brief, unit.item, name) for name in self._names_in_paths]

    @cached_property
    def links(self) -> str:
        """A skip rests only on how the brief is tied to earlier ones."""
        brief = self._brief
        return digest_of(brief.after, brief.row_needs, brief.keys.reviews, repr(brief.keys.only_if))

    @cached_property
    def shared(self) -> str:
        """The digest covers all in the brief that bears on whether a done row is up to date."""
        brief, keys = self._brief, self._brief.keys
        lasting = {part: value for part, value in self._of_brief.items() if part in parts_with(STALES | RECHECKS)}
        filled = [slots.fill_inputs(text or "", brief.inputs) for text in (keys.task, keys.verify and keys.verify.run)]
        return digest_of(lasting, filled, self.is_keyed, self._names_in_paths, self.links)

    @cached_property
    def is_constrained(self) -> bool:
        keys = self._brief.keys
        if keys.structured == "auto" and keys.model:
            return prompt.why_not_enforceable(self._brief, self._plan.provider_of(keys.model)[0]) is None
        return keys.structured == "native"

    @cached_property
    def _of_brief(self) -> dict[str, str]:
        """A key counts as it is written, unless `_as_they_count` says otherwise."""
        keys = self._brief.keys
        written = (key for key in BriefKeys.model_fields if EFFECTS[key])
        values = {key: getattr(keys, key) for key in written if getattr(keys, key) != getattr(_DEFAULTS, key)}
        values |= self._as_they_count()
        parts = {part: _short(_plain(value)) for part, value in values.items() if value is not None}
        if self._brief.has_tools:
            parts["max_turns"] = str(keys.max_turns)
        if "max_repeats" in parts:
            parts["max_repeats"] = str(keys.max_repeats)
        return parts | {f"unwrap.{wrapper}": "1" for wrapper in keys.unwrap}

    def _as_they_count(self) -> dict[str, Any]:
        """Two ways to write the same thing must come to the same value. None leaves a part out."""
        brief, keys = self._brief, self._brief.keys
        agent, verify, accept = keys.agent, keys.verify, keys.confidence.accept
        return {
            "output_schema": brief.schema,
            "output_schema.class": True if class_in(keys.output_schema) else None,
            "tools": sorted(keys.tools) or None,
            "agent": agent and (agent.name, agent.command, agent.sandbox is not False, agent.network is True),
            "agent.sandbox": _unless_default(brief.agent_sandbox) if agent else None,
            "documents": None,
            "protected_files": None,
            "structured": self.is_constrained or None,
            "max_turns": None,
            "verify": verify and verify.run,
            "verify.conditions": verify and (float(verify.timeout), brief.verify_sandbox),
            "quoted": sorted(set(keys.quoted)) or None,
            "require": sorted({rule.strip() for rule in keys.require}) or None,
            "cross_check": brief.second_model,
            "cross_check.fields": (keys.cross_check and sorted(set(keys.cross_check.fields))) or None,
            "confidence": None if accept == _DEFAULTS.confidence.accept else float(accept),
            "inputs": dict(brief.inputs_in_paths) or None,
        }

    @cached_property
    def _names_in_paths(self) -> list[str | None]:
        templates = [template for key, template in expand.templates(self._brief) if key in PATH_KEYS]
        return sorted({slot[1] for template in templates for slot in slots.ITEM.finditer(template)}, key=str)


def row_name(unit: Unit) -> str:
    return digest(unit.packed)[:_DIGITS]


def _short(*values: object) -> str:
    return digest_of(*values)[:_DIGITS]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.model_dump(exclude_defaults=True) if isinstance(value, BaseModel) else value


def _unless_default(sandbox: Sandbox | None) -> object:
    return None if sandbox == Sandbox() else sandbox or "none"
