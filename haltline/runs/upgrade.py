"""All that haltline knows of ledger formats 1 and 2, which releases 1.0 and 1.1 wrote, is in this file.

No row of a ledger ever changes, so the upgrade has two steps, and a kill between or within them does no harm.

1. `decode` reads an old row as today's events. An old attempt has a few digests in place of a manifest, each over
   several keys. They are kept in a makeshift manifest.
2. `restated` makes the old comparison one last time, against the plan and the files of today. Where an old digest still
   fits, the attempt gets today's parts. Where it does not, the digest stays as the value of a part that has the same
   effect. The first command that writes puts the outcome on record, and one that only reads keeps it in memory.

Where the record cannot tell what has changed, a halt stands and a done unit is stale.

This file looks up at the planner for today's values, which no other file here may do.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from haltline.protocol import events as ev
from haltline.protocol import redact
from haltline.protocol.digest import digest_of
from haltline.protocol.ids import UnitId
from haltline.protocol.manifest import RECHECKS, STALES, changed, parts_with
from haltline.protocol.reply.violations import violation

if TYPE_CHECKING:
    from haltline.briefs.expand import Unit
    from haltline.planner.inputs.showing import Showing
    from haltline.runs.attempt import Attempt
    from haltline.runs.contents import Contents
    from haltline.runs.history import UnitHistory

_Parts = dict[str, str]

# Release 1.0 halted a unit that named a document, and release 1.1 kept that halt under the last of these causes.
_NO_DOCUMENTS = ("not_text", "too_large", "before_documents")


def decode(lines: bytes) -> list[ev.Event]:
    return [msgspec.convert(_translated(msgspec.json.decode(line)), ev.Event) for line in lines.splitlines()]


def listed_items(contents: Contents, listed: ev.Listed) -> dict[str, bytes]:
    """Format 1 kept a brief's items as one map."""
    items = msgspec.json.decode(contents.sealed(listed.items), type=dict[str, msgspec.Raw]) if listed.items else {}
    return {UnitId.parse(unit_id).key: bytes(item) for unit_id, item in items.items()}


def via(done: ev.Done, attempt: Attempt) -> ev.Via:
    """Rework was stored as a revision."""
    return "rework" if done.via == "revision" and attempt.origin == "rework" else done.via


def is_due(history: UnitHistory) -> bool:
    return any(map(_is_makeshift, history.attempts))


def can_be_recorded(history: UnitHistory) -> bool:
    """The message of a halt on a document says that `documents: auto` lifts it, so that is looked for each time."""
    return not _has_halted_on_a_document(history.attempts[-1])


def restated(unit: Unit, history: UnitHistory, showing: Showing) -> list[ev.Restated]:
    """A unit that waits for others gets nothing yet, since its request cannot be worked out until then."""
    if showing.catalog.upstream_of(unit).waits_for:
        return []
    today = _Today(unit, showing)
    return [today.restate(history, attempt) for attempt in history.attempts if _is_makeshift(attempt)]


def _translated(event: Any) -> Any:
    if not isinstance(event, dict):
        return event
    if event.get("type") == "started" and isinstance(request := event.get("request"), dict) and "asked" in request:
        if event.get("rework"):
            event["origin"] = "rework"  # It was stored as a revision.
        terms = event.get("terms")
        # The first three names are today's, so that what cured an old halt can still be told.
        makeshift = {"task": request["asked"], "params": request.get("limits"), "bytes": request.get("inputs")}
        makeshift["shown"] = (terms and terms.get("shown")) or request.get("inputs")
        makeshift["terms"] = msgspec.json.encode(terms).decode()
        request["manifest"] = makeshift | event.get("basis", {})
    elif isinstance(event.get("judging"), str):
        event["judging"] = {"judging": event["judging"], "item": event.get("item", "")}
    return event


def _is_makeshift(attempt: Attempt) -> bool:
    return "words" in attempt.started.request.manifest


def _has_halted_on_a_document(attempt: Attempt) -> bool:
    failure = attempt.latest_fault
    if not (failure and _is_makeshift(attempt) and failure.kind == "bad_input" and failure.cause in _NO_DOCUMENTS):
        return False
    return failure.cause == "before_documents" or attempt.started.request.manifest["terms"] == "null"


def _bare(text: str) -> str:
    return re.sub(r"\[picture[^\]]*\]|\s", "", text)


