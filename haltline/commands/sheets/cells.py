"""A cell that has come back is compared with the value that was written there. It is the same, changed, or unclear.

Whatever a spreadsheet could have done by itself is no change. A change that it may have spoiled is unclear.
"""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime, time
from decimal import Context, Decimal
from enum import Enum
from typing import Any

from haltline.briefs.tables.book import EPOCH_1900
from haltline.briefs.tables.sheet import Cell
from haltline.commands.sheets import spelling
from haltline.commands.sheets.fields import Field, kind_of
from haltline.commands.sheets.saved import Saved
from haltline.protocol import strict_json
from haltline.protocol.sheets import CUT, as_cell, with_plain_line_ends
from haltline.protocol.texts import text_of
from haltline.runs.corrections import field_changes

_ERROR = re.compile(r"#{3,}|#[A-ZÀ-Ü/0!?¡¿]+[!?]|#N/?[AV]|Err:\d{3}")
_STAND_IN = re.compile(r"\[credential \S+ \d+:\d+\]|\[redacted[^\]]*\]|\\x[0-9a-f]{2}|\\u20[26][0-9a-f]")
_STRUCK = "[struck out: "
_FOREIGN = re.compile(r"[^\x00-\x7f]+")
# Text of another code page gives these when it is read as Windows-1252.
_MISDECODED = re.compile(r"[^\x00-\x7f]{3}|[^\x00-\x7fÀ-ÖØ-öø-ÿ€£°§«»“”„\u2018\u2019\u2013—…\xa0]")
_CODE_PAGES = ("cp1252", "latin-1", "cp1250", "cp1251", "mac-roman", "cp932", "gb18030")
_UTF_8_AS_LATIN = re.compile("[ÂÃÐÑ][\xa1-\xbf]|â€")
_UNDEFINED = re.compile("[\x80-\xa0\ufffd]")  # Programs differ in what they make of these.
_GUARDED = re.compile(r"'(\s|[=+\-@\uff1d\uff0b\uff0d\uff20])")
_MONTH = r"(?:jan|feb|m[aäá]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*"
_PART_OF_A_DATE = re.compile(rf"\d+[-/.]\d+\.?|\d+[-/. ]*{_MONTH}|{_MONTH}[-/. ]*\d+", re.IGNORECASE)
_SHOWN_DIGITS = 9  # A spreadsheet shows at least so many of a number that nobody has given a format.
_KEPT_DIGITS = 15
_AS_UTF_8 = 'save the sheet as "CSV UTF-8" or as a workbook, and look at this cell again'
_AS_TEXT = "put an apostrophe before the text that you mean, and save it with that"


class Found(Enum):
    UNTOUCHED = "untouched"
    RESPELLED = "respelled"
    REMOVED = "removed"  # The field is to be left out of the result.


class Unclear(Exception):
    """The message follows the cell's text in a sentence."""


