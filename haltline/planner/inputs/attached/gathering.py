"""The documents and the piece of one unit, and whether they are still those that its work was made from."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from haltline.briefs.expand import Unit
from haltline.briefs.plan import Brief, Plan
from haltline.planner.inputs import pieces, prompt
from haltline.planner.inputs.attached.excerpt import Excerpt
from haltline.planner.inputs.attached.forms import Form, form_of
from haltline.planner.inputs.attached.shelf import Shelf
from haltline.planner.workspace.read import Files
from haltline.protocol import limits
from haltline.protocol.dialects.media import too_much
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.messages import Source

# A piece's entries in the stored map of path to digest. No path starts with a slash.
_ORIGIN = "/piece"  # the whole file, and how it is cut. While this is the same, nothing has to be extracted
_TEXT = "/piece/text"
_PICTURE = "/piece/picture"  # its pages as a PDF, or the image
PIECE_ENTRIES = frozenset({_ORIGIN, _TEXT, _PICTURE})


@dataclass
class Attached:
    plan: Plan
    brief: Brief
    paths: tuple[str, ...]  # of the documents among its context files
    digests: dict[str, str]
    whole: list[Excerpt] = field(default_factory=list)
    piece: Excerpt | None = None
    fault: Fault | None = None  # why no model can be sent them
    _forms: dict[str, Form] = field(default_factory=dict)

    @property
    def excerpts(self) -> list[Excerpt]:
        return [*self.whole, self.piece] if self.piece else self.whole

    def sources(self) -> list[Source]:
        return [source for excerpt in self.excerpts for source in excerpt.sources]

    def form(self, model: str, other_bytes: int = 0) -> Form:
        """`other_bytes` is the size of the prompt's other text. Raises Faulted if this model cannot be sent them."""
        if self.fault:
            raise Faulted(self.fault.kind, self.fault.cause, self.fault.message)
        provider, name = self.plan.provider_of(model)
        if provider.name not in self._forms:
            form = form_of(self.brief, provider, [] if self.brief.agent else self.whole, self.piece)
            if self.brief.agent and self.paths:  # it opens them itself
                form.shared.append(prompt.file_list(self.paths, writable=False, by_agent=True))
            self._forms[provider.name] = form
        form = self._forms[provider.name]
        if form.size + other_bytes > limits.SHOWN_BYTES and form.contents:
            limit = f"the limit of {limits.SHOWN_BYTES // limits.MB} MB"
            message = f"with the text of {form.contents[-1][0]}, what the unit is shown passes {limit}"
            raise Faulted("bad_input", "too_large", f"{message}; name fewer files, or use split with smaller pieces")
        if why := too_much(provider, name, form.media, form.size + other_bytes):
            raise Faulted("bad_input", "too_large", why)
        return form


class Attacher:
    """It touches only the workspace, so it may work in a thread."""

    def __init__(self, plan: Plan, files: Files) -> None:
        self._plan, self._shelf = plan, Shelf(files)
        self._last: dict[str, Attached] = {}  # for each brief, since its units often have the same documents

    def digests(self, paths: Sequence[str]) -> dict[str, str]:
        return {path: self._shelf.digest(path) for path in paths}

    def attach(self, unit: Unit, paths: Sequence[str]) -> Attached:
        """All that is slow: reading, extracting, and cutting out pages."""
        brief, last = unit.brief, self._last.get(unit.brief.id)
        digests = self.digests(paths)
        if last and not brief.split and (last.paths, last.digests) == (tuple(paths), digests):
            return last
        attached = Attached(self._plan, brief, tuple(paths), digests)
        try:
            if piece_path(unit):
                digests[_ORIGIN] = self._origin(unit)
                attached.piece = self._piece(unit)
                digests[_TEXT] = attached.piece.text_digest
                if picture := _picture(attached.piece, as_text=brief.keys.documents == "text"):
                    digests[_PICTURE] = picture
            if not brief.agent or brief.keys.quoted:
                attached.whole = self._whole(paths)
        except Faulted as error:
            attached.fault = error.fault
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

    def _whole(self, paths: Sequence[str]) -> list[Excerpt]:
        found, size = [], 0
        for path in paths:
            file = self._shelf.open(path)
            size += len(file.data)
            if size > limits.DOCUMENT_BYTES:
                limit = f"the limit of {limits.DOCUMENT_BYTES // limits.MB} MB"
                raise Faulted("bad_input", "too_large", f"with {path}, the unit's documents pass {limit}")
            found.append(Excerpt.whole(file))
        return found

    def _origin(self, unit: Unit) -> str:
        split, item = unit.brief.split, unit.item
        assert split
        return digest_of(self._shelf.digest(item["path"]), split.pages, split.chars, item["piece"])

    def _piece(self, unit: Unit) -> Excerpt:
        split, item = unit.brief.split, unit.item
        assert split
        return pieces.piece(self._shelf.open(item["path"]), split, item["piece"])


def piece_path(unit: Unit) -> str | None:
    """The file that the unit is shown a piece of. A check is shown nothing."""
    if unit.brief.split is None or unit.brief.is_check or unit.id == unit.brief.id:
        return None
    return str(unit.item["path"])


def _picture(piece: Excerpt, *, as_text: bool) -> str | None:
    """The digest of what a piece has beside its text, if a model may see that."""
    if piece.file.kind == "image" or (piece.may_go_as_pdf and (piece.pictured_pages or not as_text)):
        return digest(piece.media.data)
    return None