class _Today:
    """It makes the digests that the old releases would have made of today's plan."""

    def __init__(self, unit: Unit, showing: Showing) -> None:
        self._unit, self._showing, self._contents = unit, showing, showing.catalog.contents
        from haltline.briefs import shown_item

        brief, keys, upstream = unit.brief, unit.brief.keys, showing.catalog.upstream_of(unit)
        manifest = showing.manifests[brief.id]
        self._parts = manifest.of(unit, upstream)
        is_known = "task" in self._parts and not (brief.for_each is not None and unit.id == brief.id)
        self._command = unit.command if is_known else None
        task = upstream.task_of(unit) if is_known else keys.task or ""
        # The old releases did not show an item that no slot names. That makes done work stale, and lifts no halt.
        self._lacked_its_item = shown_item.is_shown_unasked(brief)
        if self._lacked_its_item:
            task = brief.task.removesuffix(shown_item.ENDING)

        meaning = digest_of(keys.instructions, [(each.task, each.reply) for each in keys.examples], brief.schema)
        self._asked = digest_of(task, meaning, sorted(unit.allowed), sorted(unit.browse), sorted(keys.tools))
        if agent := keys.agent:
            how = (agent.name, agent.command, agent.sandbox is not False, agent.network is True)
            self._asked = digest_of(self._asked, *how)
        self._settings = digest_of(keys.params, manifest.is_constrained)

        inputs = sorted(brief.inputs_in_paths.items())
        self._is_keyed = manifest.is_keyed and is_known
        self._item = digest_of(unit.item) if self._is_keyed else ""
        self._whole_words = self._words = ""
        if is_known:
            words = self._command if brief.is_check else unit.task
            self._whole_words = self._words = digest_of(words, meaning, unit.item, *inputs)
        if self._is_keyed:
            self._words = digest_of("keyed", unit.task, meaning, manifest.fields_in_paths(unit), *inputs)

        verify = keys.verify and (float(keys.verify.timeout), keys.verify.sandbox is True)
        judging = digest_of(verify, float(keys.confidence.accept), keys.allow_no_change, keys.approve)
        if keys.quoted:
            judging = digest_of(judging, sorted(set(keys.quoted)))
        self._judging = digest_of(judging, self._command, upstream.digests.with_writes)

    def restate(self, history: UnitHistory, attempt: Attempt) -> ev.Restated:
        request, old = attempt.started.request, attempt.started.request.manifest
        sent = self._request(old, attempt)
        if self._lacked_its_item and self._unit.brief.names_files and attempt.latest_fault:
            today = self._showing.material(self._unit).manifest
            sent |= {part: today[part] for part in ("shown", "bytes", "documents") if part in today}
        made_from = attempt.basis if "words" in attempt.basis else old
        basis = sent | self._made_from(made_from, old)
        sent |= self._made_from(old, old)
        if "judging" in attempt.basis:
            has_same_row = attempt.basis["item"] in ("", self._item)
            if attempt.basis["judging"] != self._judging or not has_same_row:
                basis["verify.conditions"] = attempt.basis["judging"]
            elif attempt.latest_fault:
                basis["upstream"] = self._parts["upstream"]
        if history.state == "done" and attempt is history.current:
            self._mark_what_is_owed(history, attempt, basis)
        if attempt.passed and attempt is history.current and self._was_shown_a_document_otherwise(attempt):
            basis["reading"] = "old"
        if attempt.passed:
            self._let_the_index_vouch(basis)
        if _has_halted_on_a_document(attempt) and self._is_kept_from_its_document(attempt, sent):
            keys = self._unit.brief.keys
            request = ev.Fingerprint(keys.model, keys.max_tokens, sent)
            sent |= self._showing.material(self._unit).manifest
        return ev.Restated(attempt.number, structs.replace(request, manifest=sent), None if basis == sent else basis)

    def _request(self, old: Any, attempt: Attempt) -> _Parts:
        parts = self._parts | {"shown": old["shown"], "bytes": old["bytes"]}
        if old["task"] == digest_of(self._asked, "PDFs as text"):
            parts["documents"] = "text"
        elif old["task"] != self._asked:
            parts["allowed_files"] = old["task"]
        for wrapper in ("fence", "think"):
            parts.pop(f"unwrap.{wrapper}", None)  # With it, the attempt would not have halted on that wrapper.
        terms = msgspec.json.decode(old["terms"])
        if terms is None:  # Release 1.0 stored one digest of five settings, which cannot say which has changed.
            if attempt.latest_fault:
                parts |= self._as_release_1_0_showed(old, attempt)
            return parts
        if attempt.latest_fault:
            parts |= self._as_release_1_1_showed(old)
        if terms["settings"] != self._settings:
            parts["params"] = terms["settings"]
        if "max_turns" in parts:
            parts["max_turns"] = str(terms.get("max_turns", 20))
        return parts | {f"unwrap.{wrapper}": "1" for wrapper in terms.get("unwrap", ())}

    def _as_release_1_0_showed(self, old: Any, attempt: Attempt) -> _Parts:
        """It left documents out, and showed some files that git ignores. Only a new or an edited text is a change."""
        showing, parts = self._showing, {}
        material = showing.material(self._unit)
        then = showing.stored_context(old["context"]) | (attempt.started.seen or {})
        has_no_new_text = (material.context.digests | material.own.digests).items() <= then.items()
        is_as_it_was = has_no_new_text and old["upstream"] == self._parts["upstream"]
        if is_as_it_was and not self._unit.brief.lists_files and not self._asks_for_documents:
            parts = {part: material.manifest[part] for part in ("shown", "bytes")}
        if reading := showing.browsed(self._unit).readings(showing.catalog.files).get(attempt.number):
            parts["browsed"] = reading
        if attempt.latest_fault and attempt.latest_fault.kind == "turn_limit" and attempt.started.continues is None:
            parts["max_turns"] = str(attempt.turns)
        return parts

    def _as_release_1_1_showed(self, old: Any) -> _Parts:
        """It left out the documents of an extraction's folders, and read others otherwise. Neither is a change."""
        from haltline.planner.inputs.attached.gathering import PIECE_ENTRIES

        material = self._showing.material(self._unit)
        if material.attached is None or material.own.texts or old["upstream"] != self._parts["upstream"]:
            return {}
        then, today = self._showing.stored_context(old["context"]), material.context.digests | material.attached.digests
        differing = {path for path, _ in then.items() ^ today.items()} - PIECE_ENTRIES
        is_new_to_it = self._unit.brief.is_extraction and differing.isdisjoint([*then, *material.context.digests])
        return {part: material.manifest[part] for part in ("shown", "bytes")} if is_new_to_it or not differing else {}

    def _was_shown_a_document_otherwise(self, attempt: Attempt) -> bool:
        """The old readers lost ticks, charts and the like. A mark for a picture alone is not worth a new request."""
        if not (self._unit.context and attempt.requests):
            return False
        attached, contents = self._showing.material(self._unit).attached, self._contents
        if attached is None or self._unit.brief.agent:
            return False
        if attached.faults or any(excerpt.file.is_attached for excerpt in attached.whole):
            return True
        then = self._showing.stored_context(attempt.started.request.manifest["context"])
        read = [each for each in attached.whole if each.file.path in then and each.file.kind not in ("eml", "html")]
        if not read:
            return False
        # After the frame and the context files, this part of the prompt names the texts and the files that were sent.
        sent = contents.sealed_value(attempt.started.prompt[2])
        texts = _bare("".join(contents.sealed_text(name) for name in sent if name not in then.values()))
        return any(
            excerpt.scans or any(_bare(source.text) not in texts for source in excerpt.sources)
            for excerpt in read
            if excerpt.file.digest not in sent
        )

    def _made_from(self, basis: Any, request: Any) -> _Parts:
        parts = {"upstream": basis["upstream"], "context": basis["context"]}
        # Release 1.0 took in the whole of a keyed row. If the request is the same, only an unused field can differ.
        only_a_field_differs = self._is_keyed and request["terms"] == "null" and request["task"] == self._asked
        only_a_field_differs &= not self._lacked_its_item
        if basis["words"] not in (self._words, self._whole_words) and not only_a_field_differs:
            # A person's result lasts while the row is the same. With no key, the unit's id says that it is.
            is_same_row = not self._is_keyed or basis.get("item") == self._item
            return parts | {"item": basis["words"]} | ({} if is_same_row else {"row": basis["words"]})
        has_same_row = basis["item"] == self._item if "item" in basis else basis["words"] == self._whole_words
        if "item.verified" in self._parts and not has_same_row:
            parts["item.verified"] = basis["words"]
        return parts

    def _mark_what_is_owed(self, history: UnitHistory, attempt: Attempt, basis: _Parts) -> None:
        """A done unit's record does not say how it was judged, but it has the command that ran and the quotes."""
        from haltline.planner.rules.quoting.quotes import are_all_found

        brief, contents = self._unit.brief, self._contents
        basis.pop("output_schema.class", None)  # The old releases ran no validator in a plan.
        if self._command and history.done and history.done.via != "human":
            command = redact.line(self._command, contents.secrets, 2000)
            if not any(verified.command == command for verified in attempt.verifies):
                del basis["verify"]
        if not attempt.reply or not (schema := brief.contract.schema):
            return
        result = contents.sealed_reply(attempt.reply).result
        if brief.keys.quoted and not are_all_found(brief, attempt, result):
            del basis["quoted"]
        if violation(schema, result) and not violation(schema, result, checks_formats=False):
            basis["formats"] = "unchecked"

    def _let_the_index_vouch(self, basis: _Parts) -> None:
        brief = self._unit.brief
        if not brief.data_file or brief.names_context_by_item:
            return
        today = self._showing.material(self._unit).manifest
        if "shared" in today and changed(basis, today).isdisjoint(parts_with(STALES | RECHECKS)):
            basis["shared"] = today["shared"]

    def _is_kept_from_its_document(self, attempt: Attempt, sent: _Parts) -> bool:
        """The document could be sent today, but the upgrade alone lifts no halt."""
        assert attempt.latest_fault
        material = self._showing.material(self._unit)
        if material.fault or not material.attached or self._asks_for_documents:
            return False
        is_about_one = any(attempt.latest_fault.message.startswith(f"{path} ") for path in material.attached.paths)
        return is_about_one and sent.get("allowed_files") == self._parts.get("allowed_files")

    @property
    def _asks_for_documents(self) -> bool:
        """Release 1.0 had no such key, so whoever wrote it has changed the brief since."""
        return any("documents" in written for written in self._unit.brief.written)
