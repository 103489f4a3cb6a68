import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from msgspec import structs

from haltline.briefs.plan import Brief
from haltline.planner.inputs import prompt
from haltline.planner.inputs.attached.excerpt import Excerpt
from haltline.planner.inputs.sharing import is_named_for_all
from haltline.protocol.config import Provider
from haltline.protocol.dialects.media import takes_images, takes_pdfs
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Media
from haltline.protocol.reply.confidence import least_tokens
from haltline.protocol.wording import some

_MOST_NAMED = 8  # pages or parts, in a message
_NOT_SHOWN = re.compile(r"\[not shown: ([^\]]+)\]")


@dataclass
class Form:
    shared: list[str] = field(default_factory=list)  # the parts of the prompt for the brief's context files
    own: list[str] = field(default_factory=list)  # and for those that its item names, and its piece
    media: list[Media] = field(default_factory=list)
    originals: dict[str, bytes] = field(default_factory=dict)  # the files that `media` comes from, by digest
    contents: list[tuple[str, str]] = field(default_factory=list)  # each path, with a digest of what is sent of it
    left_out: list[str] = field(default_factory=list)
    stored: tuple[str, ...] | None = None  # the digests of its parts, once they are in the ledger

    @cached_property
    def size(self) -> int:
        return sum(len(part.encode(errors="replace")) for part in (*self.shared, *self.own))

    @cached_property
    def least_tokens(self) -> int:
        return sum(map(least_tokens, (*self.shared, *self.own)))

    @cached_property
    def digest(self) -> str:
        """The digest covers what the model sees, without haltline's wording."""
        return digest_of(sorted(self.contents))


NO_FORM = Form(stored=())


def form_of(brief: Brief, provider: Provider, model: str, whole: Sequence[Excerpt], piece: Excerpt | None) -> Form:
    """Faulted is raised if something would be missing from the form."""
    form = Form()
    for excerpt in whole:
        is_shared, first_media = is_named_for_all(brief, excerpt.file.path), len(form.media)
        (form.shared if is_shared else form.own).extend(_add(form, excerpt, brief, provider, model))
        if is_shared and brief.for_each is not None:
            form.media[first_media:] = [structs.replace(media, shared=True) for media in form.media[first_media:]]
    if piece:
        form.own += _add(form, piece, brief, provider, model)
    return form


def sends_pdfs(brief: Brief, provider: Provider) -> bool:
    return takes_pdfs(provider) and brief.keys.documents != "text" and not brief.agent


def _why_no_pictures(brief: Brief, provider: Provider, model: str, *, is_named: bool) -> str | None:
    """An image that the plan names has no other form, so it goes even under `documents: text`."""
    if brief.agent:
        return "a coding agent's prompt takes no images"
    if not takes_images(provider, model):
        return f"{provider.name}/{model} takes no images"
    if brief.keys.documents == "text" and not is_named:
        return "the brief has documents: text"
    return None


def _add(form: Form, excerpt: Excerpt, brief: Brief, provider: Provider, model: str) -> list[str]:
    file = excerpt.file
    why_no_pictures = _why_no_pictures(brief, provider, model, is_named=file.kind == "image" and not file.is_attached)
    if file.kind == "image" and why_no_pictures:
        raise Faulted("bad_input", "no_images", f"{file.path} is an image, and {why_no_pictures}")
    if file.kind == "image" or (excerpt.may_go_as_pdf and sends_pdfs(brief, provider)):
        media = excerpt.media
        form.media.append(media)
        form.originals[file.digest] = file.data
        form.contents.append((file.path, digest(media.data) if excerpt.where else file.digest))
        return [prompt.attached_piece(file.path, excerpt.where)] if excerpt.where and file.has_pages else []

    if excerpt.scans:
        _add_scans(form, excerpt, why_no_pictures)
    elif file.kind and not file.has_text and not file.document.scans:
        raise Faulted("bad_input", "no_text", f"{file.path} has no text; if it holds pictures, save it as a PDF")
    marked = dict.fromkeys(what for source in excerpt.sources for what in _NOT_SHOWN.findall(source.text))
    if marked and file.kind:
        form.left_out.append(
            f"the model is told that these parts of {file.path} are not shown: {some(list(marked), _MOST_NAMED)}"
        )
    form.contents.append((file.path, excerpt.text_digest))
    return [prompt.excerpt(file.path, excerpt.sources, excerpt.where, excerpt.page_word, excerpt.scans)]


def _add_scans(form: Form, excerpt: Excerpt, why_no_pictures: str | None) -> None:
    file, scan = excerpt.file, f"{excerpt.file.path} is mostly picture{_on_pages(excerpt)}, as a scan is"
    if why_no_pictures:
        remedy = "let it go to a model that takes images, or add its text with an OCR program"
        raise Faulted("bad_input", "no_text", f"{scan}, and {why_no_pictures}; {remedy}")
    if not all(excerpt.pictures.values()):
        raise Faulted("bad_input", "no_text", f"{scan}, and {_why_no_model_takes_it(excerpt)}")
    for picture in chain.from_iterable(excerpt.pictures.values()):
        form.media.append(picture)
        form.contents.append((picture.name, digest(picture.data)))
    form.originals[file.digest] = file.data


def _why_no_model_takes_it(excerpt: Excerpt) -> str:
    enclosures = [each for each in excerpt.file.document.enclosures if each.page in excerpt.scans]
    if not enclosures:
        return "what it shows is drawn, and no picture that could be sent; save it as a PDF"
    if not all(each.data for each in enclosures):
        return "it only links to its picture; embed the picture, or save it as a PDF"
    return "no model takes that type of picture; save it as a PDF"


def _on_pages(excerpt: Excerpt) -> str:
    if not excerpt.file.has_pages:
        return ""
    word = excerpt.page_word if len(excerpt.scans) == 1 else f"{excerpt.page_word}s"
    return f" on {word} {some([str(page) for page in excerpt.scans], _MOST_NAMED)}"
