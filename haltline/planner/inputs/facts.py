"""The rules ask about a unit's facts, which are worked out together with the material for its request."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from haltline.briefs.connections.credentials import secrets_of
from haltline.briefs.expand import Unit
from haltline.briefs.models import StepKeys
from haltline.briefs.plan import Plan
from haltline.planner.inputs.attached.gathering import Attached
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.freshness import Freshness
from haltline.planner.inputs.showing import Material, Showing
from haltline.planner.inputs.versions import Versions
from haltline.planner.rules.sameness import Comparison
from haltline.planner.rules.step import Facts
from haltline.protocol import events as ev
from haltline.runs.contents import Contents
from haltline.runs.index import paged
from haltline.runs.storage.ledger import Ledger
from haltline.workspace.read import Files


class UnitInputs(NamedTuple):
    unit: Unit
    facts: Facts
    material: Material


class Inputs:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.showing = Showing(catalog)
        self.freshness = Freshness(self.showing)
        self.versions = Versions(catalog)

    @classmethod
    def for_reading(cls, plan: Plan, ledger: Ledger, state: paged.PagedState) -> Self:
        contents = Contents(ledger, secrets_of(plan, os.environ))
        return cls(Catalog(plan, state, contents, Files(plan.root, plan.keys.env_file, plan.named_files)))

    def of(self, unit: Unit, outdated: frozenset[int] | None = None, ready: Attached | None = None) -> UnitInputs:
        """`outdated` and `ready` are the slow parts, of `browsed` and `attaching`, if a thread has worked them out."""
        keys, material = unit.brief.keys, self.showing.material(unit, ready)
        stale_source, condition = self.freshness.stale_source(unit), self.freshness.of(unit)
        if outdated is None and unit.browsable:
            outdated = self.showing.browsed(unit).outdated(self.catalog.files)
        request = ev.Fingerprint(
            model=None if material.fault or unit.brief.is_check else keys.model,
            max_tokens=None if unit.brief.is_check else keys.max_tokens,
            manifest=material.manifest,
        )
        skip = material.upstream.skip
        facts = Facts(
            Comparison(request, outdated or frozenset()),
            stale=condition.stale is not None,
            owed=condition.owed,
            stale_source=stale_source,
            skip=ev.Skipped(skip, rests_on=self.freshness.skip_rests_on(unit.brief)) if skip else None,
            fault=material.fault,
            fallback_when=keys.fallback.when if keys.fallback else (),
            fallback_steps=_usable_steps(material) if keys.fallback else (),
            escalate=keys.confidence.escalate,
            second_model=unit.brief.second_model,
            second_fault=material.why_not_for(keys.cross_check.model) if keys.cross_check else None,
        )
        return UnitInputs(material.unit, facts, material)


@contextmanager
def reading_inputs(plan: Plan, ledger: Ledger) -> Iterator[Inputs]:
    with paged.for_reading(ledger, plan.name) as state:
        yield Inputs.for_reading(plan, ledger, state)


def _usable_steps(material: Material) -> list[StepKeys]:
    """A fallback passes over a model that cannot take the documents, so that the unit halts with its true fault."""
    return [step for step in material.unit.brief.steps if not (step.model and material.why_not_for(step.model))]
