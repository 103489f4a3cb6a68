"""Form fields, notes and strike-outs lie on top of a PDF's page, and are no part of its text."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from haltline.documents.pdf_geometry import Box

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_PASSWORD = 1 << 13
_SAY_NOTHING = {raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP}
_EMPHASIS = {raw.FPDF_ANNOT_HIGHLIGHT, raw.FPDF_ANNOT_UNDERLINE, raw.FPDF_ANNOT_SQUIGGLY}


@dataclass
class Annotations:
    """The boxes are as the file gives them, before the page is turned."""

    fields: list[tuple[Box, str]] = field(default_factory=list)
    notes: list[tuple[Box, str]] = field(default_factory=list)
    struck: list[Box] = field(default_factory=list)
    has_drawn_ones: bool = False  # They become part of the page when it is flattened, and are read with it.


def take(page: pdfium.PdfPage) -> Annotations:
    """Those that are put into words here are hidden, so that flattening the page does not show them twice."""
    found = Annotations()
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, number)
        kind, flags = raw.FPDFAnnot_GetSubtype(annotation), raw.FPDFAnnot_GetFlags(annotation)
        if annotation and not flags & _UNSEEN and kind not in _SAY_NOTHING and _add(found, page, annotation, kind):
            found.has_drawn_ones = True
        else:
            raw.FPDFAnnot_SetFlags(annotation, flags | raw.FPDF_ANNOT_FLAG_HIDDEN)
        raw.FPDFPage_CloseAnnot(annotation)
    return found


def in_mark(text: str) -> str:
    """A bracket or a line's end would seem to end the mark."""
    return " ".join(text.replace("[", "(").replace("]", ")").split())


def _add(found: Annotations, page: pdfium.PdfPage, annotation: Any, kind: int) -> bool:
    """The answer is whether what the annotation draws is still to be read."""
    rectangle = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, rectangle)
    box = _box([rectangle.left, rectangle.right], [rectangle.bottom, rectangle.top])
    is_drawn = bool(raw.FPDFAnnot_HasKey(annotation, b"AP"))
    if kind == raw.FPDF_ANNOT_WIDGET:
        if not box.area:  # such as a signature that is not displayed
            return False
        mark, says_all = _field(page.pdf.formenv, annotation)
        if mark:
            found.fields.append((box, mark))
        return is_drawn and not says_all
    words = in_mark(_value(annotation, b"Contents"))
    if words and not (kind == raw.FPDF_ANNOT_FREETEXT and is_drawn):
        found.notes.append((box, f"[note: {words}]"))
    if kind == raw.FPDF_ANNOT_STRIKEOUT:
        found.struck += _quadrilaterals(annotation) or [box]
    elif kind == raw.FPDF_ANNOT_FILEATTACHMENT:
        found.notes.append((box, "[not shown: an attached file]"))
    elif kind == raw.FPDF_ANNOT_STAMP and (name := in_mark(_value(annotation, b"Name"))).isalpha():
        found.notes.append((box, f"[note: stamped {name}]"))
        return is_drawn
    elif kind != raw.FPDF_ANNOT_TEXT and kind not in _EMPHASIS:
        if not is_drawn and not words:
            found.notes.append((box, "[not shown: an annotation]"))
        return is_drawn
    return False


def _field(form: Any, widget: Any) -> tuple[str, bool]:
    """The answer is the field's mark, and whether that says all that the field draws."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget) if form else -1
    state = _value(widget, b"AS")
    if kind < 0:  # Tools that merge PDFs often lose the list of fields, and keep what each one draws.
        name = in_mark(_value(widget, b"T")) or "with no name"
        if state:
            return _tick(name, is_on=state != "Off"), True
        value = in_mark(_value(widget, b"V"))
        return (f"[field {name}: {value}]", True) if value else ("", False)
    name = _text(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget).strip()
    name = in_mark(name or _text(raw.FPDFAnnot_GetFormFieldName, form, widget)).rstrip(":").replace(": ", " - ")
    value = _text(raw.FPDFAnnot_GetFormFieldValue, form, widget)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        choice = in_mark(_text(raw.FPDFAnnot_GetFormFieldExportValue, form, widget))
        is_one_of_several = raw.FPDFAnnot_GetFormControlCount(form, widget) > 1
        is_on = state != "Off" if state else _value(widget, b"V") not in ("", "Off")
        return _tick(f"{name} = {choice}" if is_one_of_several else name, is_on=is_on), True
    if kind == raw.FPDF_FORMFIELD_PUSHBUTTON:
        return "", False
    if kind == raw.FPDF_FORMFIELD_SIGNATURE:
        return f"[not shown: the signature field {name}]", False
    if raw.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD:
        return f"[not shown: the password field {name}]", True
    if kind in (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX):
        options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
        chosen = [number for number in options if raw.FPDFAnnot_IsOptionSelected(form, widget, number)]
        value = "; ".join(_text(raw.FPDFAnnot_GetOptionLabel, form, widget, number) for number in chosen) or value
    if not value.strip():
        return f"[empty field {name}]", False
    # A script may display 0.15 as 15%.
    script = _text(raw.FPDFAnnot_GetFormAdditionalActionJavaScript, form, widget, raw.FPDF_ANNOT_AACTION_FORMAT)
    return f"[field {name}: {in_mark(value)}]", not script


def _tick(name: str, *, is_on: bool) -> str:
    return f"[{'ticked' if is_on else 'not ticked'}: {name}]"


def _quadrilaterals(annotation: Any) -> list[Box]:
    boxes, quad = [], raw.FS_QUADPOINTSF()
    for number in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        raw.FPDFAnnot_GetAttachmentPoints(annotation, number, quad)
        boxes.append(_box([quad.x1, quad.x2, quad.x3, quad.x4], [quad.y1, quad.y2, quad.y3, quad.y4]))
    return boxes


def _box(xs: list[float], ys: list[float]) -> Box:
    return Box(min(xs), min(ys), max(xs), max(ys))


def _value(annotation: Any, key: bytes) -> str:
    return _text(raw.FPDFAnnot_GetStringValue, annotation, key)


def _text(getter: Callable[..., int], *arguments: Any) -> str:
    length = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(length)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), length)
    return buffer.raw[:-2].decode("utf-16-le", errors="replace")
