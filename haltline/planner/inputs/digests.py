"""The digests of a brief's keys and of a unit's item. Ledgers hold them, so what goes into one must never change."""

from collections.abc import Mapping
from functools import cached_property
from itertools import product

from haltline.briefs import expand, slots
from haltline.briefs.expand import Unit
from haltline.briefs.models import PATH_KEYS, BriefKeys, RoleKeys
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs import prompt
from haltline.protocol import events as ev
from haltline.protocol.config import Sandbox
from haltline.protocol.digest import digest_of


class BriefDigests:
    def __init__(self, plan: Plan, brief: Brief) -> None:
        self._plan, self._brief = plan, brief
        keys = brief.keys
        examples = [(example.task, example.reply) for example in keys.examples]
        verify = None
        if keys.verify:
            verify = (float(keys.verify.timeout), _unless_default(brief.verify_sandbox) or keys.verify.sandbox is True)
        self.meaning = digest_of(
            keys.instructions, examples, brief.schema
        )  # what, beside the task, says what is wanted
        self._agent_sandbox = digest_of(brief.agent_sandbox) if brief.agent else None
        self.limits = _limits(keys)
        if brief.agent and _unless_default(brief.agent_sandbox):
            self.limits = digest_of(self.limits, self._agent_sandbox)
        self.judging = digest_of(verify, float(keys.confidence.accept), keys.allow_no_change, keys.approve)
        if keys.quoted:
            self.judging = digest_of(self.judging, sorted(set(keys.quoted)))
        self._inputs_in_paths = sorted(brief.inputs_in_paths.items())
        # With a key, a row stays the same row when its other fields change.
        self.is_keyed = keys.key is not None and brief.for_each is not None and not brief.is_check

    @cached_property
    def terms(self) -> ev.Terms:
        return self._terms_of(self._brief.keys)

    def asked(self, unit: Unit, task: str) -> str:
        asked = digest_of(task, self.meaning, sorted(unit.allowed), sorted(unit.browse), sorted(self._brief.keys.tools))
        if agent := self._brief.keys.agent:
            return digest_of(asked, agent.name, agent.command, agent.sandbox is not False, agent.network is True)
        return asked

    def words(self, unit: Unit) -> str:
        """Of what, in its brief and its item, a done unit goes stale with."""
        if not self.is_keyed:
            return self.words_with_whole_item(unit)
        in_paths = [expand.field_of(self._brief, unit.item, name) for name in self._fields_in_paths]
        return digest_of("keyed", unit.task, self.meaning, in_paths, *self._inputs_in_paths)

    def words_with_whole_item(self, unit: Unit) -> str:
        """Release 1.0 stored this for keyed rows too."""
        asked = unit.command if self._brief.is_check else unit.task
        return digest_of(asked, self.meaning, unit.item, *self._inputs_in_paths)

    @cached_property
    def common(self) -> str:
        """Of all in the brief that bears on whether a done row is stale or owes a verify. It only saves time."""
        brief, keys = self._brief, self._brief.keys
        asked = (keys.verify.run if keys.verify and brief.is_check else keys.task) or ""
        words = (asked, slots.fill_inputs(asked, brief.inputs), self.meaning, self.is_keyed, keys.quoted)
        condition = keys.only_if and repr(keys.only_if)
        earlier = (brief.after, brief.row_needs, keys.reviews, condition)
        return digest_of(words, self._fields_in_paths, self._inputs_in_paths, earlier)

    def item(self, unit: Unit) -> str | None:
        return digest_of(unit.item) if self.is_keyed else None

    def recover_terms(self, limits: str) -> ev.Terms | None:
        """Release 1.0 stored only one digest of five keys. It can be matched if they have changed in a common way."""
        return self._likely_earlier_terms.get(limits)

    @cached_property
    def _likely_earlier_terms(self) -> Mapping[str, ev.Terms]:
        keys, defaults = self._brief.keys, RoleKeys()
        choices: dict[str, list[object]] = {
            "timeout": [keys.timeout, defaults.timeout],
            "max_turns": [keys.max_turns, defaults.max_turns],
            "unwrap": [[], ["fence"], ["think"], ["fence", "think"]],
            "structured": ["auto", "native", "prompt"],
        }
        earlier = [keys.model_copy(update=dict(zip(choices, each, strict=True))) for each in product(*choices.values())]
        return {_limits(each): self._terms_of(each) for each in earlier}

    @cached_property
    def _fields_in_paths(self) -> list[str | None]:
        templates = [template for key, template in expand.templates(self._brief) if key in PATH_KEYS]
        return sorted({slot[1] for template in templates for slot in expand.SLOT.finditer(template)}, key=str)

    def _terms_of(self, keys: BriefKeys) -> ev.Terms:
        is_constrained = keys.structured == "native"
        if keys.structured == "auto" and keys.model:
            is_constrained = prompt.why_not_enforceable(self._brief, self._plan.provider_of(keys.model)[0]) is None
        settings, unwrap = digest_of(keys.params, is_constrained), tuple(sorted(set(keys.unwrap)))
        return ev.Terms(settings, unwrap, keys.max_turns, sandbox=self._agent_sandbox)


def _unless_default(sandbox: Sandbox | None) -> str | None:
    return None if sandbox == Sandbox() else digest_of(sandbox)


def _limits(keys: BriefKeys) -> str:
    return digest_of(keys.params, float(keys.timeout), sorted(set(keys.unwrap)), keys.structured, keys.max_turns)
