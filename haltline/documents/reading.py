"""Documents are read once for each content, by a process of their own (see child.py)."""

import atexit
import os
import signal
import sys
import threading
from collections import OrderedDict

from haltline.documents.document import (
    MAX_MEMORY,
    MAX_SECONDS,
    Document,
    Enclosure,
    Kind,
    kind_of,
    too_large,
    unreadable,
)
from haltline.documents.jobs import Answer, Area, Job, Spans, receive, send
from haltline.protocol.digest import digest
from haltline.protocol.errors import Mistake, missing_extra
from haltline.protocol.faults import Fault, Faulted
from haltline.protocol.limits import DOCUMENT_BYTES, MB
from haltline.system import process

LIBRARIES = {
    "pdf": ("pypdfium2", "Reading a PDF"),
    "image": ("PIL", "Reading an image"),
    "eml": ("css_inline", "Reading a mail"),
    "html": ("css_inline", "Reading a web page"),
}
KEPT_BYTES = 64 * MB


def missing(kind: Kind) -> Mistake | None:
    return missing_extra("documents", *LIBRARIES[kind]) if kind in LIBRARIES else None


def read(path: str, data: bytes) -> Document:
    kind = kind_of(path)
    assert kind is not None
    document = _answer(path, Job(kind, data), digest(data)).document
    assert document is not None
    return document


def pdf_pages(data: bytes, first: int, last: int, known_digest: str | None = None) -> bytes:
    """Pages are counted from 1, and `last` is included. The new PDF has the same bytes every time."""
    pages = _answer("The PDF", Job("pdf", data, (first, last)), known_digest or digest(data)).pages
    assert pages
    return pages.data


def pdf_picture(data: bytes, page: int, known_digest: str) -> Enclosure:
    picture = _answer("The PDF", Job("pdf", data, (page, page), as_picture=True), known_digest).pages
    assert picture
    return picture


def pdf_boxes(data: bytes, spans: Spans, known_digest: str) -> list[list[Area]]:
    return _answer("The PDF", Job("pdf", data, boxed=spans), known_digest).boxes


def _answer(name: str, job: Job, content: str) -> Answer:
    """`content` is the digest of the job's data."""
    if len(job.data) > DOCUMENT_BYTES:
        answer = Answer(refusal=too_large(f"has {len(job.data):,} bytes", f"{DOCUMENT_BYTES // MB} MB").fault)
    elif not job.data:
        answer = Answer(refusal=unreadable("is empty. Get a whole copy.").fault)
    else:
        answer = _reader.answer(name, job, content)
    if answer.refusal:
        raise Faulted("bad_input", answer.refusal.cause, f"{name} {answer.refusal.message}")
    return answer


class Reader:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.child: process.Child | None = None
        self.child_lock = threading.Lock()
        self.being_split: str | None = None  # the digest of the PDF that the child has open
        self.kept: OrderedDict[object, Answer] = OrderedDict()
        self.kept_bytes = 0
        self.kept_lock = threading.Lock()  # apart from the child's, so that a slow file holds up no known one

    def answer(self, name: str, job: Job, content: str) -> Answer:
        key = (job.kind, content, job.pages, job.as_picture, job.boxed)
        if answer := self._recall(key):
            return answer
        if lack := missing(job.kind):
            raise Faulted("bad_input", "missing_extra", f"{name} cannot be read. {lack.message}. {lack.hint}")
        with self.child_lock:
            if answer := self._recall(key):  # another thread was reading the same content
                return answer
            answer = self._ask(job, content)
            self._keep(key, answer)
            return answer

    def _recall(self, key: object) -> Answer | None:
        with self.kept_lock:
            if key in self.kept:
                self.kept.move_to_end(key)
            return self.kept.get(key)

    def _keep(self, key: object, answer: Answer) -> None:
        with self.kept_lock:
            self.kept[key] = answer
            self.kept_bytes += _size(answer)
            while self.kept_bytes > KEPT_BYTES and len(self.kept) > 1:
                _, oldest = self.kept.popitem(last=False)
                self.kept_bytes -= _size(oldest)

    def _ask(self, job: Job, content: str) -> Answer:
        if self.child is None or self.child.poll() is not None:
            self.stop()
            self.child = _start()
        child = self.child
        assert child.stdin and child.stdout
        if job.pages and content == self.being_split:
            job = Job(job.kind, b"", job.pages, job.as_picture)
        self.being_split = None
        try:
            send(child.stdin, job)
            answer = receive(child.stdout, Answer)
        except (BrokenPipeError, EOFError):
            return Answer(refusal=_why_it_ended(child.wait()))
        except BaseException:  # after Ctrl-C, its answer would be taken for that of the next job
            self.stop()
            raise
        if answer.refusal and answer.refusal.cause == "too_large":
            self.stop()  # the memory that it still holds would count against the next file
        if answer.pages:
            self.being_split = content
        return answer

    def stop(self) -> None:
        child, self.child, self.being_split = self.child, None, None
        if child:
            process.end(child)


def _start() -> process.Child:
    # It gets no keys, and -P keeps it from importing the workspace's files.
    environment = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_"))}
    environment["PYTHONPATH"] = os.pathsep.join(folder for folder in sys.path if folder)
    return process.start([sys.executable, "-P", "-m", f"{__package__}.child"], env=environment)


def _why_it_ended(exit_code: int) -> Fault:
    if exit_code == -signal.SIGPROF:
        return too_large("takes too long to read", f"{MAX_SECONDS} seconds").fault
    reason = (
        f"could not be read within the limit of {MAX_MEMORY // MB:,} MB of memory, or is damaged "
        f"(its reader ended with code {exit_code}). Open it and save it again, or divide it into smaller files."
    )
    return unreadable(reason, "too_large").fault


def _size(answer: Answer) -> int:
    if answer.document is None:
        return 1_000 + (len(answer.pages.data) if answer.pages else 0)
    enclosed = sum(len(each.data) for each in answer.document.enclosures)
    return 1_000 + enclosed + sum(map(sys.getsizeof, answer.document.pages))


_reader = Reader()
atexit.register(_reader.stop)
os.register_at_fork(after_in_child=_reader.forget)  # two processes cannot share the pipes
