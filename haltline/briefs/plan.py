"""A Plan and its Briefs hold the validated keys, and what follows from them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from haltline.briefs import slots
from haltline.briefs.connections.providers import full_name
from haltline.briefs.models import (
    SHOWN_PATH_KEYS,
    BriefKeys,
    BudgetKeys,
    ForEachKeys,
    PlanKeys,
    SandboxKeys,
    SplitKeys,
    StepKeys,
    destination,
)
from haltline.briefs.own_files import OwnFiles
from haltline.briefs.source import Place, locate
from haltline.protocol import paths
from haltline.protocol.config import Agent, Provider, Retry, Sandbox, Server, Temporal
from haltline.protocol.drafts import is_task
from haltline.protocol.ids import ModelId
from haltline.protocol.messages import Contract
from haltline.protocol.results import Problem, UnitDetail

_PATIENCE = 600.0
_FOR_AGENTS = 10.0  # dollars


@dataclass(frozen=True, eq=False)
class Brief:
    id: str
    keys: BriefKeys  # with its role's defaults filled in, models spelled in full, and paths tidied
    needs: tuple[str, ...]  # including those that `reviews` and `from` imply
    schema: Any
    contract: Contract
    for_each: list[Any] | str | ForEachKeys | None
    place: Place
    written: tuple[Mapping[str, Any], ...]  # the brief and its role, as they stand in their files
    plan_files: OwnFiles = field(repr=False)
    inputs: Mapping[str, str] = field(default_factory=dict, repr=False)  # paths and models have them filled in already
    inputs_in_paths: Mapping[str, str] = field(default_factory=dict, repr=False)
    sheet: str | None = None  # of its for_each file
    encoding: str | None = None
    hidden: bool | None = None  # whether the sheet's hidden rows are items
    is_on_a_branch: bool = False  # whose files only a private copy can show at the workspace's path
    follows: "Brief | None" = field(default=None, repr=False)  # what `after` names, once the whole plan is read

    @cached_property
    def after(self) -> str | None:
        """Its units follow those of the brief that this names, one for one or group by group."""
        return self.for_each.after if isinstance(self.for_each, ForEachKeys) else None

    @cached_property
    def by(self) -> str | None:
        return self.for_each.by if isinstance(self.for_each, ForEachKeys) else None

    @cached_property
    def row_needs(self) -> tuple[str, ...]:
        """These needs are the earlier stages with the same items. Each unit sees only its own units of them."""
        stages = []
        earlier = self.follows
        while earlier:
            stages.append(earlier.id)
            earlier = None if earlier.by else earlier.follows
        return tuple(name for name in reversed(stages) if name in self.needs)

    @cached_property
    def whole_needs(self) -> tuple[str, ...]:
        return tuple(name for name in self.needs if name not in self.row_needs)

    @cached_property
    def names_files(self) -> bool:
        if self.follows:
            return self.follows.names_files
        return isinstance(self.for_each, ForEachKeys) and bool(self.for_each.files)

    @property
    def first_stage(self) -> "Brief":
        return self.follows.first_stage if self.follows else self

    @cached_property
    def data_file(self) -> str | None:
        """The rows of this file are its items, one for one, also through earlier stages."""
        if self.follows:
            return None if self.by else self.follows.data_file
        return self.for_each if isinstance(self.for_each, str) else None

    @cached_property
    def names_context_by_item(self) -> bool:
        return any(slots.ITEM.search(path) for path in self.keys.context_files)

    @cached_property
    def result_fields(self) -> tuple[str | None, ...]:
        """The task takes these fields from the earlier stage's result. None stands for the whole of it."""
        found = slots.RESULT.finditer(self.keys.task or "") if self.after else ()
        return tuple(dict.fromkeys(slot["result_field"] for slot in found))

    @cached_property
    def split(self) -> SplitKeys | None:
        return self.for_each.split if isinstance(self.for_each, ForEachKeys) else None

    @property
    def slots(self) -> re.Pattern[str] | None:
        if self.for_each is None:
            return slots.INPUT if self.inputs else None
        return slots.EITHER if self.inputs else slots.ITEM

    @property
    def task(self) -> str:
        """The task has its inputs, and no item. It is for reading: nothing more may be filled into it."""
        return slots.fill_inputs(self.keys.task or "", self.inputs)

    @property
    def is_extraction(self) -> bool:
        return self.schema is not None and not self.keys.allowed_files

    @property
    def is_check(self) -> bool:
        return self.keys.task is None

    @cached_property
    def agent(self) -> Agent | None:
        return Agent(self.keys.agent.name, self.keys.agent.command) if self.keys.agent else None

    @cached_property
    def agent_sandbox(self) -> Sandbox | None:
        agent = self.keys.agent
        return _nearest(agent.sandbox, self.keys.sandbox, also=agent.network) if agent else None

    @cached_property
    def verify_sandbox(self) -> Sandbox | None:
        return _nearest(self.keys.verify.sandbox, self.keys.sandbox) if self.keys.verify else None

    @property
    def sandboxes(self) -> list[Sandbox]:
        return [each for each in (self.agent_sandbox, self.verify_sandbox) if each]

    @property
    def wants_a_copy(self) -> bool:
        """Its `verify` gets a private copy only on a system that can mount one."""
        if self.is_on_a_branch:
            return True
        return self.verify_sandbox is not None if self.keys.isolate is None else self.keys.isolate

    def verifies_alone(self, *, in_a_copy: bool) -> bool:
        """Copies cannot disturb each other, except through a service outside that they share."""
        verify, sandbox = self.keys.verify, self.verify_sandbox
        if verify is None or (in_a_copy and self.keys.isolate):
            return False
        if verify.exclusive is not None:
            return verify.exclusive
        if self.is_on_a_branch and (sandbox is None or self.keys.isolate is False):
            return True  # as it would on the real files
        return not in_a_copy or (sandbox is not None and sandbox.reaches_outside)

    @property
    def takes_any_text(self) -> bool:
        """The reply is then a coding agent's last message as it stands, and not a JSON object."""
        return self.agent is not None and not self.contract.has_fields

    @property
    def lists_files(self) -> bool:
        """Listed files are not shown. The model reads them with the browse tools, or an agent with its own."""
        is_inline = self.keys.inline and not self.keys.agent
        return not is_inline and bool(self.keys.allowed_files or self.keys.context_files)

    @property
    def has_tools(self) -> bool:
        return bool(self.keys.tools or self.keys.browse or self.keys.agent) or self.lists_files

    @property
    def defers(self) -> bool:
        """Deferred requests leave now, and are answered later."""
        return self.keys.batch

    @property
    def file_and_line(self) -> str:
        return f"{self.place.file}:{self.place.line or 1}"

    @cached_property
    def steps(self) -> list[StepKeys]:
        declared = self.keys.fallback.steps if self.keys.fallback else []
        return [step for step in declared for _ in range(step.reask or 1)]

    @property
    def models(self) -> list[str]:
        return [model for model in (self.keys.model, *(step.model for step in self.steps), self.second_model) if model]

    @property
    def second_model(self) -> str | None:
        return self.keys.cross_check.model if self.keys.cross_check else None

    @property
    def rules(self) -> list[tuple[str, Place, str]]:
        """Each expression of `require` and `approve` comes after its key and its place."""
        rules = [("require", self.at("require", number), rule) for number, rule in enumerate(self.keys.require)]
        if isinstance(self.keys.approve, str):
            rules.append(("approve", self.at("approve"), self.keys.approve))
        return rules

    def naming(self, model: str) -> Place:
        """The answer is where the brief names one of its models."""
        return self.at({self.second_model: "cross_check", self.keys.model: "model"}.get(model, "fallback"))

    def at(self, *steps: str | int) -> Place:
        return place_of(self.written, self.place, *steps)


