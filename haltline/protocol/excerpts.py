"""A program's long output is shortened here, so that the lines that name its error are never what is cut.

They are seldom at the end. Node, Java, Go and Rust print frames after them, and a test runner goes on to other tests.
"""

import re
from collections.abc import Sequence

# The first pattern is of what compilers, runtimes and test runners print. The second also fits a mere line of a log.
_SIGNS = [
    re.compile(
        r"""
          ^\W{0,12}(?:Uncaught\ |Caused\ by:\ |Unhandled\ exception\.\ )?
              [\w.$]*(?:Error|Exception)(?:\ \[\w+\])?(?::|$)               # Node, Python, Java, .NET
        | ^Exception\ in\ thread\ | \ \([\w:]*Error\)$                      # Java, Ruby
        | ^E\ {3}                                                           # pytest
        | ^panic:\ | ^fatal\ error:\ | ^\s*---\ FAIL:\ | \.go:\d+:\d+:\     # Go
        | \ panicked\ at\ | ^\s*error(?:\[\w+\])?:\                         # Rust, git
        | [\d)](?::|\ -)\ (?:fatal\ )?error\b | ^\s+\d+:\d+\s+error\        # C, javac, tsc, mypy, ESLint
        | ^\s*not\ ok\ | ^\s*FAIL\b | ^\s*[\u25cf\u2715\u2716]\ (?!Console) # TAP, unittest, Jest, Vitest
        """,
        re.VERBOSE,
    ),
    re.compile(
        r"\b(?:ERROR|FAILED|FAILURE|FATAL)\b|ERR!|(?i:\b(?:error|fatal):)|^npm error"
        r"|command not found|No such file|Permission denied|Segmentation fault|undefined reference"
    ),
]
_PASSED = re.compile(r"\s*(?:ok |# Subtest|[\u2713\u2714])")  # the name of a test may mention an error
_COLOUR = re.compile(r"(?:\x1b|\\x1b)\[[\d;]*[mK]|\r|\\x0d")  # as it was printed, or spelled out
_STYLE = re.compile(r"\x1b\[[\d;]*[mK]")
_NUMBER = re.compile(r"\d+")
_LINE_CHARS = 500
_LINES_AFTER = 4  # the message may go on there, as after Rust's "panicked at"


def without_colours(output: str) -> str:
    """Spelled out, the codes would bury the words. Whatever else could steer a terminal stays, and is then shown."""
    return _STYLE.sub("", output)


def in_lines(output: str, most: int) -> list[str]:
    """The excerpt has at most so many of the output's lines: its errors, and its end. Each gap has a mark."""
    lines = output.rstrip().split("\n")
    kept = set(range(len(lines))[-(most // 3) :])
    for number in _by_importance(lines):
        if len(kept) < most:
            kept.add(number)
    for number in reversed(range(len(lines))):
        if len(kept) < most:
            kept.add(number)
    return _with_gaps(lines, kept)


def in_characters(output: str, head: int, errors: int, tail: int) -> str:
    """The excerpt has so many characters of the output's start, of the errors that follow, and of its end."""
    end = len(output) - tail
    if end <= head:
        return output
    found = errors_between(output, head, end, errors)
    return f"{output[:head]}\n... {end - head:,} characters left out{found} ...\n{output[end:]}"


def errors_between(output: str, start: int, end: int, most: int) -> str:
    """The words go into the mark of a gap, and quote up to `most` characters of the errors that lay in it."""
    last = output.find("\n", end)
    lines = output[output.rfind("\n", 0, start) + 1 : last if last >= 0 else None].split("\n")
    lines = [_cut(line) for line in lines]
    kept: set[int] = set()
    for number in _by_importance(lines):
        most -= len(lines[number]) + len("\n...\n")
        if most < 0:
            break
        kept.add(number)
    if not kept:
        return ""
    quoted: list[str] = []
    for number in sorted(kept):
        if quoted and number - 1 not in kept:
            quoted.append("...")
        quoted.append(lines[number])
    return ", except for these lines ...\n" + "\n".join(quoted) + "\n... the output goes on"


def in_a_line(output: str, size: int) -> str:
    """The line is the end of the output, after its first error if that would otherwise be missing."""
    lines = [" ".join(line.split()) for line in _COLOUR.sub("", output).split("\n")]
    flat = " ".join(filter(None, lines))
    errors = _errors(output.split("\n"))
    if not errors or lines[errors[0]] in flat[-size:]:
        return flat[-size:]
    error = " ".join(lines[errors[0] : errors[0] + 2])[: size * 2 // 3]
    return f"{error} ... {flat[len(error) + 5 - size :]}"


def error_line(output: str) -> str:
    """An output in which no line names an error gives its last line."""
    lines = output.strip().split("\n")
    errors = _errors(lines)
    return _COLOUR.sub("", lines[errors[0] if errors else -1]).strip()


def _errors(lines: Sequence[str]) -> list[int]:
    """The first error comes first, and then the last, which in Java is the root cause. Repeats are left out."""
    plain = [_COLOUR.sub("", line[:_LINE_CHARS]) for line in lines]
    for sign in _SIGNS:
        distinct: dict[str, int] = {}
        for number, line in enumerate(plain):
            if sign.search(line) and not _PASSED.match(line):
                distinct.setdefault(_NUMBER.sub("", line), number)
        if found := list(distinct.values()):
            return list(dict.fromkeys([found[0], found[-1], *found]))
    return []


def _by_importance(lines: Sequence[str]) -> list[int]:
    """Each error comes with the lines around it, though the first few errors come before any of those."""
    errors = _errors(lines)
    numbers = errors[:3]
    for error in errors:
        numbers += [*range(error, error + _LINES_AFTER + 1), error - 1]
    return [number for number in dict.fromkeys(numbers) if 0 <= number < len(lines)]


def _with_gaps(lines: Sequence[str], kept: set[int]) -> list[str]:
    shown, reached = [], 0
    for number in sorted(kept):
        if number == reached + 1:  # A mark would take as much room as the line.
            shown.append(lines[reached])
        elif number > reached:
            shown.append(f"... {number - reached:,} lines left out ...")
        shown.append(lines[number])
        reached = number + 1
    return shown


def _cut(line: str) -> str:
    """The cut falls between words, since half of a credential might not be recognised."""
    if len(line) <= _LINE_CHARS:
        return line
    return line[:_LINE_CHARS].rpartition(" ")[0] + " ..."
