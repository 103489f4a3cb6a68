from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import structs

from haltline.briefs.plan import Brief
from haltline.planner.inputs import prompt
from haltline.planner.inputs.attached.excerpt import Excerpt
from haltline.protocol.config import Provider
from haltline.protocol.dialects.media import takes_images, takes_pdfs
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Media
from haltline.protocol.reply.confidence import least_tokens
from haltline.protocol.wording import some

_MOST_NAMED = 8  # pages, in a message


@dataclass
class Form:
    shared: list[str] = field(default_factory=list)  # the parts of the prompt for its context files
    own: list[str] = field(default_factory=list)  # and for its piece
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


def form_of(brief: Brief, provider: Provider, whole: Sequence[Excerpt], piece: Excerpt | None) -> Form:
    """Faulted is raised if something would be missing from the form."""
    form = Form()
    for excerpt in whole:
        form.shared += _add(form, excerpt, brief, provider)
    if brief.for_each is not None and not brief.names_context_by_item:
        form.media = [structs.replace(media, shared=True) for media in form.media]
    if piece:
        form.own += _add(form, piece, brief, provider)
    return form


def why_pdfs_go_as_text(brief: Brief, provider: Provider) -> str | None:
    if brief.agent:
        return "a coding agent is told its piece as text"
    if not takes_pdfs(provider):
        return f'provider "{provider.name}" takes no PDFs'
    if brief.keys.documents == "text":
        return "the brief has documents: text"
    return None


def _add(form: Form, excerpt: Excerpt, brief: Brief, provider: Provider) -> list[str]:
    file, why_text = excerpt.file, why_pdfs_go_as_text(brief, provider)
    if file.kind == "image" and (brief.agent or not takes_images(provider)):
        who = "a coding agent's prompt" if brief.agent else f'provider "{provider.name}"'
        raise Faulted("bad_input", "no_images", f"{file.path} is an image, and {who} takes none")
    if file.kind == "image" or (excerpt.may_go_as_pdf and not why_text):
        media = excerpt.media
        form.media.append(media)
        form.originals[file.digest] = file.data
        form.contents.append((file.path, digest(media.data) if excerpt.where else file.digest))
        return [prompt.attached_piece(file.path, excerpt.where)] if excerpt.where else []

    _require_text(excerpt, why_text or "the brief splits by chars")
    if excerpt.pictured_pages:  # slides often hold only a picture, and a deck can go in no other way
        form.left_out.append(f"{file.path} has only pictures on {_named(excerpt)}, which are not shown")
    form.contents.append((file.path, excerpt.text_digest))
    return [prompt.excerpt(file.path, excerpt.sources, excerpt.where, excerpt.page_word, excerpt.pictured_pages)]


def _require_text(excerpt: Excerpt, why_text: str) -> None:
    file = excerpt.file
    if file.kind == "pdf" and (excerpt.pictured_pages or not file.has_text):
        where = f" on {_named(excerpt)}" if file.has_text else ""
        message = (
            f"{file.path} has no text{where}, as with a scan, and would go as text because {why_text}; "
            "send it as a PDF to a model that takes them, or add its text with an OCR program"
        )
        raise Faulted("bad_input", "no_text", message)
    if file.kind and not file.has_text:
        message = f"{file.path} has no text; if it holds pictures, save it as a PDF"
        raise Faulted("bad_input", "no_text", message)


def _named(excerpt: Excerpt) -> str:
    pages = excerpt.pictured_pages
    word = excerpt.page_word if len(pages) == 1 else f"{excerpt.page_word}s"
    return f"{word} {some([str(page) for page in pages], _MOST_NAMED)}"
