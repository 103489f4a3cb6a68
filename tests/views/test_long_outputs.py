"""Wherever a program's output is shortened, the line that names its error stays."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab import writes
from project import brief

import haltline
from haltline.protocol import excerpts, redact
from haltline.protocol.secrets import Secrets
from haltline.system.watched import Output

# Each is how a tool reports an error, and the words that must be shown.
ERRORS = {
    "node": ("  throw err;\n  ^\n\nError: Cannot find module '../index'", "Cannot find module"),
    "node code": ("TypeError [ERR_INVALID_ARG_TYPE]: The path must be a string", "must be a string"),
    "node test": (
        "not ok 10 - adds\n  ---\n  a: 1\n  b: 2\n  c: 3\n  error: |-\n    Expected:\n\n    1 !== 2",
        "1 !== 2",
    ),
    "jest": ("  \u25cf cart \u203a adds\n\n    expect(received).toBe(expected)", "toBe(expected)"),
    "python": ("    x = row['id']\nKeyError: 'id'", "KeyError: 'id'"),
    "pytest": (">       assert n != 7\nE       assert 7 != 7", "assert 7 != 7"),
    "java": ('Exception in thread "main" java.lang.IllegalStateException: cannot start', "cannot start"),
    "go": ("panic: runtime error: index out of range [3]\n\ngoroutine 1 [running]:", "index out of range"),
    "go test": ("--- FAIL: TestAdd (0.00s)\n    add_test.go:9: got 1, want 2", "got 1, want 2"),
    "go build": ("./main.go:4:2: undefined: foo", "undefined: foo"),
    "rust": ("thread 'main' (28718) panicked at r.rs:1:53:\nindex out of bounds", "index out of bounds"),
    "rustc": ("error[E0308]: mismatched types", "mismatched types"),
    "tsc": ("a.ts(3,7): error TS2322: Type 'string' is not assignable", "TS2322"),
    "tsc in colour": ("\x1b[96ma.ts\x1b[0m:\x1b[93m3\x1b[0m - \x1b[91merror\x1b[0m TS2322: no\r", "TS2322"),
    "gcc": ("a.c:1:10: fatal error: b.h: No such file or directory", "b.h"),
    "ruby": ("a.rb:1:in `<main>': undefined method `x' for nil (NoMethodError)", "undefined method"),
}


def buried(error, lines):
    """Tests that pass, and a log's own errors, stand before it. Frames stand after it."""
    before = (f"ok {n} - gives Error: no\n12:00 ERROR retrying {n}\n" for n in range(lines // 2))
    return "".join([*before, error, "\n", *(f"    at frame (lib/deep.js:{n})\n" for n in range(lines))])


@pytest.mark.parametrize("lines", [40, 200, 1000])
@pytest.mark.parametrize("tool", ERRORS)
def test_the_error_outlasts_every_shortening(tool, lines):
    error, words = ERRORS[tool]
    printed, output = buried(error, lines).encode(), Output()
    for start in range(0, len(printed), 1000):
        output.add(printed[start : start + 1000])
    evidence = redact.output(output.text(), Secrets(), 8000)
    shown = excerpts.in_lines(evidence, 25)
    assert words in "\n".join(shown) and shown[-1].endswith(f":{lines - 1})")
    assert len(output.text()) < 37_000 and len(evidence) <= 8000 and len(shown) < 32


def test_javas_root_cause_is_shown_beside_its_first_error():
    causes = "".join(buried(f"Caused by: a.{name}Exception: {name}", 40) for name in ("One", "Two", "Three", "Root"))
    shown = "\n".join(excerpts.in_lines(buried(ERRORS["java"][0], 40) + causes, 25))
    assert "cannot start" in shown and "RootException" in shown


@pytest.mark.parametrize("before", range(0, 40, 3))
def test_an_error_across_the_edge_of_a_cut_is_kept_whole(before):
    for lines in ([before, 200], [200, before]):
        output = Output(20, 20)
        output.add(b"\n" * lines[0] + b"KeyError: 'the id'" + b"\n" * lines[1])
        assert "KeyError: 'the id'" in output.text()


@given(st.lists(st.sampled_from(["Error: a", "E   b", "x", "", "y" * 900, "\x1b[1m", "FATAL"]), max_size=80))
def test_an_excerpt_keeps_to_its_size_and_accounts_for_every_line(lines):
    output = "\n".join([*lines, "end"])
    assert len(redact.output(output, Secrets(), 2000)) <= 2000 and len(excerpts.in_a_line(output, 300)) <= 300
    counts = [int(line.split()[1]) if line.startswith("...") else 1 for line in excerpts.in_lines(output, 25)]
    assert sum(counts) == len(lines) + 1


def test_inspect_the_report_and_a_revision_are_all_given_the_error(project, lab):
    project.write("printed", buried("Error: no account for ann@example.com", 2000))
    project.plan(brief("a", verify="cat printed; exit 1"))
    lab.on("a", writes({"a.txt": "x"}))
    haltline.run()
    project.cli("report")
    for shown in (project.cli("inspect", "a"), project.read("report.html")):
        assert "Error: no account for [redacted email]" in shown
    haltline.revise("a")
    assert "Error: no account for" in lab.seen()[-1].text
