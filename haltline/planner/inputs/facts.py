"""What a unit would be shown now, the facts that the rules ask about, and whether its done work still stands."""

import os
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from haltline.briefs.credentials import secrets_of
from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs import prompt
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.files import NOTHING, Shown, allowed_files, check_size, context_files
from haltline.planner.inputs.upstream import Upstream
from haltline.planner.rules.step import Facts
from haltline.planner.workspace.read import Files
from haltline.protocol import events as ev
from haltline.protocol.digest import digest_of
from haltline.protocol.faults import Faulted
from haltline.runs.contents import Contents
from haltline.runs.ledger import Ledger
from haltline.runs.state import State

# The units of a brief share one reading of its context files. haltline knows when it has changed a file itself, but
# nothing tells it of a person's edit, so a reading also lasts no longer than this many seconds.
_FRESH_FOR = 1.0


@dataclass(slots=True)
class UnitInputs:
    unit: Unit
    facts: Facts
    basis: ev.Basis
    own: Shown  # its allowed files
    context: Shown
    upstream: Upstream
    task: str  # with the lines that say what the unit may touch


class _Reading(NamedTuple):
    patterns: tuple[str, ...]
    files_version: int
    at: float
    shown: Shown


class _BriefDigests(NamedTuple):
    meaning: str  # what, beside its task, tells the model what is wanted
    limits: str
    judging: str


class Inputs:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._contexts: dict[str, _Reading] = {}

    @classmethod
    def for_reading(cls, plan: Plan, ledger: Ledger, state: State | None = None) -> Self:
        """For a command that records nothing."""
        contents = Contents(ledger, secrets_of(plan, os.environ))
        return cls(Catalog(plan, state or State(ledger.read(plan.name)), contents, Files(plan.root)))

    def of(self, unit: Unit) -> UnitInputs:
        brief, keys = unit.brief, unit.brief.keys
        upstream, digests = self.catalog.upstream(brief), _brief_digests(brief)
        failure = None
        own = context = NOTHING
        try:
            if self._has_files_to_show(brief, upstream):
                if unit.allowed:
                    own = allowed_files(self.catalog.files, unit.allowed)
                context = self._context(unit)
                check_size(own.size + context.size + (0 if brief.is_check else upstream.size))
        except Faulted as error:
            failure = error.fault

        if brief.for_each is not None and unit.id == brief.id:  # it stands for items that are not known
            task, command, words = keys.task or "", None, ""
        else:
            task, command, words = unit.task, unit.command, _words(unit)
        request = ev.Fingerprint(
            asked=digest_of(task, digests.meaning, sorted(unit.allowed), sorted(unit.browse), sorted(keys.tools)),
            inputs=_joined(own.digest, context.digest, upstream.digests.shown),
            limits=digests.limits,
            model=None if failure or brief.is_check else keys.model,
            max_tokens=None if brief.is_check else keys.max_tokens,
        )
        facts = Facts(
            request,
            judging=_joined(digests.judging, command, upstream.digests.with_writes),
            stale=self.why_stale(unit) is not None,
            skip=upstream.skip,
            fault=failure,
            fallback_when=keys.fallback.when if keys.fallback else (),
            fallback_steps=brief.steps,
            escalate=keys.confidence.escalate,
        )
        basis = ev.Basis(words, upstream.digests.with_writes, context.digest)
        task = prompt.task(task, unit.allowed, unit.browse, [*context.notes, *own.notes])
        return UnitInputs(unit, facts, basis, own, context, upstream, task)

    def why_stale(self, unit: Unit) -> str | None:
        """Why a done or held unit no longer stands on what it was made from."""
        history = self.catalog.state.of(unit.id)
        if history.state not in ("done", "held") or not history.current:
            return None
        basis = history.current.started.basis
        if history.done and history.done.basis and history.done.attempt == history.current.number:
            basis = history.done.basis
        upstream = self.catalog.upstream(unit.brief)
        if basis.words != _words(unit):
            return "its brief or its item changed"
        if upstream.waits_for:
            return f"{upstream.waits_for[0]} is not done"
        if upstream.skip:
            return upstream.skip
        if basis.upstream != upstream.digests.with_writes:
            return "what it needs has changed"
        return self._changed_context(unit, basis)

    def _changed_context(self, unit: Unit, basis: ev.Basis) -> str | None:
        """A file that some unit may write is expected to change, and makes nothing stale."""
        try:
            context = self._context(unit)
        except Faulted as error:
            return str(error)
        if context.digest == basis.context:
            return None
        earlier = {} if basis.context == NOTHING.digest else self.catalog.contents.sealed_value(basis.context)
        for path in sorted({path for path, _ in earlier.items() ^ context.digests.items()}):
            if not self.catalog.may_be_written(path):
                return f"{path} changed"
        return None

    def _has_files_to_show(self, brief: Brief, upstream: Upstream) -> bool:
        listing = self.catalog.listing(brief)
        if listing.problems:
            raise Faulted("bad_input", "items", listing.problems[0].message)
        return listing.known and not upstream.skip

    def _context(self, unit: Unit) -> Shown:
        if not unit.context:
            return NOTHING
        files = self.catalog.files
        last = self._contexts.get(unit.brief.id)
        is_the_same = last and (last.patterns, last.files_version) == (unit.context, files.version)
        if last and is_the_same and time.monotonic() - last.at <= _FRESH_FOR:
            return last.shown
        shown = context_files(files, unit.context, self.catalog.may_be_written)
        self._contexts[unit.brief.id] = _Reading(unit.context, files.version, time.monotonic(), shown)
        return shown


def _words(unit: Unit) -> str:
    asked = unit.command if unit.brief.is_check else unit.task
    return digest_of(asked, _brief_digests(unit.brief).meaning, unit.item)


@lru_cache(maxsize=1024)
def _brief_digests(brief: Brief) -> _BriefDigests:
    """These are stored in ledgers, so what goes into them must not change."""
    keys = brief.keys
    examples = [(example.task, example.reply) for example in keys.examples]
    verify = (float(keys.verify.timeout), keys.verify.sandbox) if keys.verify else None
    return _BriefDigests(
        meaning=digest_of(keys.instructions, examples, brief.schema),
        limits=digest_of(keys.params, float(keys.timeout), brief.contract.unwrap, keys.structured, keys.max_turns),
        judging=digest_of(verify, float(keys.confidence.accept), keys.allow_no_change, keys.approve),
    )


@lru_cache(maxsize=256)
def _joined(*digests: str | None) -> str:
    """Cached, so that units with the same inputs share one string."""
    return digest_of(*digests)
