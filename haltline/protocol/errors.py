"""A person can act on these errors. Any other exception is a bug."""

import errno
import traceback
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from typing import NamedTuple

from haltline.protocol.faults import named
from haltline.protocol.results import FieldProblem, Problem, UnitDetail

NO_SANDBOX = "no sandbox can run here"  # how the problem begins that says so


class HaltlineError(Exception):
    """Every error that haltline raises on purpose derives from this one."""

    exit_code = 2


class Refused(HaltlineError):
    """The usage is bad, or the rules do not allow the decision. Nothing was sent.

    If a person's result is refused, `problems` says what is wrong at which of its fields.
    """

    def __init__(self, message: str, problems: Sequence[FieldProblem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


class PlanError(HaltlineError):
    """The plan has mistakes, all listed in `problems`. Nothing was sent."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(problem.one_line for problem in problems))


class Busy(HaltlineError):
    """Another process is writing this workspace."""

    exit_code = 4


class StorageError(HaltlineError):
    """The ledger or a file could not be written, or this machine ran out of something. `resume` goes on later."""

    exit_code = 3


class Unreachable(HaltlineError):
    """The executor's server was lost during a run. `resume` collects what was in flight."""

    exit_code = 3


class Halted(HaltlineError):
    """A single guarded request halted. `evidence` is what `inspect` would show."""

    exit_code = 3

    def __init__(self, evidence: UnitDetail) -> None:
        self.evidence = evidence
        found = evidence.fault
        super().__init__(f"{named(found)}: {found.message}" if found else evidence.state)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM came. `result` is where things stand, if the command could finish what was in flight."""

    def __init__(self, result: object) -> None:
        self.result = result


_RUN_OUT = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN, errno.ENOSPC, errno.EDQUOT}
_RUN_OUT |= {errno.EFBIG, errno.EIO}


def is_machine_trouble(error: BaseException) -> bool:
    """A lack of descriptors, memory, processes or disk says nothing about a unit, and must never halt one."""
    return isinstance(error, OSError) and error.errno in _RUN_OUT


def explained(error: Exception) -> tuple[int, str]:
    """An error that nobody raised on purpose gets an exit code and a message."""
    if is_machine_trouble(error) or isinstance(error, MemoryError):
        cause = str(error) or "out of memory"
        return 3, f"this machine could not go on ({cause}). What was recorded is safe. Mend that, and try again."
    return 1, (
        f"this is a bug in haltline ({type(error).__name__}: {error}).\n"
        "What was recorded is safe. For a traceback to report, set HALTLINE_DEBUG=1."
    )


def raise_if_machine_trouble(error: BaseException) -> None:
    if is_machine_trouble(error):
        raise error


def trace_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def nearest(name: str, known: Iterable[str]) -> str:
    spelled = {each.casefold(): each for each in known}
    close = get_close_matches(name.casefold(), spelled, n=1)
    return f'did you mean "{spelled[close[0]]}"?' if close else ""


class Mistake(NamedTuple):
    message: str
    hint: str


def missing_extra(extra: str, module: str, purpose: str) -> Mistake | None:
    package = module.partition(".")[0]  # looking for a module inside a missing package would raise
    if find_spec(package) and find_spec(module):
        return None
    return lacking_extra(extra, purpose)


def lacking_extra(extra: str, purpose: str) -> Mistake:
    """All advice to install is worded here. It names a clone, because no registry has haltline."""
    return Mistake(
        f'{purpose} needs the "{extra}" extra',
        f'In a clone of haltline, run: pip install ".[{extra}]" '
        f'(or: uv tool install ".[{extra}]", or: uv run --extra {extra} haltline ...)',
    )


def need_extra(extra: str, module: str, purpose: str) -> None:
    if missing := missing_extra(extra, module, purpose):
        raise Refused(f"{missing.message}. {missing.hint}")
