"""A status that is made from totals, and printed without a list of its units."""

import io
import sys
from dataclasses import astuple

import pexpect
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab import Says, gives
from msgspec import structs
from project import question, rows

import haltline
from haltline.commands.queries.query import PlanReader
from haltline.protocol.errors import StorageError
from haltline.protocol.faults import Fault
from haltline.protocol.results import Spend, Status, Unit
from haltline.protocol.summary import Summary
from haltline.views.export import StatusDocument, as_json

TEXTS = st.text(max_size=5) | st.sampled_from(['"units":[', '"units": [', "units", "\n\u2028\x9b"])
VALUES = st.recursive(
    st.none() | st.integers(-9, 9) | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=5
)
FAULTS = st.none() | st.builds(Fault, st.just("invalid_json"), st.sampled_from(["prose", "truncated"]), st.just("m"))
VIEWS = st.builds(
    Unit,
    st.just(""),
    st.sampled_from(["done", "halted", "pending"]),
    st.booleans(),
    st.sampled_from([None, "human"]),
    st.booleans(),
    fault=FAULTS,
    gaps=st.sampled_from([(), ("gap",)]),
)


@given(TEXTS, st.lists(VALUES, max_size=3), st.booleans())
def test_a_status_in_pieces_is_the_status_as_a_whole(words, values, indent):
    status = Status(words, "done", Spend(), [], notes=[words])
    units = [Unit(words, "done", result=value) for value in values]
    document, printed = StatusDocument(io.BytesIO(), indent=indent), io.BytesIO()
    for unit in units:
        document.add(unit)
    document.write(status, printed)
    assert printed.getvalue().decode() == as_json(structs.replace(status, units=units), indent=indent) + "\n"


@given(st.lists(st.tuples(VIEWS, st.integers(0, 8), st.booleans()), max_size=5))
def test_units_sum_up_alike_singly_and_together(groups):
    singly, parts = Summary(), []
    for number, (view, n, has_ticket) in enumerate(groups):
        units = [structs.replace(view, id=f"{number}:{each}") for each in range(n)]
        parts.append(Summary())
        for unit in units:
            singly.add(unit, has_ticket=has_ticket)
        if view.fault:  # halted units are named, so each is added by itself
            for unit in units:
                parts[-1].add(unit, has_ticket=has_ticket)
        else:
            parts[-1].add(view, n, has_ticket=has_ticket)
    whole = Summary.of_all(parts)
    assert whole == singly and list(whole.counts) == list(singly.counts)
    assert list(map(astuple, whole.causes())) == list(map(astuple, singly.causes()))


@pytest.fixture
def halted(project, lab):
    project.plan(rows(list(range(20)), canary=0), question("z", needs=["row"]), on_halt="continue", max_halt_streak=99)
    lab.on("row", lambda seen: Says("Sure.") if "Row [1" in seen.text else gives({"a": [1]}))
    haltline.run()
    return project


def test_only_json_lists_the_units(halted, monkeypatch, tmp_path):
    monkeypatch.setattr(PlanReader, "views", lambda _: pytest.fail("the units were listed"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step.md"))
    for text in (halted.cli("status"), halted.cli("resume", code=3), halted.cli("cancel")):
        assert "9 done, 11 halted, 1 pending" in text and "and 10 more" in text
    assert "and 6 more" in (tmp_path / "step.md").read_text()
    assert halted.json("status", "--summary")["counts"] == haltline.status(summary=True).counts


def test_json_is_indented_only_on_a_terminal(halted):
    status = haltline.status()
    assert halted.cli("status", "--json") == as_json(status) + "\n"
    on_terminal = pexpect.run(f"{sys.executable} -m haltline status --json").decode().replace("\r\n", "\n")
    assert on_terminal == as_json(status, indent=True) + "\n"


@pytest.mark.parametrize("command", ["status", "run", "resume", "cancel"])
def test_an_error_among_the_units_leaves_no_half_of_a_status(halted, monkeypatch, command):
    views = PlanReader.views

    def failing(reader):
        yield next(views(reader))
        raise StorageError("the disk is gone")

    monkeypatch.setattr(PlanReader, "views", failing)
    error = {"exit_code": 3, "message": "the disk is gone", "problems": []}
    assert halted.json(command, code=3) == {"error": error}
