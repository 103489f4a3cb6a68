"""A document, or a file that is split, is read and hashed once for as long as it stays as it is."""

import threading
import time
from functools import cached_property

from haltline import documents
from haltline.protocol import limits
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Source
from haltline.protocol.texts import as_shown, as_text
from haltline.system.stamps import Stamp
from haltline.workspace.read import Files

BETWEEN_PAGES = "\n\n"


class Opened:
    """This is one version of a file. Whatever needs its text raises Faulted if that cannot be had."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data
        self.kind = documents.kind_of(path)
        self._spans: dict[int, list[tuple[int, int]]] = {}

    @classmethod
    def read(cls, files: Files, path: str) -> "Opened":
        data = files.read(path, limits.DOCUMENT_BYTES)
        if data is None:
            raise Faulted("bad_input", "missing", f"{path} does not exist")
        return cls(path, data)

    @cached_property
    def digest(self) -> str:
        return digest(self.data)

    @cached_property
    def document(self) -> documents.Document:
        return documents.read(self.path, self.data)

    @property
    def has_pages(self) -> bool:
        return self.kind in ("pdf", "pptx")

    @cached_property
    def text(self) -> str:
        if self.kind:
            return BETWEEN_PAGES.join(self.document.pages)
        if (text := as_text(self.data)) is None:
            message = f"{self.path} is not UTF-8 text, so it cannot be split; save it as UTF-8"
            raise Faulted("bad_input", "not_text", message)
        return as_shown(text)

    @cached_property
    def has_text(self) -> bool:
        return bool(self.text.strip())

    def page(self, number: int, text: str) -> Source:
        """`text` is all of the page, or a stretch of it."""
        running = self.document.running_lines
        return Source(self.path, text, number, running_lines=tuple(running[number - 1]) if running else ())

    def spans(self, chars: int) -> list[tuple[int, int]]:
        if chars not in self._spans:
            self._spans[chars] = documents.cut(self.text, chars) or [(0, 0)]
        return self._spans[chars]


class Shelf:
    """The shelf keeps every digest, and the contents of the files that were used last. Threads may share it."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._lock = threading.Lock()
        self._digests: dict[str, tuple[Stamp, str]] = {}
        self._opened: dict[str, Opened] = {}  # the one that was used longest ago comes first
        self._size = 0

    def open(self, path: str) -> Opened:
        # The stamp is taken before the file is read, so that a change meanwhile cannot hide behind it.
        now, stamp = time.time_ns(), self._files.stamp(path)
        with self._lock:
            file, known = self._take(path), self._digests.get(path)
            if not (file and known and known[0] == stamp):
                read = Opened.read(self._files, path)
                file = file if file and file.digest == read.digest else read  # What was extracted from it is kept.
            if stamp and stamp.had_settled(now):
                self._digests[path] = (stamp, file.digest)
            self._opened[path] = file
            self._size += len(file.data)
            while len(self._opened) > 1 and self._size > limits.KEPT_DOCUMENT_BYTES:
                self._take(next(iter(self._opened)))
        return file

    def digest(self, path: str) -> str:
        """Nothing is extracted. A file that cannot be read has the digest of the reason."""
        known = self._digests.get(path)
        if known and known[0] == self._files.stamp(path):
            return known[1]
        try:
            return self.open(path).digest
        except Faulted as error:
            return digest_of(error.fault.cause)

    def _take(self, path: str) -> Opened | None:
        if kept := self._opened.pop(path, None):
            self._size -= len(kept.data)
        return kept
