"""What a unit would be shown now, the facts that the rules ask about, and whether its done work still stands."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, Self

import msgspec
from msgspec import structs

from haltline.briefs.connections.credentials import secrets_of
from haltline.briefs.expand import Unit, single
from haltline.briefs.models import StepKeys
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs import prompt
from haltline.planner.inputs.attached import upgrade
from haltline.planner.inputs.attached.forms import NO_FORM, Form
from haltline.planner.inputs.attached.gathering import PIECE_ENTRIES, Attached, Attacher, piece_path, whole_files
from haltline.planner.inputs.browsed import Browsed
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.digests import BriefDigests
from haltline.planner.inputs.files import AS_IN_1_0, NOTHING, Manner, Shown, allowed_files, check_size, context_files
from haltline.planner.inputs.upstream import Upstream
from haltline.planner.rules.quoting.quotes import nothing_to_compare, owes_check
from haltline.planner.rules.sameness import Comparison
from haltline.planner.rules.step import Facts
from haltline.protocol import events as ev
from haltline.protocol import limits
from haltline.protocol.dialects.media import takes_pdfs
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.ids import UnitId
from haltline.protocol.messages import Source
from haltline.protocol.secrets import Secrets
from haltline.protocol.texts import as_shown
from haltline.runs.contents import Contents
from haltline.runs.index import paged
from haltline.runs.index.standing import ROW_DIGITS
from haltline.runs.storage.ledger import Ledger
from haltline.workspace.read import Files

# The units of a brief share one reading of its context files. haltline knows when it has changed a file itself, but
# nothing tells it of a person's edit, so a reading also lasts no longer than this many seconds.
_FRESH_FOR = 1.0

NOTHING_TO_QUOTE = "nothing_to_quote"  # the cause of a fault


@dataclass(slots=True)
class UnitInputs:
    unit: Unit
    facts: Facts
    basis: ev.Basis
    own: Shown  # its allowed files
    context: Shown
    upstream: Upstream
    task: str  # with the lines that say what the unit may touch
    attached: Attached | None = None  # its documents and its piece
    size: int = 0  # of its other text

    @property
    def manifest(self) -> bytes:
        """What `basis.context` names."""
        return _manifest(self.context, self.attached)

    def form(self, model: str) -> Form:
        """Raises Faulted if this model cannot be sent its documents."""
        return self.attached.form(model, self.size) if self.attached else NO_FORM

    def sources(self) -> list[Source]:
        """The text of its files as they are shown, and of the PDFs that go as parts."""
        return _sources(self.own, self.context, self.attached)


class _Reading(NamedTuple):
    patterns: tuple[str, ...]
    files_version: int
    at: float
    shown: Shown


class Inputs:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._attacher = Attacher(catalog.plan, catalog.files)
        self._contexts: dict[str, _Reading] = {}
        self._digests = {name: BriefDigests(catalog.plan, brief) for name, brief in catalog.plan.briefs.items()}

    @classmethod
    def for_reading(cls, plan: Plan, ledger: Ledger, state: paged.PagedState) -> Self:
        """For a command that records nothing."""
        contents = Contents(ledger, secrets_of(plan, os.environ))
        return cls(Catalog(plan, state, contents, Files(plan.root, plan.keys.env_file, plan.named_files)))

    def of(self, unit: Unit, outdated: frozenset[int] | None = None, ready: Attached | None = None) -> UnitInputs:
        """`outdated` and `ready` are the answers of `browsed` and `attaching`, if a thread has worked them out."""
        brief, keys = unit.brief, unit.brief.keys
        upstream, digests = self.catalog.upstream_of(unit), self._digests[brief.id]
        if brief.for_each is not None and unit.id == brief.id:  # it stands for items that are not known
            task, command, words, item = keys.task or "", None, "", None
        else:
            task, command, words, item = upstream.task_of(unit), unit.command, digests.words(unit), digests.item(unit)
        asked = digests.asked(unit, task)
        failure = attached = None
        own = context = NOTHING
        form, size, steps = NO_FORM, 0, brief.steps
        try:
            if self._has_files_to_show(brief, upstream):
                upstream.require_usable()
                if unit.allowed:
                    own = allowed_files(self.catalog.files, unit.allowed, Manner.of(brief), brief.plan_files)
                context = self._context(unit)
                attached = self._attached(unit, context, ready)
                size = _check_size(task, own.size + context.size + (0 if brief.is_check else upstream.size))
                if attached and keys.model:
                    _require_read_only_piece(unit, own)
                    form = attached.form(keys.model, size)
                    steps = _steps_that_can_be_sent(steps, attached, size)
                    asked = _as_documents_go(asked, attached)
                    upgrade.keep_halt(self.catalog.state.of(unit.id), brief, attached.paths, asked)
                if not brief.lists_files:
                    _require_no_credential(self.catalog.contents.secrets, own.texts, context.texts)
                if attached:
                    _require_no_credential(
                        self.catalog.contents.secrets, *({each.name: each.text} for each in attached.sources())
                    )
                if keys.quoted and not (upstream.waits_for and context.notes):  # what it needs may write its files
                    _require_text_to_quote(unit, _sources(own, context, attached))
        except Faulted as error:
            failure = error.fault

        read_only = digest(_manifest(context, attached)) if attached else context.digest
        inputs = _joined(own.digest, read_only, upstream.digests.shown)
        if brief.agent:  # it is not known which files it read, so a change to any of them counts
            shown = inputs
        elif brief.lists_files:
            # The stop rule goes by the names, which are all that is sent, and by what the model went on to read.
            inputs = _joined(inputs, "listed")
            shown = digest_of("listed", own.names, context.names, sorted(unit.context), upstream.digests.shown)
        else:
            shown = _joined(own.digest_as_seen(NOTHING), context.digest_as_seen(own), upstream.digests.shown)
        if form.contents:
            shown = digest_of(shown, form.digest)
        request = ev.Fingerprint(
            asked=asked,
            inputs=inputs,
            limits=digests.limits,
            model=None if failure or brief.is_check else keys.model,
            max_tokens=None if brief.is_check else keys.max_tokens,
        )
        terms = digests.terms
        if shown != request.inputs:
            terms = structs.replace(terms, shown=shown)
        if outdated is None and unit.browsable:
            outdated = self.browsed(unit).outdated(self.catalog.files)
        inputs_in_1_0 = self._inputs_in_1_0(unit, attached)
        facts = Facts(
            Comparison(request, terms, outdated or frozenset(), digests.recover_terms, inputs_in_1_0),
            judging=_joined(digests.judging, command, upstream.digests.with_writes),
            item=item if keys.verify else None,
            stale=self.why_stale(unit) is not None,
            owes_verify=self.owes_verify(unit),
            skip=upstream.skip,
            fault=failure,
            fallback_when=keys.fallback.when if keys.fallback else (),
            fallback_steps=steps,
            escalate=keys.confidence.escalate,
        )
        common = None if failure else self._common(brief, context)
        row = digest(unit.packed)[:ROW_DIGITS] if common else None
        basis = ev.Basis(words, upstream.digests.with_writes, read_only, item, common, row)
        notes = [*context.notes, *own.notes]
        if brief.agent and command:
            notes.append(prompt.verify_for_agent(command))
        if own_files := brief.plan_files.below(unit.allowed) if unit.allowed else None:
            notes.append(f"These belong to the plan, and are not allowed: {', '.join(own_files[: prompt.MOST_LISTED])}")
        task = prompt.task(task, unit.allowed, unit.browsable, notes)
        return UnitInputs(unit, facts, basis, own, context, upstream, task, attached, size)

    def attaching(self, unit: Unit) -> Callable[[], Attached] | None:
        """The slow work on the unit's documents and its piece, if it has any. It may be done in a thread."""
        with suppress(Faulted):  # `of` meets the same fault, and reports it
            if self._has_files_to_show(unit.brief, self.catalog.upstream_of(unit)):
                paths = tuple(self._context(unit).documents)
                if _has_attachments(unit, paths):
                    return partial(self._attacher.attach, unit, paths)
        return None

    def _attached(self, unit: Unit, context: Shown, ready: Attached | None) -> Attached | None:
        paths = tuple(context.documents)
        if not _has_attachments(unit, paths):
            return None
        return ready if ready and ready.paths == paths else self._attacher.attach(unit, paths)

    def browsed(self, unit: Unit) -> Browsed:
        return Browsed(unit, self.catalog.state.of(unit.id), self.catalog.contents)

    def common_today(self, brief: Brief) -> str | None:
        """What `common` would be in the basis of any of the brief's rows, if there is one answer for all of them."""
        if not self.catalog.listing(brief).is_recorded or brief.names_context_by_item:
            return None
        upstream = self.catalog.upstream(brief)
        if upstream.waits_for or upstream.skip:
            return None
        try:
            return self._common(brief, self._context(single(brief)) if brief.keys.context_files else NOTHING)
        except Faulted:
            return None

    def is_surely_finished(self, unit: Unit) -> bool:
        """Whether the index shows that it is done, not stale, and owes no verify. False says nothing."""
        state, brief = self.catalog.state, unit.brief
        standing = state.standing_of(unit.id) if brief.data_file else None
        if not (standing and standing.state == "done") or standing.is_unfinished or standing.batch:
            return False
        if not standing.is_made_from(self.common_today(brief)):
            return False
        earlier = (state.standing_of(f"{name}:{UnitId.parse(unit.id).key}") for name in brief.row_needs)
        return all(each and not each.was_reopened for each in earlier)

    def is_stale(self, unit: Unit) -> bool:
        """For going through many units, since the index can vouch for most."""
        return not self.is_surely_finished(unit) and self.why_stale(unit) is not None

    def _common(self, brief: Brief, context: Shown) -> str | None:
        if not brief.data_file or brief.names_context_by_item or context.documents:
            return None
        whole_needs = self.catalog.upstream(brief).digests.with_writes
        return _joined(self._digests[brief.id].common, whole_needs, context.digest)

    def why_stale(self, unit: Unit) -> str | None:
        """Why a done or held unit no longer stands on what it was made from."""
        history = self.catalog.state.of(unit.id)
        if history.state not in ("done", "held") or not (history.current and history.basis):
            return None
        basis, upstream = history.basis, self.catalog.upstream_of(unit)
        if not self._has_same_words(unit, basis, history.current.started):
            return "its brief or its item changed"
        if upstream.waits_for:
            return f"{upstream.waits_for[0]} is not done"
        if upstream.skip:
            return upstream.skip
        if basis.upstream != upstream.digests.with_writes:
            return "what it needs has changed"
        return self._changed_context(unit, basis, history.current.started)

    def owes_verify(self, unit: Unit) -> bool:
        """Whether a done unit's `verify` must run again. That costs no request, so even `resume` does it.

        It is so for a stale check, and for a row in which a field that only `verify` can read has changed. A quote
        that was never looked for, since `quoted` came later, is owed in the same way.
        """
        if owes_check(unit.brief, self.catalog.state.of(unit.id), self.catalog.contents.sealed_reply):
            return self.why_stale(unit) is None
        if not unit.brief.keys.verify:
            return False
        history, digests = self.catalog.state.of(unit.id), self._digests[unit.brief.id]
        if history.state != "done" or not history.basis:
            return False
        if unit.brief.is_check:
            return self.why_stale(unit) is not None
        if not digests.is_keyed:
            return False
        if history.basis.item:
            has_changed = history.basis.item != digests.item(unit)
        else:
            has_changed = history.basis.words != digests.words_with_whole_item(unit)
        return has_changed and self.why_stale(unit) is None

    def _has_same_words(self, unit: Unit, basis: ev.Basis, started: ev.Started) -> bool:
        digests = self._digests[unit.brief.id]
        if basis.words == digests.words(unit):
            return True
        if not digests.is_keyed or started.terms:
            return False
        # Release 1.0 took in the whole row. If the request is the same, then only an unused field can differ.
        is_same_request = started.request.asked == digests.asked(unit, unit.task)
        return is_same_request or basis.words == digests.words_with_whole_item(unit)

    def _changed_context(self, unit: Unit, basis: ev.Basis, started: ev.Started) -> str | None:
        """A file that some unit may write is expected to change, and makes nothing stale."""
        try:
            context = self._context(unit)
        except Faulted as error:
            return None if error.fault.cause == "git" else str(error)  # git's silence says nothing about the files
        piece_of = piece_path(unit)
        if context.digest == basis.context and not _has_attachments(unit, tuple(context.documents)):
            return None
        earlier = {} if basis.context == NOTHING.digest else self.catalog.contents.sealed_value(basis.context)
        today = context.digests
        if _has_attachments(unit, tuple(context.documents)):
            today = today | self._attacher.digests(tuple(context.documents))
        changed = _differing(earlier, today) - PIECE_ENTRIES
        if changed and started.terms is None:
            changed &= _differing(earlier, self._context_in_1_0(unit).digests)
        if piece_of and not self._attacher.has_same_piece(unit, earlier):
            changed.add(piece_of)
        for path in sorted(changed):
            if not self.catalog.may_be_written(path):
                return f"{path} changed"
        return None

    # Release 1.0 showed no documents, and did not ask git what is ignored. Its attempts, which have no terms, are also
    # compared with the files that it would show today, so that the upgrade alone changes nothing.

    def _context_in_1_0(self, unit: Unit) -> Shown:
        try:
            return context_files(self.catalog.files.without_git, unit.context, lambda _: True, AS_IN_1_0)
        except Faulted:
            return NOTHING

    def _inputs_in_1_0(self, unit: Unit, attached: Attached | None) -> str | None:
        attempts = self.catalog.state.of(unit.id).live_attempts
        if not any(attempt.latest_fault and attempt.started.terms is None for attempt in attempts):
            return None
        if unit.brief.lists_files:  # it always sent their contents
            return None
        if attached and upgrade.asks_for_documents(unit.brief):
            return None
        try:
            own = allowed_files(self.catalog.files.without_git, unit.allowed)
        except Faulted:
            return None
        return _joined(own.digest, self._context_in_1_0(unit).digest, self.catalog.upstream(unit.brief).digests.shown)

    def _has_files_to_show(self, brief: Brief, upstream: Upstream) -> bool:
        listing = self.catalog.listing(brief)
        if listing.problems:
            raise Faulted("bad_input", "items", listing.problems[0].message)
        return listing.known and not upstream.skip

    def _context(self, unit: Unit) -> Shown:
        if not unit.context:
            return NOTHING
        files = self.catalog.files
        patterns = whole_files(unit)
        last = self._contexts.get(unit.brief.id)
        is_the_same = last and (last.patterns, last.files_version) == (patterns, files.version)
        if last and is_the_same and time.monotonic() - last.at <= _FRESH_FOR:
            return last.shown
        shown = context_files(files, patterns, self.catalog.may_be_written, Manner.of(unit.brief))
        self._contexts[unit.brief.id] = _Reading(patterns, files.version, time.monotonic(), shown)
        return shown


