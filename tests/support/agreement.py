"""Holds the index to the ledger: every answer that it gives must be the one that a fold of all events gives.

It runs after each test that has a project, so every scenario in the suite is also one for the index.
"""

from collections import Counter

import pytest

from haltline.commands.queries.reading import open_reader
from haltline.commands.queries.summary import Viewer
from haltline.planner.inputs.freshness import Freshness
from haltline.protocol.ids import UnitId
from haltline.protocol.secrets import Secrets
from haltline.runs import row_lists
from haltline.runs.contents import Contents
from haltline.runs.index import paged
from haltline.runs.index.standing import entry_of
from haltline.runs.state import State
from haltline.runs.storage.ledger import for_reading

_OF_THE_PLAN = (
    "halted",
    "outline",
    "listed",
    "unclosed",
    "since",
    "spent",
    "longest_passed",
    "batches",
    "batch_ids",
    "queues",
)


def assert_index_agrees(root):
    with for_reading(root) as ledger:
        for plan in ledger.plans():
            with paged.for_reading(ledger, plan) as state:
                _assert_same_state(state, State(ledger.read_after(plan, 0)), Contents(ledger, Secrets()))


def assert_totals_agree(root):
    """What `status` says from the index's totals is what a look at each unit gives."""
    with open_reader(root, None) as reader:
        viewer = Viewer(reader.state, reader.contents, reader.inputs, reader.running)
        for brief_id in reader.briefs():
            roster = reader.roster(brief_id)
            assert viewer.summary(brief_id, roster) == viewer.walk(roster), brief_id
        if reader.inputs:
            slow = Freshness(reader.inputs.showing)
            slow._plainly_stands = lambda *_: False
            for unit_id, unit in reader.units():
                assert not unit or slow.of(unit) == viewer.condition(unit), unit_id


def _assert_same_state(state, whole, contents):
    for name in _OF_THE_PLAN:
        assert getattr(state, name) == getattr(whole, name), name
    assert (state.charged.requests, state.charged.tokens) == (whole.charged.requests, whole.charged.tokens)
    assert state.charged.usd == pytest.approx(whole.charged.usd)
    assert state.recent == whole.recent
    assert dict(state.histories()) == dict(whole.histories())
    assert state.unfinished() == whole.unfinished()

    rows = {brief: dict(row_lists.read(contents, each.rows)) for brief, each in whole.listed.items() if each.rows}
    standings = {}
    for unit_id, history in whole.histories():
        brief, key = UnitId.parse(unit_id)
        standings[unit_id] = entry_of(unit_id, history).against(rows.get(brief, {}).get(key)).standing
    assert dict(state.units_where(lambda _: True)) == standings
    assert state.standings() == Counter(standings.values())
    for brief, listed in rows.items():
        assert {key: state.row_of(brief, key)[1] for key in listed} == listed
