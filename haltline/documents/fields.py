"""Word's fields and content controls give what a reader sees of them, which is often not stored as text."""

import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement

from haltline.documents import symbols
from haltline.documents.lettering import EMPTY_FIELD, Span
from haltline.documents.office import attribute, is_set, mark

HEADING = "field-heading"  # the attribute that we put on the runs of a content control
TICK = "tick"  # the tag that we give to the character of a tick box
SILENT = (
    *("", "XE", "TC", "TA", "RD", "SET", "ASK", "NEXT", "NEXTIF", "SKIPIF", "IF", "ADVANCE", "PRIVATE", "ADDIN"),
    *("PAGE", "NUMPAGES", "SECTIONPAGES", "HYPERLINK", "INCLUDEPICTURE", "SHAPE", "EMBED"),
    *("DOCPROPERTY", "DOCVARIABLE", "TITLE", "SUBJECT", "KEYWORDS", "COMMENTS"),  # with no result, these are blank
)
ANSWERS = ("text", "date", "dropDownList", "comboBox", "checkbox")
GIVEN_NAME = re.compile(r"[^\W\d_]*\d+|_.*|")  # Word calls them Check1, Text2 and so on, in its own language.


@dataclass
class Field:
    form: Element | None
    code: str = ""
    has_result: bool = False
    spans: list[Span] = field(default_factory=list)  # what has come since it began, or since its result did


class Fields:
    """A field is a beginning, a code, a separator, a result and an end, which may lie in different paragraphs."""

    def __init__(self) -> None:
        self.open: list[Field] = []

    def shown(self, span: Span) -> list[Span]:
        """The result of a field inside another's code is not seen."""
        for one in reversed(self.open):
            if not one.has_result:
                one.spans.append(span)
                return []
        if self.open and (form := self.open[-1].form) is not None:
            self.open[-1].spans.append(span)
            return [span._replace(field=_heading(_name(form)))]
        return [span]

    def add_code(self, code: str) -> None:
        if self.open:
            self.open[-1].code += code

    def step(self, character: Element) -> Span:
        """At its end, a field gives whatever its result did not hold."""
        kind = attribute(character, "fldCharType")
        if kind == "begin":
            self.open.append(Field(character.find("ffData")))
        elif self.open and kind == "separate":
            self.open[-1].has_result, self.open[-1].spans = True, []
        elif self.open:
            ended = self.open.pop()
            if ended.form is not None:
                return _answer(ended.form, ended.has_result and any(span.text.strip() for span in ended.spans))
            return Span("" if ended.has_result else without_result(ended.code))
        return Span("")

    def unended(self) -> list[Span]:
        """A field that never ends must not swallow the rest of the text."""
        spans = [span for one in self.open if not one.has_result for span in one.spans]
        self.open = []
        return spans


def _answer(form: Element, is_written_out: bool) -> Span:
    name = _name(form)
    if (box := form.find("checkBox")) is not None:
        return Span(_tick(box.find("default" if box.find("checked") is None else "checked"), name))
    if is_written_out:
        return Span("")
    chosen = attribute(form.find("ddList/result"), "val") or attribute(form.find("ddList/default"), "val") or "0"
    entries = dict(enumerate(form.findall("ddList/listEntry")))
    if value := (attribute(entries.get(int(chosen)), "val") or "").strip():
        return Span(value, field=_heading(name), is_apart=True)
    return Span(mark(_heading(name, is_empty=True)))


def _name(form: Element) -> str:
    name = attribute(form.find("name"), "val") or ""
    return "" if GIVEN_NAME.fullmatch(name) else name


def _heading(name: str, *, is_empty: bool = False) -> str:
    """The value of a field that has no name is plain text."""
    name = " ".join(re.sub(r"[\[\]:]", " ", name).split())
    if is_empty:
        return f"{EMPTY_FIELD} {name}".strip()
    return f"field {name}" if name else ""


def without_result(code: str) -> str:
    kind, _, rest = code.strip().partition(" ")
    kind = kind.upper()
    if kind in ("MACROBUTTON", "GOTOBUTTON"):
        return rest.strip().partition(" ")[2].strip()
    if kind == "SYMBOL" and (found := re.match(r'\s*(0x[0-9a-fA-F]{1,4}|\d{1,4})\b(?:.*\\f\s*"([^"]+)")?', rest)):
        return symbols.as_drawn(chr(int(found[1], 16 if "x" in found[1] else 10)), found[2])
    if kind in SILENT or (kind == "SEQ" and "\\h" in rest):
        return ""
    return mark("not shown", f"the field {code.strip()[:200]}")


def settle_controls(root: Element) -> None:
    """A content control can lie around runs, paragraphs, cells or rows, so its runs are changed before any is read."""
    for control in list(root.iter("sdt")):
        runs = control.findall("sdtContent//r")
        name = _control_name(control)
        if (box := control.find("sdtPr/checkbox")) is not None:
            _show_tick(control, runs, _tick(box.find("checked"), name))
        elif heading := _heading(name, is_empty=is_set(control.find("sdtPr/showingPlcHdr"))):
            for run in runs:
                run.set(HEADING, heading)


def _control_name(control: Element) -> str:
    """Only a control that takes an answer counts. One that shows the file's title or author does not."""
    if "Properties" in (attribute(control.find("sdtPr/dataBinding"), "xpath") or ""):
        return ""
    takes_answer = any(setting.tag in ANSWERS for setting in control.iterfind("sdtPr/*"))
    return (attribute(control.find("sdtPr/alias"), "val") or "") if takes_answer else ""


def _show_tick(control: Element, runs: list[Element], tick: str) -> None:
    """The tick takes the place of the box's one character."""
    for run in runs:
        for child in run:
            if child.tag == "sym" or (child.tag == "t" and child.text):
                text = child.text or ""
                is_box = len(text) <= 1 or not text[0].isalnum()
                child.tag, child.text = TICK, tick + (text[1:] if is_box else f" {text}")
                return
    SubElement(SubElement(control, "r"), TICK).text = tick


def _tick(setting: Element | None, name: str) -> str:
    return mark("ticked" if is_set(setting) else "not ticked", name)
