"""The size of a unit's prompt is told as far as it can be without the model's tokenizer."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from haltline.briefs import slots
from haltline.briefs.plan import Brief
from haltline.planner.inputs.facts import UnitInputs
from haltline.planner.inputs.sharing import opening_of_task
from haltline.protocol.messages import Media, Prompt

BYTES_PER_TOKEN = 4
_PICTURE_TOKENS = 1600  # a page, or an image that the provider has scaled down
_PIXELS_PER_TOKEN = 750
_EXACT_SIZES = 20_000


class Size(NamedTuple):
    characters: int  # counted as the ledger counts a prompt that was sent, and with its documents
    fixed: int  # how many of those are the same for every item
    text_tokens: int
    media_tokens: int
    writable_tokens: int  # of the files that it is shown and may change
    waits: bool  # for results that will be added to its prompt
    item_bytes: int  # only if it waits


def tally(counts: Counter[Size], size: Size) -> None:
    """One more unit has this size. Past some thousands of sizes, new ones are rounded, by 1% at most."""
    if len(counts) >= _EXACT_SIZES and size not in counts:
        size = size._replace(
            characters=_rounded(size.characters),
            text_tokens=_rounded(size.text_tokens),
            media_tokens=_rounded(size.media_tokens),
            writable_tokens=_rounded(size.writable_tokens),
            item_bytes=_rounded(size.item_bytes),
        )
    counts[size] += 1


def _rounded(number: int) -> int:
    step = 1 << max(0, number.bit_length() - 7)
    return (number + step // 2) // step * step


def size_of(shown: UnitInputs, words: Prompt, text_bytes: int) -> Size:
    brief = shown.unit.brief
    media = media_tokens(words.media)
    fixed = len(words.system) + len(words.shared.removesuffix(opening_of_task(brief))) + _wording(brief)
    return Size(
        characters=len(words.system) + len(words.shared) + len(words.own) + media * BYTES_PER_TOKEN,
        fixed=fixed,
        text_tokens=text_bytes // BYTES_PER_TOKEN,
        media_tokens=media,
        writable_tokens=shown.material.own.size // BYTES_PER_TOKEN,
        waits=bool(shown.material.upstream.waits_for),
        item_bytes=len(shown.unit.packed) if shown.material.upstream.waits_for else 0,
    )


@lru_cache(maxsize=1)
def _wording(brief: Brief) -> int:
    return len(slots.ANY.sub("", brief.task))


def media_tokens(media: Iterable[Media]) -> int:
    total = 0
    for each in media:
        if each.is_pdf:
            total += each.pages * _PICTURE_TOKENS + each.characters // BYTES_PER_TOKEN
        else:
            total += min(each.width * each.height // _PIXELS_PER_TOKEN, _PICTURE_TOKENS)
    return total
