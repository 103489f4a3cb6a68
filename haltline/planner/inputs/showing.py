"""A unit's request is put together from its material, and its manifest says what that was."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec

from haltline.briefs import braces
from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief
from haltline.documents import kind_of
from haltline.planner.inputs import prompt
from haltline.planner.inputs.attached.forms import NO_FORM, Form
from haltline.planner.inputs.attached.gathering import PIECE_ENTRIES, Attached, Attacher, piece_path, whole_files
from haltline.planner.inputs.browsed import Browsed
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.files import NOTHING, Shown, allowed_files, check_size, context_files
from haltline.planner.inputs.manifest import BriefManifest
from haltline.planner.inputs.upstream import Upstream
from haltline.planner.rules.quoting.quotes import nothing_to_compare
from haltline.planner.rules.strays import with_grants
from haltline.protocol import limits
from haltline.protocol.dialects.media import takes_pdfs
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.messages import Source
from haltline.protocol.secrets import Secrets
from haltline.protocol.texts import as_shown

# The units of a brief share one reading of its context files. haltline knows when it has changed a file itself, but
# nothing tells it of a person's edit, so a reading also lasts no longer than this many seconds.
_FRESH_FOR = 1.0

NOTHING_TO_QUOTE = "nothing_to_quote"  # the cause of a fault


@dataclass(slots=True)
class Material:
    unit: Unit
    upstream: Upstream
    manifest: dict[str, str]
    own: Shown  # its allowed files
    context: Shown
    task: str = ""  # with the lines that say what the unit may touch
    attached: Attached | None = None  # its documents and its piece
    size: int = 0  # of its other text
    fault: Fault | None = None  # why the request cannot be put together

    @property
    def context_map(self) -> bytes:
        """The manifest's part `context` names this."""
        if self.attached is None:
            return self.context.digest_map
        return msgspec.json.encode(self.context.digests | self.attached.digests, order="sorted")

    def form(self, model: str) -> Form:
        """A model that cannot be sent the unit's documents raises Faulted."""
        return self.attached.form(model, self.size) if self.attached else NO_FORM

    def why_not_for(self, model: str) -> Fault | None:
        try:
            self.form(model)
        except Faulted as error:
            return error.fault
        return None

    def sources(self) -> list[Source]:
        texts = self.context.texts | self.own.texts
        found = [Source(path, as_shown(text), first_line=1) for path, text in texts.items()]
        return found + self.attached.sources() if self.attached else found


class _Reading(NamedTuple):
    patterns: tuple[str, ...]
    files_version: int
    at: float
    shown: Shown


