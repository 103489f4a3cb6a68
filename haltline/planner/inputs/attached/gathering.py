from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.documents import kind_of
from haltline.planner.inputs import pieces, prompt
from haltline.planner.inputs.attached.excerpt import Excerpt
from haltline.planner.inputs.attached.forms import Form, form_of, sends_pdfs
from haltline.planner.inputs.attached.shelf import Shelf
from haltline.planner.inputs.files import kind_for
from haltline.protocol import limits
from haltline.protocol.dialects.media import too_much
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.messages import Source
from haltline.workspace.read import Files

# A piece's entries in the stored map of path to digest. No path starts with a slash.
_ORIGIN = "/piece"  # the whole file, and how it is cut. While this is the same, nothing has to be extracted
_TEXT = "/piece/text"
_PICTURE = "/piece/picture"  # its pages as a PDF, or the image
PIECE_ENTRIES = frozenset({_ORIGIN, _TEXT, _PICTURE})
_READING_RULES = 1  # Raise this when a document would give another text, since its pieces may then shift.


@dataclass
class Attached:
    plan: Plan
    brief: Brief
    paths: tuple[str, ...]  # of the documents among its context files
    digests: dict[str, str]
    whole: list[Excerpt] = field(default_factory=list)
    piece: Excerpt | None = None
    faults: list[Fault] = field(default_factory=list)  # why no model can be sent them
    _forms: dict[str, Form] = field(default_factory=dict)

    @property
    def excerpts(self) -> list[Excerpt]:
        return [*self.whole, self.piece] if self.piece else self.whole

    def sources(self) -> list[Source]:
        return [source for excerpt in self.excerpts for source in excerpt.sources]

    def form(self, model: str, other_bytes: int = 0) -> Form:
        """`other_bytes` is the size of the prompt's other text. A model that cannot be sent them raises Faulted."""
        if self.faults:
            raise Faulted("bad_input", self.faults[0].cause, self.faults[0].message)
        provider, name = self.plan.provider_of(model)
        if model not in self._forms:
            form = form_of(self.brief, provider, name, [] if self.brief.agent else self.whole, self.piece)
            if self.brief.agent and self.paths:  # it opens them itself
                form.shared.append(prompt.file_list(self.paths, writable=False, by_agent=True))
            self._forms[model] = form
        form = self._forms[model]
        if form.size + other_bytes > limits.SHOWN_BYTES and form.contents:
            limit = f"the limit of {limits.SHOWN_BYTES // limits.MB} MB"
            message = f"with the text of {form.contents[-1][0]}, what the unit is shown passes {limit}"
            raise Faulted("bad_input", "too_large", f"{message}; name fewer files, or use split with smaller pieces")
        if why := too_much(provider, name, form.media, form.size + other_bytes):
            raise Faulted("bad_input", "too_large", why)
        return form

    def obstacles(self) -> list[str]:
        """Every file that cannot go to the brief's model even by itself is named, where `form` names only the first."""
        found = [fault.message for fault in self.faults]
        provider, name = self.plan.provider_of(self.brief.keys.model or "")
        for excerpt in () if self.brief.agent else self.excerpts:
            try:
                form = form_of(self.brief, provider, name, [excerpt], None)
            except Faulted as error:
                found.append(str(error))
                continue
            if why := too_much(provider, name, form.media, form.size):
                found.append(why)
        return found


class Attacher:
    """An attacher touches only the workspace, so it may work in a thread."""

    def __init__(self, plan: Plan, files: Files) -> None:
        self._plan, self._shelf = plan, Shelf(files)
        self._last: dict[str, Attached] = {}  # for each brief, since its units often have the same documents

    def digests(self, paths: Sequence[str]) -> dict[str, str]:
        return {path: self._shelf.digest(path, kind_of(path)) for path in paths}

    def attach(self, unit: Unit, paths: Sequence[str]) -> Attached:
        """All the slow work is done here: reading, extracting, and cutting out pages."""
        brief, last = unit.brief, self._last.get(unit.brief.id)
        digests = self.digests(paths)
        if last and not brief.split and (last.paths, last.digests) == (tuple(paths), digests):
            return last
        attached = Attached(self._plan, brief, tuple(paths), digests)
        if piece_path(unit):
            self._add_piece(attached, unit)
        if brief.keys.quoted or not (brief.agent or brief.is_check):
            self._add_whole(attached)
        for model in brief.models:
            with suppress(Faulted):  # whoever asks for that form is told why
                attached.form(model)
        self._last[brief.id] = attached
        return attached

    def has_same_piece(self, unit: Unit, earlier: Mapping[str, str]) -> bool:
        """`earlier` has the digests that its work was made from."""
        if earlier.get(_ORIGIN) == self._origin(unit):
            return True
        try:
            piece = self._piece(unit)
            if earlier.get(_TEXT) != piece.text_digest:
                return False
            return _PICTURE not in earlier or earlier[_PICTURE] == _picture(piece, as_text=False)
        except Faulted:
            return False

    def _add_piece(self, attached: Attached, unit: Unit) -> None:
        attached.digests[_ORIGIN] = self._origin(unit)
        try:
            piece = self._piece(unit)
            picture = _picture(piece, as_text=self._goes_only_as_text(unit.brief))
        except Faulted as error:
            attached.faults.append(error.fault)
            return
        attached.piece = piece
        attached.digests[_TEXT] = piece.text_digest
        if picture:
            attached.digests[_PICTURE] = picture

    def _add_whole(self, attached: Attached) -> None:
        size = 0
        for path in attached.paths:
            try:
                file = self._shelf.open(path, kind_of(path))
                size += len(file.data)
                if size > limits.DOCUMENT_BYTES:
                    limit = f"the limit of {limits.DOCUMENT_BYTES // limits.MB} MB"
                    raise Faulted("bad_input", "too_large", f"with {path}, the unit's documents pass {limit}")
                attached.whole += [Excerpt.whole(part) for part in file.parts]
            except Faulted as error:
                attached.faults.append(error.fault)
            if size > limits.DOCUMENT_BYTES:
                return

    def _goes_only_as_text(self, brief: Brief) -> bool:
        return not any(sends_pdfs(brief, self._plan.provider_of(model)[0]) for model in brief.models)

    def _origin(self, unit: Unit) -> str:
        split, item = unit.brief.split, unit.item
        assert split
        kind = kind_for(unit.brief, item["path"])
        how = (split.pages, split.chars, item["piece"], *([_READING_RULES] if kind else []))
        return digest_of(self._shelf.digest(item["path"], kind), *how)

    def _piece(self, unit: Unit) -> Excerpt:
        split, item = unit.brief.split, unit.item
        assert split
        return pieces.piece(self._shelf.open(item["path"], kind_for(unit.brief, item["path"])), split, item["piece"])


def piece_path(unit: Unit) -> str | None:
    """A unit of a brief with `split` is shown a piece of this file, unless it is a check."""
    if unit.brief.split is None or unit.brief.is_check or unit.id == unit.brief.id:
        return None
    return str(unit.item["path"])


def whole_files(unit: Unit) -> tuple[str, ...]:
    piece_of = piece_path(unit)
    return tuple(entry for entry in unit.context if entry != piece_of) if piece_of else unit.context


def _picture(piece: Excerpt, *, as_text: bool) -> str | None:
    """The digest is of what a piece has beside its text, if a model may see that."""
    if piece.file.kind == "image" or (piece.may_go_as_pdf and (piece.scans or not as_text)):
        return digest(piece.media.data)
    if piece.scans:
        return digest_of([digest(picture.data) for pictures in piece.pictures.values() for picture in pictures])
    return None
