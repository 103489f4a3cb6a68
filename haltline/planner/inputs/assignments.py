from dataclasses import dataclass
from typing import Any

from haltline.briefs import slots
from haltline.briefs.plan import Brief
from haltline.planner.inputs import prompt
from haltline.planner.inputs.attached.forms import Form
from haltline.planner.inputs.catalog import Catalog
from haltline.planner.inputs.confines import told_to_agent
from haltline.planner.inputs.sharing import is_named_for_all, opening_of_task
from haltline.planner.inputs.showing import Material
from haltline.protocol import events as ev
from haltline.protocol import paths
from haltline.protocol.dialects.table import dialect_of
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.messages import Assignment, Prompt, Request, Round
from haltline.protocol.reply.confidence import least_tokens
from haltline.protocol.reply.schema import Constraint, reply_schema
from haltline.runs.contents import Contents
from haltline.runs.storage.ledger import Ledger
from haltline.workspace import browse


@dataclass
class _Frame:
    """A frame holds what is the same for every unit of a brief, on one model."""

    system: str
    examples: list[tuple[str, str]]
    constraint: Constraint | None
    enforced: dict[str, Any] | None  # its schema, for a unit whose paths are the brief's own
    least_tokens: int
    cache_key: str
    stored: str | None = None  # its digest, once it is in the ledger