@contextmanager
def reading_inputs(plan: Plan, ledger: Ledger) -> Iterator[Inputs]:
    """With the plan's record exactly as the ledger has it."""
    with paged.for_reading(ledger, plan.name) as state:
        yield Inputs.for_reading(plan, ledger, state)


def _has_attachments(unit: Unit, documents: Sequence[str]) -> bool:
    return bool(documents) or piece_path(unit) is not None


def _manifest(context: Shown, attached: Attached | None) -> bytes:
    if attached is None:
        return context.manifest
    return msgspec.json.encode(context.digests | attached.digests, order="sorted")


def _sources(own: Shown, context: Shown, attached: Attached | None) -> list[Source]:
    found = [Source(path, as_shown(text), first_line=1) for path, text in (context.texts | own.texts).items()]
    return found + attached.sources() if attached else found


def _require_read_only_piece(unit: Unit, own: Shown) -> None:
    if (path := piece_path(unit)) and path in own.texts:
        message = f"{path} is split, so it cannot be in allowed_files: a change to it would shift the other pieces"
        raise Faulted("bad_input", "split", message)


def _require_no_credential(secrets: Secrets, *shown: Mapping[str, str]) -> None:
    for texts in shown:
        for path, text in texts.items():
            if name := secrets.held_by(text):
                message = f"{path} holds the value of {name}, which no model is sent; take it out of that file"
                raise Faulted("bad_input", "credential", message)