def _nearest(*given: SandboxKeys | bool | None, also: bool | list[str] = False) -> Sandbox | None:
    keys = next((each for each in given if each is not None), True)
    if keys is False:
        return None
    if keys is True:
        keys = SandboxKeys()
    named = {destination(entry) for each in (keys.network, also) if isinstance(each, list) for entry in each}
    return Sandbox(
        env=tuple(sorted(set(keys.env))),
        read=tuple(sorted(set(keys.read))),
        destinations=tuple(sorted(named, key=str)),
        has_whole_network=keys.network is True or also is True,
    )


def place_of(written: tuple[Mapping[str, Any], ...], default: Place, *steps: str | int) -> Place:
    return next((locate(raw, steps, default) for raw in written if steps[0] in raw), default)


@dataclass(frozen=True, eq=False)
class Plan:
    name: str
    path: str | None  # None for a plan built in Python
    root: Path
    keys: PlanKeys
    providers: dict[str, Provider]
    briefs: dict[str, Brief]  # in the one order: needs, then place in the plan
    written: Mapping[str, Any]
    problems: list[Problem] = field(default_factory=list)
    from_env_file: Mapping[str, str] = field(default_factory=dict, repr=False)  # only the variables that it names
    given: Mapping[str, str] = field(default_factory=dict, repr=False)  # the inputs that a person has set
    # A plan that haltline wrote for itself can bring its own rules.
    judge: Callable[[Any], object] | None = field(default=None, repr=False)  # It raises Faulted for a bad result.
    adviser: Callable[[UnitDetail], UnitDetail] | None = field(default=None, repr=False)

    @cached_property
    def inputs(self) -> dict[str, str]:
        return {name: value for name, value in {**self.keys.inputs, **self.given}.items() if value is not None}

    @property
    def is_broken(self) -> bool:
        return any(not problem.warning for problem in self.problems)

    @cached_property
    def descendants(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {name: set() for name in self.briefs}
        for brief in reversed(self.briefs.values()):
            for name in found.keys() & brief.needs:
                found[name] |= {brief.id, *found[brief.id]}
        return found

    @cached_property
    def resting_on_files(self) -> set[str]:
        """These briefs are shown context files or pieces, or are made from one that is."""
        shown = [brief.id for brief in self.briefs.values() if brief.keys.context_files or brief.split]
        return {name for first in shown for name in (first, *self.descendants[first])}

    @cached_property
    def named_files(self) -> frozenset[str]:
        """The plan gives these paths to models by name, and not through a folder, a glob or a row."""
        named = [path for brief in self.briefs.values() for key in SHOWN_PATH_KEYS for path in getattr(brief.keys, key)]
        for brief in self.briefs.values():
            if isinstance(brief.for_each, ForEachKeys):
                named += map(paths.tidy, brief.for_each.files or ())
        return frozenset(named)

    @cached_property
    def sandbox_variables(self) -> list[str]:
        return sorted({name for brief in self.briefs.values() for each in brief.sandboxes for name in each.env})

    @cached_property
    def budget(self) -> BudgetKeys:
        """An agent writes its own requests, so a plan with one is never left without a limit by mere omission.

        Neither is a task of `do`, for which nobody has written a plan.
        """
        return BudgetKeys(usd=_FOR_AGENTS) if self.has_default_budget else self.keys.budget

    @property
    def has_default_budget(self) -> bool:
        needs_one = is_task(self.name) or any(brief.keys.agent for brief in self.briefs.values())
        return needs_one and "budget" not in self.keys.model_fields_set

    @cached_property
    def retry(self) -> Retry:
        keys = self.keys.retry
        return Retry(keys.attempts, keys.base_delay, keys.max_delay, keys.gateway)

    def patience(self, brief: Brief) -> float:
        """A rate limit is waited out for so many seconds. The default is none if the plan says what else to do."""
        keys, fallback = self.keys.retry, brief.keys.fallback
        if keys.patience is not None:
            return keys.patience
        if keys.model_fields_set & {"attempts", "max_delay"} or (fallback and "transport_error" in fallback.when):
            return 0.0
        return _PATIENCE

    @cached_property
    def servers(self) -> dict[str, Server]:
        return {name: Server(**dict(keys)) for name, keys in self.keys.mcp_servers.items()}

    @cached_property
    def temporal(self) -> Temporal | None:
        return Temporal(**dict(self.keys.executor.temporal)) if self.keys.executor else None

    @cached_property
    def models(self) -> set[ModelId]:
        models = {model for brief in self.briefs.values() for model in brief.models}
        roles = self.written.get("roles")
        for role in roles.values() if isinstance(roles, dict) else ():
            if isinstance(role, dict) and role.get("model"):
                models.add(full_name(slots.fill_inputs(str(role["model"]), self.inputs)))
        return {ModelId.parse(model) for model in models}

    @cached_property
    def used_providers(self) -> dict[str, Provider]:
        used = {*self.keys.providers, *(model.provider for model in self.models)}
        return {name: provider for name, provider in self.providers.items() if name in used}

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {**self.from_env_file, **environ}

    def provider_of(self, model: str) -> tuple[Provider, str]:
        provider, name = ModelId.parse(model)
        return self.providers[provider], name

    def at(self, *steps: str | int) -> Place:
        return locate(self.written, steps, Place(self.path or self.name))
