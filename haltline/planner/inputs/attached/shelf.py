"""A document, or a file that is split, is read and hashed once for as long as it stays as it is."""

import threading
import time
from bisect import bisect_left
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from haltline import documents
from haltline.documents.other_files import why_not_read
from haltline.planner.rules.quoting.marks import marks_in
from haltline.protocol import limits
from haltline.protocol.digest import digest, digest_of
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Source
from haltline.protocol.texts import as_shown, as_text
from haltline.system.stamps import Stamp
from haltline.workspace.read import Files

BETWEEN_PAGES = "\n\n"


class Stretch(NamedTuple):
    start: int
    end: int
    first_line: int
    is_inside_struck_text: bool  # at its start


class Opened:
    """This is one version of a file. Whatever needs its text raises Faulted if that cannot be had."""

    def __init__(self, path: str, data: bytes, kind: documents.Kind | None, *, is_attached: bool = False) -> None:
        self.path, self.data, self.kind = path, data, kind
        self.is_attached = is_attached  # to a mail, so the plan has not named it
        self._stretches: dict[int, list[Stretch]] = {}

    @classmethod
    def read(cls, files: Files, path: str, kind: documents.Kind | None) -> "Opened":
        data = files.read(path, limits.DOCUMENT_BYTES)
        if data is None:
            raise Faulted("bad_input", "missing", f"{path} does not exist")
        return cls(path, data, kind)

    @cached_property
    def digest(self) -> str:
        return digest(self.data)

    @cached_property
    def document(self) -> documents.Document:
        return documents.read(self.path, self.data)

    @cached_property
    def parts(self) -> "list[Opened]":
        """A mail is followed by its attachments. Any other file has only itself."""
        enclosures = self.document.enclosures if self.kind == "eml" else []
        attached = [
            Opened(f"{self.path}/{each.name}", each.data, documents.kind_of(each.name), is_attached=True)
            for each in enclosures
        ]
        return [self, *attached]

    @property
    def has_pages(self) -> bool:
        return self.kind in ("pdf", "pptx")

    @cached_property
    def text(self) -> str:
        if self.kind:
            return BETWEEN_PAGES.join(self.document.pages)
        if (text := as_text(self.data)) is None:
            raise Faulted("bad_input", "not_text", f"{self.path} {why_not_read(self.path, self.data)}")
        return as_shown(text)

    @cached_property
    def has_text(self) -> bool:
        return bool(self.text.strip())

    def page(self, number: int, text: str) -> Source:
        """`text` is all of the page, or a stretch of it."""
        running = self.document.running_lines
        return Source(self.path, text, number, running_lines=tuple(running[number - 1]) if running else ())

    @cached_property
    def page_starts(self) -> list[int]:
        """Each page begins at this place in `text`."""
        return [0, *accumulate(len(page) + len(BETWEEN_PAGES) for page in self.document.pages[:-1])]

    def stretches(self, chars: int) -> list[Stretch]:
        if chars not in self._stretches:
            found, line = [], 1
            struck = [mark for mark in marks_in(self.text) if mark.kind == "struck out"] if self.kind else []
            for start, end in documents.cut(self.text, chars):
                earlier = bisect_left(struck, start, key=lambda mark: mark.start)
                found.append(Stretch(start, end, line, earlier > 0 and start < struck[earlier - 1].end))
                line += self.text.count("\n", start, end)
            self._stretches[chars] = found
        return self._stretches[chars]


class Shelf:
    """The shelf keeps every digest, and the contents of the files that were used last. Threads may share it."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._lock = threading.Lock()
        self._digests: dict[str, tuple[Stamp, str]] = {}
        self._opened: dict[str, Opened] = {}  # the one that was used longest ago comes first
        self._size = 0

    def open(self, path: str, kind: documents.Kind | None) -> Opened:
        # The stamp is taken before the file is read, so that a change meanwhile cannot hide behind it.
        now, stamp = time.time_ns(), self._files.stamp(path)
        with self._lock:
            file, known = self._take(path), self._digests.get(path)
            if file and file.kind != kind:  # Another brief reads its markup in the other way.
                file = None
            if not (file and known and known[0] == stamp):
                read = Opened.read(self._files, path, kind)
                file = file if file and file.digest == read.digest else read  # What was extracted from it is kept.
            if stamp and stamp.had_settled(now):
                self._digests[path] = (stamp, file.digest)
            self._opened[path] = file
            self._size += len(file.data)
            while len(self._opened) > 1 and self._size > limits.KEPT_DOCUMENT_BYTES:
                self._take(next(iter(self._opened)))
        return file

    def digest(self, path: str, kind: documents.Kind | None) -> str:
        """Nothing is extracted. A file that cannot be read has the digest of the reason."""
        known = self._digests.get(path)
        if known and known[0] == self._files.stamp(path):
            return known[1]
        try:
            return self.open(path, kind).digest
        except Faulted as error:
            return digest_of(error.fault.cause)

    def _take(self, path: str) -> Opened | None:
        if kept := self._opened.pop(path, None):
            self._size -= len(kept.data)
        return kept