class CellReader:
    """It must `learn` from all cells of a sheet before it reads any, since they decide what 1,200 or 5/7/24 is."""

    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._mark, self._order = spelling.Habit(), spelling.Habit()
        self._is_garbled = False

    def learn(self, cell: Cell, written: Any) -> None:
        shown = _shown(written)
        if cell.kind == "number" or _tidy(cell.text) == shown:
            return
        if kind_of(written) == "number":
            self._mark.learn(spelling.numbers(cell.text), Decimal(shown))
        elif len(days := set(spelling.moments(shown).values())) == 1:
            self._order.learn(spelling.moments(cell.text), days.pop())
        self.learn_encoding(cell, written)

    def learn_encoding(self, cell: Cell, written: Any) -> None:
        shown = _shown(written)
        text = _unguarded(cell, shown).text
        if text not in (shown, _through_code_page(shown)) and self._is_recoded(text, shown):
            self._is_garbled = True

    def read(self, cell: Cell, written: Any, field: Field) -> Any:
        """The answer is the new value, or one of `Found`. This can raise Unclear."""
        shown = _shown(written)
        cell = _unguarded(cell, shown)
        text = cell.text
        if text == shown:
            return Found.UNTOUCHED
        if cell.kind == "error" or _ERROR.fullmatch(text):
            raise Unclear("is a spreadsheet's error or a formula with no result; type the value itself")
        if not text:
            return _emptied(field)
        if self._is_recoded(text, shown) or text == shown.removeprefix("'"):
            return Found.RESPELLED
        self._require_whole(text, shown)
        value = self._value(cell, written, field)
        return value if any(field_changes(written, value)) else Found.RESPELLED

    def _value(self, cell: Cell, written: Any, field: Field) -> Any:
        text = cell.text
        for choice in field.choices:
            if text == _shown(choice):
                return choice
        kinds = set(field.kinds) - {"null"} or {kind_of(written)}
        if kinds == {"null"}:  # Nothing says what it is to be.
            kinds = {"string", "array", "object", *(["number"] if cell.kind != "text" and text[0] != "0" else [])}
        if text == "null" and "null" in field.kinds:
            return None
        if len(kinds) > 1 and isinstance(written, str) and self._is_respelled(cell, _shown(written)):
            return written
        if kinds & {"array", "object"} and (text.startswith(("[", "{")) or kinds <= {"array", "object"}):
            return _json(text)
        if kinds & {"number", "integer"} and (spelling.numbers(text) or not kinds & {"string", "boolean"}):
            return self._number(cell, written, is_whole="number" not in kinds)
        if "boolean" in kinds and (truth := spelling.truth(text)) is not None:
            return truth
        if "string" not in kinds:
            raise Unclear("is neither true nor false")
        return self._text(cell, written, field)

    def _number(self, cell: Cell, written: Any, *, is_whole: bool) -> Any:
        readings = {".": Decimal(cell.text)} if cell.kind == "number" else spelling.numbers(cell.text)
        if not readings:
            raise Unclear("is not a number")
        old = Decimal(_shown(written)) if kind_of(written) == "number" else None
        if cell.text.endswith("%") and old not in readings.values():
            raise Unclear("can be a share or a number of percent; write it without the sign")
        meanings = self._mark.meanings(readings, old)
        if len(meanings) > 1 and is_whole and min(meanings, key=abs) % 1:
            meanings = {max(meanings, key=abs)}
        if len(meanings) > 1 and self._saved.delimiter == "," and "." in cell.text:  # as the sheet itself spells them
            meanings = {readings["."]}
        if len(meanings) > 1:
            low, high = (f"{each.normalize():f}" for each in sorted(meanings, key=abs))
            raise Unclear(f"can be {low} or {high}; write it with no separator of thousands, or with 4 decimals")
        (number,) = meanings
        if old is not None and _is_shortened(cell.text, number, old):
            return written
        looks_grouped = self._mark.way == "," and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", _shown(written))
        if looks_grouped and cell.kind == "any" and cell.text == _shown(written).replace(".", ""):
            raise Unclear(f"may be the spreadsheet's reading of {written}; if you mean it, write {cell.text},0")
        if abs(number) >= 10**11:
            _require_all_digits(cell)
        return int(number) if number == number.to_integral_value() else float(number)

    def _text(self, cell: Cell, written: Any, field: Field) -> Any:
        text, shown = cell.text, _shown(written)
        if field.format == "date":
            return self._date(cell, shown)
        if cell.kind != "text":  # A workbook's cell of text holds just what was typed.
            if self._is_respelled(cell, shown):
                return written
            if not field.choices:
                _require_unspoiled(cell, shown)
            if _is_iso_date(shown) and spelling.moments(text):
                return self._date(cell, shown)
        words = [each for each in field.choices if isinstance(each, str)]
        alike = [each for each in words if each.casefold() == text.casefold() or self._is_respelled(cell, each)]
        return alike[0] if len(alike) == 1 else text

    def _date(self, cell: Cell, shown: str) -> str:
        old = datetime.fromisoformat(shown) if _is_iso_date(shown) else None
        if old and cell.text == str((old - EPOCH_1900).days):
            return shown
        meanings = sorted(self._order.meanings(spelling.moments(cell.text), old))
        if len(meanings) > 1:
            raise Unclear(f"can be {' or '.join(str(each.date()) for each in meanings)}; write it in that way")
        if not meanings or meanings[0].time() != time():
            raise Unclear("is not a date; write it as year-month-day")
        if old and not re.search(r"\d{4}", cell.text) and meanings[0].strftime("%y%m%d") == old.strftime("%y%m%d"):
            return shown  # Only its century is not shown.
        return meanings[0].date().isoformat()

    def _is_respelled(self, cell: Cell, shown: str) -> bool:
        """The text that was written looked like a number, a time or a truth value, and was taken for one."""
        text = cell.text
        if cell.kind == "text":
            return False
        if shown.casefold() in ("true", "false"):
            return text.isupper() and spelling.truth(text) == spelling.truth(shown)
        if (at := spelling.clock(shown)) is not None:
            return at == spelling.clock(text)
        if _is_iso_date(shown):
            return text == str((datetime.fromisoformat(shown) - EPOCH_1900).days)
        if olds := spelling.moments(shown).values():
            news = spelling.moments(text).values()
            is_swapped = text != shown and sorted(text) == sorted(shown) and not text[:4].isdigit()
            return not is_swapped and any(new in (old, old.replace(second=0)) for old in olds for new in news)
        adds_a_currency = any(unicodedata.category(each) == "Sc" and each not in shown for each in text)
        if adds_a_currency or re.match(r"0\d|\+", text):  # No spreadsheet does that by itself.
            return False
        before, after = spelling.numbers(shown).values(), spelling.numbers(text).values()
        return any(_is_shortened(text, new, old) for old in before for new in after)

    def _is_recoded(self, text: str, shown: str) -> bool:
        """Only the letters outside ASCII differ, and in a way that an encoding explains."""
        if shown.isascii():
            return False
        for encoding in _CODE_PAGES:  # It was UTF-8, and was opened as something else.
            garbled = shown.encode().decode(encoding, errors="replace")
            if not text.isascii() and _UNDEFINED.sub("", text) == _UNDEFINED.sub("", _tidy(garbled)):
                return True
        if self._saved.delimiter is None:
            return False
        for encoding in (*_CODE_PAGES, "ascii"):
            data = shown.encode(encoding, errors="replace")
            is_possible = self._saved.is_in_a_code_page or data.isascii()
            if is_possible and re.sub(r"\?+", "?", text) == re.sub(r"\?+", "?", data.decode("cp1252", "replace")):
                return True
        return False

    def _require_whole(self, text: str, shown: str) -> None:
        """A changed text takes the place of the whole value, so it may lack nothing of that by accident."""
        if text.endswith(CUT.strip()) or (len(text) in (255, 32_767) and shown.startswith(text)):
            raise Unclear("is cut short, so correct it with: haltline resolve")
        if shown.endswith(CUT) and text[:100] == shown[:100]:
            raise Unclear("was too long for a cell, so correct it with: haltline resolve")
        if _STRUCK in text and _STRUCK not in shown:
            raise Unclear("has text that is struck out; delete that")
        for found in _STAND_IN.finditer(text):
            if found[0].startswith("[") or found[0] in shown:
                raise Unclear(f"has {found[0]} in place of what a sheet cannot show; correct it with: haltline resolve")
        is_guessed = self._saved.is_in_a_code_page and _MISDECODED.search(text)
        has_lost = text.count("?") > shown.count("?") and "?" in _through_code_page("".join(_FOREIGN.findall(shown)))
        is_garbled = self._is_garbled or (_UTF_8_AS_LATIN.search(text) and not _UTF_8_AS_LATIN.search(shown))
        if is_guessed or (is_garbled and not text.isascii()) or (self._saved.delimiter and has_lost):
            raise Unclear(f"may have lost letters to the file's encoding; {_AS_UTF_8}")


