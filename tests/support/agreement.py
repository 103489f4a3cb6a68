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
from haltline.runs import row_lists, tickets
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
        _assert_same_queue(reader)
        if reader.inputs:
            slow = Freshness(reader.inputs.showing)
            slow._plainly_stands = lambda *_: False
            for unit_id, unit in reader.units():
                assert not unit or slow.of(unit) == viewer.condition(unit), unit_id


def _assert_same_queue(reader):
    """The groups, their order and each ticket's neighbours are those that a look at each unit gives."""
    histories = [(unit_id, reader.state.of(unit_id)) for unit_id, _ in reader.units()]
    filed = [
        (tickets.filing(each), unit_id) for unit_id, each in histories if tickets.labels(each) and not each.is_deferred
    ]
    groups = {}
    for filing, unit_id in sorted(filed, key=lambda pair: tickets.URGENCY[pair[0].priority]):
        groups.setdefault((filing.kind, filing.cause), (filing, []))[1].append(unit_id)
    expected = sorted(groups.values(), key=lambda group: (tickets.URGENCY[group[0].priority], -len(group[1])))
    queue = reader.open_tickets
    found = [((pile.priority, pile.kind, pile.cause), list(pile.units()), pile.count) for pile in queue.piles]
    assert found == [(filing, units, len(units)) for filing, units in expected]

    order = [unit_id for _, units in expected for unit_id in units]
    assert list(queue.following(None)) == list(queue.preceding(None))[::-1] == order
    for at in range(0, len(order), 1 + len(order) // 10):
        spot = queue.find(order[at])
        assert list(queue.following(spot)) == order[at + 1 :] + order
        assert list(queue.preceding(spot))[::-1] == order + order[:at]
        before = list(spot.before())[::-1]
        assert [*before, order[at], *spot.after()] == list(spot.pile.units())
        assert spot.count_before() == len(before)


def _assert_same_state(state, whole, contents):
    for name in _OF_THE_PLAN:
        assert getattr(state, name) == getattr(whole, name), name
    assert (state.charged.requests, state.charged.tokens) == (whole.charged.requests, whole.charged.tokens)
    assert state.charged.usd == pytest.approx(whole.charged.usd)
    assert state.recent == whole.recent
    assert dict(state.histories()) == dict(whole.histories())
    assert state.unfinished() == whole.unfinished()

    rows = {
        brief: {key: (place, name) for place, (key, name) in enumerate(row_lists.read(contents, each.rows))}
        for brief, each in whole.listed.items()
        if each.rows
    }
    standings = {}
    for unit_id, history in whole.histories():
        brief, key = UnitId.parse(unit_id)
        standings[unit_id] = entry_of(unit_id, history).against(rows.get(brief, {}).get(key)).standing
    assert dict(state.units_where(lambda _: True)) == standings
    assert state.standings() == Counter(standings.values())
    for brief, listed in rows.items():
        assert {key: state.row_of(brief, key) for key in listed} == listed
