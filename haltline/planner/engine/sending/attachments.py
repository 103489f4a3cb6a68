"""PDFs and images can turn up during an attempt: in a tool's result, or in a coding agent's request.

A result is stored with every file that can be read. Which of them are sent is settled for each request, because a
conversation may go on with another provider. Reading takes time, so all of this is called in a thread.
"""

from msgspec import structs

from haltline import documents
from haltline.planner.engine.sending.prices import text_bytes
from haltline.protocol.config import Provider
from haltline.protocol.dialects.media import takes_pdfs, too_much
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Media, Request, ToolResult
from haltline.subagents.coding.refusals import unaccountable
from haltline.subagents.tools.results import bounded


def measured_result(result: ToolResult) -> tuple[ToolResult, list[str]]:
    """The files get their pages and pixels. The list says why any was left out, and so does the result's text."""
    media, reasons = [], []
    for each in result.media:
        try:
            media.append(_measured(each))
        except Faulted as error:
            reasons.append(error.fault.message)
        except OSError as error:  # the call has been made, so its result must go on record
            reasons.append(f"{each.name} could not be read on this machine ({error.strerror})")
    output = "\n".join([result.output, *map(_left_out, reasons)])
    return structs.replace(result, output=output, media=tuple(media)), reasons


def measured_forwarded(request: Request) -> Request:
    """The body holds the files, so only their sizes are kept. A PDF whose pages are not known raises Faulted."""
    assert request.forwarded
    media = []
    for each in request.forwarded.media:
        try:
            measured = _measured(each)
        except Faulted as error:
            if each.is_pdf:
                raise unaccountable(f"holds a PDF that cannot be measured ({error.fault.message})") from None
            measured = each  # an image has a bound whatever its size
        media.append(structs.replace(measured, data=b""))
    return structs.replace(request, forwarded=structs.replace(request.forwarded, media=tuple(media)))


def fitted(request: Request, provider: Provider, *, only_text: bool) -> tuple[Request, list[str]]:
    """The request keeps those files of its tool results that the provider takes. The list says why any was left out.

    Earlier files come first, so that a request begins as the one before it did.
    """
    size, taken = text_bytes(request), list(request.prompt.media)
    reasons: list[str] = []

    def fit(result: ToolResult) -> ToolResult:
        texts, kept = [result.output], []
        for each in result.media:
            as_text = each.is_pdf and (only_text or not takes_pdfs(provider) or _is_restricted(each))
            if as_text:
                text, reason = _text_of(each)
                texts.append(text)
            elif only_text:
                reason = f"{each.name} is an image, and the brief has documents: text"
            else:
                reason = too_much(provider, request.model, [*taken, each], size)
            if reason:
                texts.append(_left_out(reason))
                reasons.append(reason)
            elif not as_text:
                taken.append(each)
                kept.append(each)
        return structs.replace(result, output="\n".join(filter(None, texts)), media=tuple(kept))

    rounds = []
    for each in request.rounds:
        results = {index: fit(each.results[index]) for index in sorted(each.results)}
        rounds.append(structs.replace(each, results=results))
    return structs.replace(request, rounds=rounds), reasons


def _read(media: Media) -> documents.Document:
    """The reader goes by a name's ending, and finds an image's true type in its content."""
    if documents.kind_of(media.name) == ("pdf" if media.is_pdf else "image"):
        return documents.read(media.name, media.data)
    return documents.read(media.name + (".pdf" if media.is_pdf else ".png"), media.data)


def _is_restricted(pdf: Media) -> bool:
    try:
        return _read(pdf).is_restricted
    except Faulted:  # it was stored where the extra was installed
        return False


def _measured(media: Media) -> Media:
    found = _read(media)
    characters = sum(map(len, found.pages))
    return Media(media.name, found.media_type, media.data, len(found.pages), characters, found.width, found.height)


def _text_of(pdf: Media) -> tuple[str, str | None]:
    """The second value says why some or all of the text is missing."""
    try:
        found = _read(pdf)
    except Faulted as error:  # it was stored where the extra was installed
        return "", error.fault.message
    pages = [f"[{pdf.name}, page {number}]\n{text}" for number, text in enumerate(found.pages, 1) if text.strip()]
    scans = f"{pdf.name} goes as text, and {len(found.scans)} of its {len(found.pages)} pages are scans"
    return bounded("\n".join(pages)), scans if found.scans else None


def _left_out(reason: str) -> str:
    return f"[left out: {reason}]"