def _shown(value: Any) -> str:
    return "" if value is None else _tidy(text_of(as_cell(value)))


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", with_plain_line_ends(text).strip())


def _unguarded(cell: Cell, shown: str) -> Cell:
    """An apostrophe before what would be taken for a formula, a number or a date only says that it is text."""
    text = _tidy(cell.text)
    if not text.startswith("'") or shown.startswith("'"):
        return Cell(text, cell.kind)
    rest = text[1:].strip()
    is_guard = rest == shown or _GUARDED.match(text) or _PART_OF_A_DATE.fullmatch(rest)
    return Cell(rest, "text") if is_guard or spelling.numbers(rest) or spelling.moments(rest) else Cell(text, cell.kind)


def _through_code_page(text: str) -> str:
    return text.encode("cp1252", errors="replace").decode("cp1252")


def _is_iso_date(text: str) -> bool:
    with suppress(ValueError):
        return datetime.fromisoformat(text).date().isoformat() == text
    return False


def _emptied(field: Field) -> Any:
    if "null" in field.kinds or not field.kinds:
        return None
    if not field.is_required:
        return Found.REMOVED
    if "string" in field.kinds and not field.choices:
        return ""
    if "array" in field.kinds:
        return []
    raise Unclear("is empty, but the result must have a value there")


