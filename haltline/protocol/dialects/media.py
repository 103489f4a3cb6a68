"""These rules say which PDFs and images a provider takes, and the most tokens that they can cost."""

import math
import re
from collections.abc import Callable, Sequence

from haltline.protocol.config import Provider
from haltline.protocol.dialects import media_limits
from haltline.protocol.dialects.media_limits import MediaLimits
from haltline.protocol.dialects.table import dialect_of
from haltline.protocol.messages import Media

_PART_BYTES = 200  # of the JSON and the label around one file
_PART_TOKENS = 100  # that a provider may put around an image or a page

_PATCH = 28  # pixels a side for one token. OpenAI's 32, at 1.2 tokens each, comes to less
_CLAUDE_PICTURE = 4784  # Claude scales a picture down to at most so many patches
_ANY_PICTURE = 6500  # some models cost the same at any size. The dearest known is Llama 3.2, with 4 tiles of 1,601
_MINI_BASE, _MINI_TILE, _MINI_TILES = 2833, 5667, 8  # gpt-4o-mini, in tiles of 512 pixels a side
_PAGE_TEXT = 3000  # what a provider may read from a page that has no text of its own
_CHARACTER = 3  # a token is at least a byte, and UTF-8 has this many for a character of a living script


def takes_pdfs(provider: Provider) -> bool:
    return provider.api not in dialect_of(provider).no_pdfs_on


def takes_images(provider: Provider, model: str) -> bool:
    """The built-in local server loads a model's weights for text, and none for pictures."""
    blind_models = dialect_of(provider).blind_models
    return not (provider.local or (blind_models and re.search(blind_models, model)))


def too_much(provider: Provider, model: str, media: Sequence[Media], text_bytes: int) -> str | None:
    """The answer says why the provider would refuse these files with so much text. It names a file and the limit."""
    if not media:
        return None
    dialect = dialect_of(provider)
    limits = media_limits.CLAUDE_ON.get(provider.platform or "") or dialect.media
    who = f'provider "{provider.name}"'
    images = [each for each in media if not each.is_pdf]
    if images and not takes_images(provider, model):
        return f"{images[0].name} is an image, and {model} takes none"
    pdfs = [each for each in media if each.is_pdf]
    if pdfs and not takes_pdfs(provider):
        return f"{pdfs[0].name} is a PDF, and {who} takes none"
    for image in images:
        if problem := _image_problem(image, len(images), limits, who):
            return problem
    return _total_problem(media, text_bytes, model, limits, who)


def most_tokens(media: Media, model: str, dialect: str | None) -> int:
    """A page is billed as its picture and its text, and an image of unknown size as a page's picture."""
    label = len(media.name.encode()) * 2  # in the text before the part, and in the part
    if not media.is_pdf:
        return label + _PART_TOKENS + _picture_tokens(media.width, media.height, model, dialect)
    pictures = media.pages * (_PART_TOKENS + _picture_tokens(0, 0, model, dialect))
    return label + pictures + max(media.characters * _CHARACTER, media.pages * _PAGE_TEXT)


def _picture_tokens(width: int, height: int, model: str, dialect: str | None) -> int:
    """A size of 0 stands for one that the provider chooses."""
    patches = math.ceil(width / _PATCH) * math.ceil(height / _PATCH)
    if "claude" in model or dialect == "anthropic":
        return min(patches or _CLAUDE_PICTURE, _CLAUDE_PICTURE)
    most = max(patches, _ANY_PICTURE)
    hides_its_model = dialect == "azure" and not re.match(r"gpt-?(4\.?1|[5-9])|o\d", model)  # a deployment's name
    if "4o-mini" in model or hides_its_model:
        tiles = math.ceil(width / 512) * math.ceil(height / 512)
        return max(most, _MINI_BASE + _MINI_TILE * min(tiles or _MINI_TILES, _MINI_TILES))
    return most


def _image_problem(image: Media, count: int, limits: MediaLimits, who: str) -> str | None:
    if image.media_type not in limits.image_types:
        return f"{image.name} is {image.media_type}, and {who} takes only {', '.join(limits.image_types)}"
    if limits.image_bytes and _encoded(image) > limits.image_bytes:
        size, limit = _megabytes(_encoded(image)), _megabytes(limits.image_bytes)
        return f"{image.name} is {size} as base64, and {who} takes at most {limit} for an image"
    size, side = f"{image.name} is {image.width:,} by {image.height:,} pixels", max(image.width, image.height)
    if limits.pixels and image.width * image.height > limits.pixels:
        return f"{size}, and {who} takes at most {limits.pixels:,} pixels in an image"
    if limits.side and side > limits.side:
        return f"{size}, and {who} takes at most {limits.side:,} a side"
    if limits.side_among_many:
        many, smaller = limits.side_among_many
        if count > many and side > smaller:
            return f"{size}, and {who} takes at most {smaller:,} a side in a request with more than {many} images"
    return None


def _total_problem(media: Sequence[Media], text_bytes: int, model: str, limits: MediaLimits, who: str) -> str | None:
    most_pages = next((pages for models, pages in limits.pages_by_model if re.search(models, model)), limits.pages)
    size, pdf_size, pages, images = text_bytes, 0, 0, 0
    for each in media:
        size += _encoded(each) + _PART_BYTES
        if each.is_pdf:
            pdf_size += len(each.data)
            pages += each.pages
        else:
            images += 1
        totals: list[tuple[int, int | None, Callable[[int], str], str]] = [
            (size, limits.request_bytes, _megabytes, "as base64"),
            (pdf_size, limits.pdf_bytes, _megabytes, "of PDFs"),
            (pages + images, most_pages, str, "pages and images"),
            (images, limits.images, str, "images"),
        ]
        for total, limit, written, what in totals:
            if limit and total > limit:
                has = f"with {each.name} the request has {written(total)} {what}"
                return f"{has}, and {who} takes at most {written(limit)} for {model}"
    return None


def _encoded(media: Media) -> int:
    return math.ceil(len(media.data) / 3) * 4


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.2f} MB"
