"""Tick boxes and other controls float above a sheet's cells. Every version of Excel writes them in the old VML."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

_STATES = {"0": "[not ticked]", "2": "[not shown: a box that is half ticked]"}
_UNREAD = {"Drop": "the choice in a list", "List": "the choice in a list", "Pict": "an embedded object"}


class Control(NamedTuple):
    text: str
    is_tick_box: bool = False
    cell: tuple[int, int] | None = None  # the line and the column that it lies over


def read_controls(markup: bytes) -> Iterator[Control]:
    if b"<!DOCTYPE" in markup.replace(b"\0", b""):
        raise ValueError("it has a DOCTYPE")
    try:
        root = ElementTree.fromstring(markup.replace(b"<br>", b" "))  # Excel leaves that tag open
    except ElementTree.ParseError:
        yield Control("[not shown: the sheet's tick boxes and other controls]")
        return
    for shape in root.iterfind(".//{*}ClientData/.."):
        data = next(shape.iterfind("{*}ClientData"))
        kind, anchor = data.get("ObjectType", ""), data.findtext("{*}Anchor")
        if kind == "Note" or "visibility:hidden" in shape.get("style", "").replace(" ", ""):
            continue
        label = " ".join("".join(text for box in shape.iterfind("{*}textbox") for text in box.itertext()).split())
        if is_tick_box := kind in ("Checkbox", "Radio"):
            text = f"{_STATES.get(data.findtext('{*}Checked', '0').strip(), '[ticked]')} {label}".strip()
        else:
            text = label or f"[not shown: {_UNREAD.get(kind, 'a control')}]"
        yield Control(text, is_tick_box, _cell_under(anchor) if anchor else None)


def _cell_under(anchor: str) -> tuple[int, int]:
    """A control often starts just outside its cell. Offsets are in pixels, some 20 to a row and 64 to a column."""
    left, left_offset, top, top_offset, right, _, bottom, bottom_offset = (
        int(float(each)) for each in anchor.split(",")
    )
    middle = (top + min(top_offset, 19) / 20 + bottom + min(bottom_offset, 19) / 20) / 2
    starts_early = right > left and left_offset > 56
    return int(middle) + 1, left + 1 + starts_early
