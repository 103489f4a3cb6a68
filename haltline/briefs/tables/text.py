"""A text file of items is read a line at a time."""

import codecs
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from haltline.briefs.plan import Brief
from haltline.briefs.source import Place, Unreadable, as_yaml, cannot_read, require_plain_text, undecodable
from haltline.protocol.errors import nearest, raise_if_machine_trouble

_ENCODINGS = ("cp1252", "cp1250", "cp1251", "latin-1", "mac-roman", "utf-16", "cp932", "gb18030")
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MARKS = {"utf-16": _UTF_16_MARKS, "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)}
_BLOCK = 65_536


class TextFile:
    """The file is first read through, so that a wrong encoding is named before the mistakes that it would cause."""

    def __init__(self, root: Path, brief: Brief) -> None:
        self._file, self._encoding = str(brief.for_each), brief.encoding
        self._path = root / self._file
        with self._reading(), self._path.open("rb") as stream:
            self._first_bytes = stream.read(4)
        named_at = brief.at("for_each", "encoding")
        try:
            self._codec = _codec(self._encoding or "utf-8", self._first_bytes)
            self._require_text()
        except (LookupError, ValueError):
            hint = nearest(str(self._encoding), _ENCODINGS) or f"some common ones are: {', '.join(_ENCODINGS)}"
            raise Unreadable(named_at.problem(f'unknown encoding "{self._encoding}"', hint)) from None
        if self._first_bytes.startswith(codecs.BOM_UTF8) and not self._codec.startswith("utf-8"):
            message = f"{self._file} is marked as UTF-8, not {self._encoding}"
            raise Unreadable(named_at.problem(message, 'remove "encoding"'))

    def lines(self) -> Generator[str, None, None]:
        """Each call starts from the top. Every kind of line ending becomes a newline."""
        with self._opened() as stream:
            yield stream.readline().removeprefix("\ufeff")
            yield from stream

    def _require_text(self) -> None:
        with self._opened() as stream:
            start = stream.read(_BLOCK).removeprefix("\ufeff").lstrip()
            has_nul = "\0" in start
            while block := stream.read(_BLOCK):
                has_nul = has_nul or "\0" in block
                start = start or block.lstrip()
        require_plain_text(start, self._file, self._hint(), has_nul=has_nul)

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        with self._reading(), self._path.open(encoding=self._codec) as stream:
            try:
                yield stream
            except UnicodeDecodeError as error:
                raise undecodable(
                    Place(self._file, _line_of(error, stream.buffer)), self._encoding, self._hint()
                ) from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise_if_machine_trouble(error)
            raise cannot_read(self._file, error) from None

    def _hint(self) -> str:
        if self._encoding:
            return 'save it as UTF-8 and remove "encoding", or name the right one'
        example = "utf-16" if self._first_bytes.startswith(_UTF_16_MARKS) else "cp1252"
        line = f"for_each: {{table: {as_yaml(self._file)}, encoding: {example}}}"
        return f"save it as UTF-8, or name its encoding, as in {line}"


def _codec(encoding: str, first_bytes: bytes) -> str:
    """Python decodes UTF-16 with no byte order mark as little-endian, but opens it as a file only if told so."""
    name = codecs.lookup(encoding).name
    if name in _MARKS and not first_bytes.startswith(_MARKS[name]):
        return f"{name}-le"
    return name


def _line_of(error: UnicodeDecodeError, stream: Any) -> int:
    """The error knows only its place among the bytes that were read last."""
    offset = stream.tell() - len(error.object) + error.start
    stream.seek(0)
    return 1 + sum(stream.read(min(_BLOCK, offset - at)).count(b"\n") for at in range(0, offset, _BLOCK))