class Assignments:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._plan = catalog, catalog.plan
        self._allowed: dict[str, set[str]] = {}  # by brief, what any of its units may change
        self._frames: dict[tuple[str, str], _Frame] = {}
        self._is_kept: dict[str, bool] = {}  # by the digest of each PDF and image that was sent

    def make(self, material: Material, fingerprint: ev.Fingerprint, rounds: list[Round]) -> Assignment:
        """The fingerprint gives the model and its limit, which may differ from the brief's.

        Raises Faulted if it is another model, and that cannot be sent the unit's documents.
        """
        unit, brief, keys = material.unit, material.unit.brief, material.unit.brief.keys
        assert fingerprint.model and fingerprint.max_tokens
        provider, model = self._plan.provider_of(fingerprint.model)
        frame = self._frame(brief, fingerprint.model)
        constraint = frame.enforced
        # A hosted service compiles each new schema, and starts a new cache for it. A stray path is out of scope anyway.
        may_list_paths = dialect_of(provider).schema_for_each_unit or not _allows_by_item(brief)
        if frame.constraint and brief.contract.files and may_list_paths and unit.writable != tuple(keys.allowed_files):
            constraint = frame.constraint.schema(unit.writable)
        is_sent_again = brief.has_tools or len(self._catalog.listing(brief).units) > 1
        request = Request(
            provider.name,
            provider.api,
            model,
            self._prompt(material, frame, material.form(fingerprint.model)),
            brief.contract,
            fingerprint.max_tokens,
            keys.timeout,
            keys.params,
            constraint,
            rounds=rounds,
            dialect=provider.dialect,
            cache_key=frame.cache_key if is_sent_again else None,
        )
        if brief.agent:
            return Assignment(
                request, self._plan.retry, keys.max_turns, agent=brief.agent, max_repeats=keys.max_repeats
            )
        turns = sum(each.turn is not None for each in rounds)
        max_turns = max(keys.max_turns, turns + 1)  # whoever has a conversation go on wants at least one more reply
        built_in = browse.TOOLS if unit.browse or brief.lists_files else ()
        return Assignment(
            request, self._plan.retry, max_turns, tuple(keys.tools), built_in, max_repeats=keys.max_repeats
        )

    def store_prompt(self, material: Material, model: str, contents: Contents, ledger: Ledger) -> tuple[str, ...]:
        """The parts that units share are stored only once. The task's digest comes last."""
        frame, context, upstream = self._frame(material.unit.brief, model), material.context, material.upstream
        form = material.form(model)
        if frame.stored is None:
            frame.stored = contents.put_value([frame.system, frame.examples])
        if material.attached:
            contents.put_json(material.context_map)
        if form.stored is None:
            texts = [contents.put_text(part) for part in (*form.shared, *form.own)]
            form.stored = (contents.put_value([*texts, *self._store_files(form, contents, ledger)]),)
        if context.stored is None:
            contents.put_json(context.digest_map)
            context.stored = (contents.put_value([contents.put_text(part) for part in context.parts]),)
        if upstream.stored is None:
            upstream.stored = tuple(contents.put_text(part) for part in (*upstream.parts, *upstream.own_parts))
        # The rest of the prompt, which Started.seen names. Files that are only listed are kept too, each version once,
        # because edits and a person's own changes are measured against them.
        for text in material.own.texts.values():
            contents.put_text(text)
        task = contents.put_text(material.task, like=digest(material.unit.packed))
        return (frame.stored, *context.stored, *form.stored, *upstream.stored, task)

    def _store_files(self, form: Form, contents: Contents, ledger: Ledger) -> list[str]:
        """A file is kept byte for byte. One that holds a credential cannot be sealed, so it is not kept."""
        for name, data in form.originals.items():
            if name not in self._is_kept:
                self._is_kept[name] = not contents.secrets.suspects(data)
                if self._is_kept[name]:
                    ledger.put(name, data, False)
        return [name for name in form.originals if self._is_kept[name]]

    def least_tokens(self, material: Material, model: str) -> int:
        """The prompt comes to at least this many tokens. A provider that reports fewer has dropped some of it."""
        least = self._frame(material.unit.brief, model).least_tokens + least_tokens(material.task)
        least += material.upstream.least_tokens + material.own.least_tokens + material.form(model).least_tokens
        if material.context.texts.keys().isdisjoint(material.own.texts):  # a file that is in both is shown once
            least += material.context.least_tokens
        return least

    def _prompt(self, material: Material, frame: _Frame, form: Form) -> Prompt:
        brief, upstream, task = material.unit.brief, material.upstream, material.task
        shared_files, other_files = self._read_only_parts(material)
        shared = [*shared_files, *form.shared, *upstream.parts]
        own = [*other_files, *material.own.parts, *form.own, *upstream.own_parts]
        opening = "" if own or not all(each.shared for each in form.media) else opening_of_task(brief)
        if opening and task.startswith(opening) and (rest := task.removeprefix(opening)).strip():
            shared, task = [*shared, opening], rest
        return Prompt(frame.system, frame.examples, "\n\n".join(shared), "\n\n".join([*own, task]), tuple(form.media))

    def _read_only_parts(self, material: Material) -> tuple[list[str], list[str]]:
        """The context files that all units are shown alike come first, and then the others.

        One that the unit may also change is shown only among its own.
        """
        brief, context = material.unit.brief, material.context
        is_shared = {path: self._is_shared(brief, path) for path in context.texts if path not in material.own.texts}
        if context.listed:
            parts = [context.list_of(list(is_shared))] if is_shared else []
            is_whole = len(is_shared) == len(context.texts) or not _allows_by_item(brief)
            return (parts, []) if is_whole and all(is_shared.values()) else ([], parts)
        part_of = dict(zip(context.texts, context.parts, strict=True))
        shared = [part_of[path] for path in is_shared if is_shared[path]]
        return shared, [part_of[path] for path in is_shared if not is_shared[path]]

    def _is_shared(self, brief: Brief, path: str) -> bool:
        """A file that one unit may change is not shown among that unit's context, and differs for those after it."""
        if not is_named_for_all(brief, path):
            return False
        if not _allows_by_item(brief):
            return True
        if brief.id not in self._allowed:
            units = self._catalog.listing(brief).units
            self._allowed[brief.id] = {paths.fixed_part(entry) for unit in units for entry in unit.allowed}
        return self._allowed[brief.id].isdisjoint((path, *paths.folders_above(path)))

    def _frame(self, brief: Brief, model: str) -> _Frame:
        if frame := self._frames.get((brief.id, model)):
            return frame
        provider, _ = self._plan.provider_of(model)
        # Paths that differ by item stay out of the system prompt, so that it can be cached.
        allowed = tuple("./" if "{{" in path else path for path in brief.keys.allowed_files)
        if brief.agent:  # its reply has no files
            allowed = ()
        constraint = enforced = limits = None
        if prompt.why_not_native(brief, provider) is None:
            constraint, limits = prompt.constraint(brief, provider), prompt.limits_of(provider)
            enforced = constraint.schema(allowed)
        # The model is shown the output schema as it was written, with the notes that fitting leaves out.
        all_required = bool(limits and limits.all_required)
        shown = reply_schema(
            brief.schema, allowed, review=brief.contract.review, all_required=all_required, limits=limits
        )
        confines = told_to_agent(brief, self._catalog.files.root) if brief.agent else ""
        system = prompt.system(brief, shown, limits, confines)
        cache_key = digest_of(self._plan.name, brief.id)
        frame = _Frame(system, prompt.examples(brief, limits), constraint, enforced, least_tokens(system), cache_key)
        self._frames[brief.id, model] = frame
        return frame


def _allows_by_item(brief: Brief) -> bool:
    return any(slots.ITEM.search(path) for path in brief.keys.allowed_files)
