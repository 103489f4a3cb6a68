"""Every command shows its progress, result or error through these functions, for a person or as JSON."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, cast

import typer
from rich.console import Console

from haltline.api import UnitSink
from haltline.protocol.errors import HaltlineError, Interrupted, PlanError
from haltline.protocol.logs import Log
from haltline.protocol.results import Problem
from haltline.protocol.suggested import advised, with_branch
from haltline.protocol.summary import PlanSummary
from haltline.views import export, log, markdown, plans, status
from haltline.views.live import Progress
from haltline.views.output import is_output_abandoned, spool
from haltline.views.pager import paged
from haltline.views.text import console, say

T = TypeVar("T")


def show_query(json: bool, query: Callable[[], T], show: Callable[[Console, T], None]) -> None:
    with showing_errors(json=json):
        _show(json, advised(query()), show)


def show_work(
    json: bool, work: Callable[[Progress], T], show: Callable[[Console, T], None], exit_code: Callable[[T], int]
) -> None:
    """The command shows its progress. If it is interrupted, what it did until then is still shown."""
    with showing_errors(json=json):
        found, code = _outcome(work, exit_code)
        _show(json, found, show)
    raise typer.Exit(code)


def show_status(json: bool, query: Callable[[UnitSink], PlanSummary]) -> None:
    with showing_errors(json=json), spool() as units:
        document = export.StatusDocument(units, indent=sys.stdout.isatty())
        found = advised(query(document.add if json else None))
        if json:
            document.write(found.status, sys.stdout.buffer)
        else:
            status.status(console(), found)


def show_run(
    json: bool, work: Callable[[Progress, UnitSink], PlanSummary], exit_code: Callable[[PlanSummary], int]
) -> None:
    with showing_errors(json=json), spool() as units:
        document = export.StatusDocument(units, indent=sys.stdout.isatty())
        found, code = _outcome(lambda progress: work(progress, document.add if json else None), exit_code)
        _summarize_for_github(found)
        if json:
            document.write(found.status, sys.stdout.buffer)
        else:
            out = console()
            if out.is_terminal:
                out.print()
            status.status(out, found)
    raise typer.Exit(code)


def show_log(out: Console, found: Log) -> None:
    with paged(out):
        log.whole(out, found)


def follow_log(json: bool, pieces: Iterable[Log]) -> None:
    """As JSON, each entry is a line of its own."""
    out, last = console(), None
    with showing_errors(json=json):
        for last in pieces:
            if json:
                print_exactly("".join(f"{export.as_json(entry, indent=False)}\n" for entry in last.entries))
            else:
                log.entries(out, last.entries)
            sys.stdout.flush()
            if is_output_abandoned():
                return
    if last and not json:
        log.ending(out, last)


def _outcome(work: Callable[[Progress], T], exit_code: Callable[[T], int]) -> tuple[T, int]:
    try:
        with Progress() as progress:
            found = work(progress)
    except Interrupted as interrupted:
        if interrupted.result is None:
            raise
        return advised(cast("T", interrupted.result)), 130
    return advised(found), exit_code(found)


def _show(json: bool, found: T, show: Callable[[Console, T], None]) -> None:
    if json:
        print_json(found)
    else:
        show(console(), found)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(export.as_json(value, indent=sys.stdout.isatty()).encode() + b"\n")


def print_error(code: int, message: str, problems: Sequence[Problem] = ()) -> None:
    print_json({"error": {"exit_code": code, "message": message, "problems": problems}})


@contextmanager
def showing_errors(*, json: bool) -> Iterator[None]:
    try:
        yield
    except (HaltlineError, KeyboardInterrupt) as error:
        if isinstance(error, HaltlineError):
            code, message = error.exit_code, str(advised(error))
        else:
            code, message = 130, with_branch("Interrupted. See: haltline status")
        problems = error.problems if isinstance(error, PlanError) else []
        if problems:
            plans.problems(console("err"), problems)
        elif code == 130:
            say(console("err"), message)
        else:
            say(console("err"), ("error: ", "bold red"), message)
        if json:
            print_error(code, message, problems)
        raise typer.Exit(code) from None


def print_exactly(text: str) -> None:
    sys.stdout.buffer.write(text.encode())


def _summarize_for_github(found: PlanSummary) -> None:
    if file := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(file).open("a", encoding="utf-8", newline="") as stream:
                stream.write(markdown.step_summary(found))
        except OSError as error:
            say(console("err"), f"warning: cannot write {file}: {error.strerror}")