def _json(text: str) -> Any:
    try:
        return strict_json.parse(text)
    except strict_json.NotJson as error:
        raise Unclear(f'is not JSON ({error.reason}); a list is written as ["one", "two"]') from None


def _is_shortened(text: str, new: Decimal, old: Decimal) -> bool:
    """The number is the old one, or what a spreadsheet shows of it."""
    if new in (old, Context(prec=_KEPT_DIGITS).plus(old)):
        return True
    digits = new.as_tuple().digits
    if len(digits) < _SHOWN_DIGITS and "e" not in text.lower():
        return False
    if old.adjusted() >= _KEPT_DIGITS and len(new.normalize().as_tuple().digits) <= _KEPT_DIGITS <= len(digits):
        return abs(new - old) < Decimal(1).scaleb(old.adjusted() + 1 - _KEPT_DIGITS)
    last = Decimal(1).scaleb(int(new.as_tuple().exponent))
    return (last != 1 and abs(new - old) * 2 <= last) and ("e" in text.lower() or last < Decimal("0.001"))


def _require_all_digits(cell: Cell) -> None:
    is_rounded = re.fullmatch(rf"-?[1-9]\d{{{_KEPT_DIGITS - 1}}}0+", cell.text)
    if cell.kind != "text" and (is_rounded or re.fullmatch(r"-?\d([.,]\d+)?E\+\d+", cell.text)):
        raise Unclear("may have lost its last digits in the spreadsheet; type it into a cell that is formatted as text")


def _require_unspoiled(cell: Cell, shown: str) -> None:
    """A text may have been taken for a number or a date as it was typed."""
    text = cell.text
    _require_all_digits(cell)
    if re.fullmatch(r"[0+]\d+", shown) and re.fullmatch(r"[1-9]\d*", text) and len(text) < len(shown):
        raise Unclear(f'may have lost its start, since it was "{shown}"; {_AS_TEXT}')
    has_named_month = _PART_OF_A_DATE.fullmatch(text) and re.search("[a-z]", text)
    if _PART_OF_A_DATE.fullmatch(shown) and (spelling.moments(text) or has_named_month):
        raise Unclear(f'may be a date that the spreadsheet made of "{shown}"; {_AS_TEXT}')