def _require_text_to_quote(unit: Unit, sources: list[Source]) -> None:
    if why := nothing_to_compare(unit, sources):
        raise Faulted("bad_input", NOTHING_TO_QUOTE, why)


def _as_documents_go(asked: str, attached: Attached) -> str:
    """`documents: text` is part of the request only where a PDF would otherwise go as a part."""
    brief = attached.brief
    if brief.keys.documents != "text" or brief.agent:
        return asked
    provider, _ = attached.plan.provider_of(brief.keys.model or "")
    if takes_pdfs(provider) and any(excerpt.may_go_as_pdf for excerpt in attached.excerpts):
        return digest_of(asked, "PDFs as text")
    return asked


def _steps_that_can_be_sent(steps: list[StepKeys], attached: Attached, size: int) -> list[StepKeys]:
    """A fallback passes over a model that cannot take the documents, so that the unit halts with its true fault."""
    usable = []
    for step in steps:
        with suppress(Faulted):
            if step.model:
                attached.form(step.model, size)
            usable.append(step)
    return usable


def _check_size(task: str, others: int) -> int:
    size = len(task) if task.isascii() else len(task.encode(errors="replace"))
    if size > limits.SHOWN_BYTES:
        message = f"the task, with its item filled in, passes the limit of {limits.SHOWN_BYTES // limits.MB} MB"
        raise Faulted("bad_input", "too_large", message)
    check_size(size + others)
    return size + others


def _differing(one: dict[str, str], other: dict[str, str]) -> set[str]:
    return {path for path, _ in one.items() ^ other.items()}


@lru_cache(maxsize=256)
def _joined(*digests: str | None) -> str:
    """Cached, so that units with the same inputs share one string."""
    return digest_of(*digests)
