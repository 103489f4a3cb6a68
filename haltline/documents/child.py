"""A process of its own reads the documents, one at a time.

A small file can make a parser take all memory, loop or crash, and no thread can be stopped inside a C library.
Here the kernel enforces the limits, and only this process ends. PDFium is not thread-safe, either.
"""

import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module

from haltline.documents.document import MAX_MEMORY, MAX_SECONDS, Enclosure, broken, too_large, unreadable
from haltline.documents.jobs import Answer, Job, receive, send
from haltline.protocol.faults import Faulted
from haltline.protocol.limits import MB

# Each of these modules has a function `read`, and is imported only when a file of its kind comes.
READERS = {
    "pdf": "pdf",
    "image": "image",
    "docx": "word",
    "pptx": "slides",
    "xlsx": "workbook",
    "eml": "mail",
    "html": "web_page",
}
MOST_NESTED = 10_000  # calls. Old web pages leave hundreds of tags open.


def main() -> None:
    sys.setrecursionlimit(MOST_NESTED)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        with suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    else:
        threading.Thread(target=end_beyond, args=(MAX_MEMORY,), daemon=True).start()
    with suppress(EOFError):  # the planner has ended
        while True:
            job = receive(sys.stdin.buffer, Job)
            signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)  # its signal ends the process
            send(sys.stdout.buffer, answer(job))


def end_beyond(most: int) -> None:
    """macOS does not hold a process to RLIMIT_DATA, so there this one watches its own memory."""
    unit = 1 if sys.platform == "darwin" else 1024
    while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit <= most:
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGKILL)


def answer(job: Job) -> Answer:
    try:
        return _do(job)
    except Faulted as error:
        problem = error.fault
    except MemoryError:
        problem = too_large("takes too much memory to read", f"{MAX_MEMORY // MB:,} MB").fault
    except ImportError as error:
        problem = unreadable(
            f"cannot be read, because a library is broken or missing ({error}).", "missing_extra"
        ).fault
    except Exception as error:  # parsers raise errors of every type on damaged files
        problem = broken(f"is damaged ({str(error).rstrip('.')[:200] or type(error).__name__})").fault
    return Answer(refusal=problem)


def _do(job: Job) -> Answer:
    reader = import_module(f"{__package__}.{READERS[job.kind]}")
    if job.boxed:
        return Answer(boxes=reader.boxes(job.data, job.boxed))
    if job.pages and job.as_picture:
        return Answer(pages=reader.splitter.picture(job.data, job.pages[0]))
    if job.pages:
        return Answer(pages=Enclosure("pages.pdf", reader.splitter.some_pages(job.data, *job.pages)))
    if job.kind == "pdf":
        reader.splitter.close()  # its memory would count against this file
    return Answer(reader.read(job.data))


if __name__ == "__main__":
    main()