class Showing:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.manifests = {name: BriefManifest(catalog.plan, brief) for name, brief in catalog.plan.briefs.items()}
        self._attacher = Attacher(catalog.plan, catalog.files)
        self._contexts: dict[str, _Reading] = {}

    def material(self, unit: Unit, ready: Attached | None = None) -> Material:
        unit = with_grants(unit, self.catalog.state.of(unit.id))
        brief, upstream = unit.brief, self.catalog.upstream_of(unit)
        found = Material(unit, upstream, self.manifests[brief.id].of(unit, upstream), NOTHING, NOTHING)
        is_unknown = brief.for_each is not None and unit.id == brief.id
        task = (brief.keys.task or "") if is_unknown else upstream.task_of(unit)
        form = NO_FORM
        try:
            if self._has_files_to_show(brief, upstream):
                form = self._gather(found, task, ready)
        except Faulted as error:
            found.fault = error.fault
        self._add_files_to_manifest(found, form)
        if unit.granted and not found.fault:
            self._add_granted_files(found)
        notes = [*found.context.notes, *found.own.notes]
        if brief.agent and not is_unknown and (command := unit.command):
            notes.append(prompt.verify_for_agent(command))
        if own_files := brief.plan_files.below(unit.allowed) if unit.allowed else None:
            notes.append(f"These belong to the plan, and are not allowed: {', '.join(own_files[: prompt.MOST_LISTED])}")
        if unit.allowed and unit.protected:
            notes.append(f"These are protected, and must not be changed: {', '.join(unit.protected)}")
        found.task = prompt.task(task, unit.writable, unit.browsable, notes)
        return found

    def attaching(self, unit: Unit) -> Callable[[], Attached] | None:
        """The slow work on the unit's documents and its piece may be done in a thread."""
        with suppress(Faulted):  # `material` meets the same fault, and reports it
            if self._has_files_to_show(unit.brief, self.catalog.upstream_of(unit)):
                paths = tuple(self.context(unit).documents)
                if _has_attachments(unit, paths):
                    return partial(self._attacher.attach, unit, paths)
        return None

    def browsed(self, unit: Unit) -> Browsed:
        history = self.catalog.state.of(unit.id)
        return Browsed(with_grants(unit, history), history, self.catalog.contents)

    def context(self, unit: Unit) -> Shown:
        if not unit.context:
            return NOTHING
        files = self.catalog.files
        spare = braces.spare(unit.context, unit.brief.keys.context_files, files.matching)
        patterns = tuple(each for each in whole_files(unit) if each not in spare)
        last = self._contexts.get(unit.brief.id)
        is_the_same = last and (last.patterns, last.files_version) == (patterns, files.version)
        if last and is_the_same and time.monotonic() - last.at <= _FRESH_FOR:
            return last.shown
        shown = context_files(files, patterns, self.catalog.may_be_written, unit.brief)
        self._contexts[unit.brief.id] = _Reading(patterns, files.version, time.monotonic(), shown)
        return shown

    def shared(self, brief: Brief, context: Shown) -> str | None:
        """Only rows that differ in nothing but their items have this part of a manifest."""
        if not brief.data_file or brief.names_context_by_item or context.documents:
            return None
        whole_needs = self.catalog.upstream(brief).digests.with_writes
        return joined(self.manifests[brief.id].shared, whole_needs, context.digest)

    def changed_context(self, unit: Unit, then: str) -> list[str]:
        """`then` names a stored map of paths to digests. A file that cannot be read raises Faulted."""
        context = self.context(unit)
        documents, today = tuple(context.documents), context.digests
        if _has_attachments(unit, documents):
            today = today | self._attacher.digests(documents)
        elif context.digest == then:
            return []
        earlier = self.stored_context(then)
        changed = {path for path, _ in earlier.items() ^ today.items()} - PIECE_ENTRIES
        if (piece_of := piece_path(unit)) and not self._attacher.has_same_piece(unit, earlier):
            changed.add(piece_of)
        return sorted(changed)

    def stored_context(self, name: str) -> dict[str, str]:
        return {} if name == NOTHING.digest else dict(self.catalog.contents.sealed_value(name))

    def _gather(self, found: Material, task: str, ready: Attached | None) -> Form:
        """The material is filled in as far as it gets before a fault."""
        unit, upstream, secrets = found.unit, found.upstream, self.catalog.contents.secrets
        brief, form = unit.brief, NO_FORM
        upstream.require_usable()
        if unit.allowed:
            found.own = allowed_files(self.catalog.files, unit.allowed, unit)
        found.context = self.context(unit)
        if _has_attachments(unit, paths := tuple(found.context.documents)):
            found.attached = ready if ready and ready.paths == paths else self._attacher.attach(unit, paths)
        found.size = _checked_size(task, found.own.size + found.context.size + (0 if brief.is_check else upstream.size))
        if found.attached and brief.keys.model:
            _require_read_only_piece(unit, found.own)
            form = found.form(brief.keys.model)
            if _makes_a_pdf_go_as_text(found.attached):
                found.manifest["documents"] = "text"
        if brief.keys.documents == "source" and _shows_markup(unit, found.context):
            found.manifest["documents"] = "source"
        if not brief.lists_files:
            _require_no_credential(secrets, found.own.texts, found.context.texts)
        if found.attached:
            _require_no_credential(secrets, *({each.name: each.text} for each in found.attached.sources()))
        may_yet_get_files = upstream.waits_for and found.context.notes  # What it needs may write them.
        if brief.keys.quoted and not may_yet_get_files and (why := nothing_to_compare(unit, found.sources())):
            raise Faulted("bad_input", NOTHING_TO_QUOTE, why)
        return form

    def _add_files_to_manifest(self, found: Material, form: Form) -> None:
        unit, own, context, earlier = found.unit, found.own, found.context, found.upstream.digests.shown
        read_only = digest(found.context_map) if found.attached else context.digest
        exact = joined(own.digest, read_only, earlier)
        if unit.brief.agent:  # It is not known which files it read, so a change to any of them counts.
            shown = exact
        elif unit.brief.lists_files:
            # The stop rule goes by the names, which are all that is sent, and by what the model went on to read.
            exact = joined(exact, "listed")
            shown = digest_of("listed", own.names, context.names, sorted(unit.context), earlier)
        else:
            shown = joined(own.digest_as_seen(NOTHING), context.digest_as_seen(own), earlier)
        if form.contents:
            shown = digest_of(shown, form.digest)
        found.manifest |= {"context": read_only, "shown": shown, "bytes": exact}
        if not found.fault and (shared := self.shared(unit.brief, context)):
            found.manifest["shared"] = shared

    def _add_granted_files(self, found: Material) -> None:
        """These are shown, if they can be, but stay out of the manifest. Allowing a file then lifts no halt."""
        with suppress(Faulted):
            own = allowed_files(self.catalog.files, found.unit.writable, found.unit)
            if not found.unit.brief.lists_files:
                _require_no_credential(self.catalog.contents.secrets, own.texts)
            found.own = own

    def _has_files_to_show(self, brief: Brief, upstream: Upstream) -> bool:
        listing = self.catalog.listing(brief)
        if listing.problems:
            raise Faulted("bad_input", "items", listing.problems[0].message)
        return listing.known and not upstream.skip


@lru_cache(maxsize=256)
def joined(*digests: str | None) -> str:
    return digest_of(*digests)


def _has_attachments(unit: Unit, documents: Sequence[str]) -> bool:
    return bool(documents) or piece_path(unit) is not None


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


def _makes_a_pdf_go_as_text(attached: Attached) -> bool:
    brief = attached.brief
    if brief.keys.documents != "text" or brief.agent:
        return False
    provider, _ = attached.plan.provider_of(brief.keys.model or "")
    return takes_pdfs(provider) and any(excerpt.may_go_as_pdf for excerpt in attached.excerpts)


def _shows_markup(unit: Unit, context: Shown) -> bool:
    kinds = {kind_of(path) for path in (*context.texts, piece_path(unit) or "")}
    return "eml" in kinds or ("html" in kinds and unit.brief.is_extraction)


def _checked_size(task: str, others: int) -> int:
    size = len(task) if task.isascii() else len(task.encode(errors="replace"))
    if size > limits.SHOWN_BYTES:
        message = f"the task, with its item filled in, passes the limit of {limits.SHOWN_BYTES // limits.MB} MB"
        raise Faulted("bad_input", "too_large", message)
    check_size(size + others)
    return size + others
