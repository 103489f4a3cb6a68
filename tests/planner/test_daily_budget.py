"""A budget with `per: day` counts what was sent in the last 24 hours."""

import random
import time
from datetime import UTC, datetime

import batching
import pytest
from lab import gives
from project import rows

import haltline
from haltline.protocol import events as ev
from haltline.runs.attempt import SentRequest
from haltline.runs.spending import Recent

lab = batching.lab  # the fixture
HOUR, DAY = 3600, 24 * 3600
NIGHT = datetime(2027, 1, 4, 2, 0, 30, tzinfo=UTC).timestamp()
PRICES = {"m": {"input": 0, "output": 1000}}  # With max_tokens at 300, a request is reserved at $0.30.
REPLY = gives({}, usage=(10_000, 200))  # It costs $0.20.


@pytest.fixture
def set_clock(monkeypatch, lab):
    lab.on("row", REPLY)

    def set_clock(seconds):
        monkeypatch.setattr(time, "time", lambda: NIGHT + seconds)

    set_clock(0)
    return set_clock


def plan(project, count, limits, **keys):
    providers = {"lab": project.provider(prices=PRICES)}
    project.plan(rows(list(range(count)), **keys), providers=providers, budget={**limits, "per": "day"}, concurrency=1)


@pytest.mark.parametrize(
    ("limits", "used"),
    [
        ({"usd": 0.75}, "$0.6000 of $0.75"),
        ({"tokens": 30_000}, "30,600 of 30,000 tokens"),
        ({"requests": 3}, "3 of 3 requests"),
    ],
)
def test_each_limit_outlasts_a_finished_plan_and_comes_back_after_a_day(project, lab, set_clock, limits, used):
    plan(project, 2, limits)
    assert haltline.run().state == "done"

    set_clock(5 * HOUR)
    plan(project, 9, limits)
    stopped = haltline.run()
    assert (stopped.stopped, len(lab.seen())) == ("budget", 3)
    assert "in the last 24 hours" in stopped.notes[0]
    assert "There is room again from 2027-01-05T02:01:00Z." in stopped.notes[0]
    back = "between 2027-01-05T02:01:00Z and 2027-01-05T07:01:00Z"
    note = f"Budget used in the last 24 hours: {used}. It comes back {back}."
    assert note in haltline.status().notes
    assert note in " ".join(project.cli("check").split())

    set_clock(DAY + 29)
    assert (haltline.resume().stopped, len(lab.seen())) == ("budget", 3)
    set_clock(DAY + 30)
    assert (haltline.resume().stopped, len(lab.seen())) == ("budget", 5)


def test_starting_over_or_losing_the_index_frees_nothing(project, lab, set_clock):
    plan(project, 2, {"requests": 3})
    haltline.run()
    (index,) = project.root.glob(".haltline/index-*.db")
    index.unlink()
    assert (haltline.run(fresh=True, confirm=True).stopped, len(lab.seen())) == ("budget", 3)


def test_a_clock_that_steps_back_frees_nothing_then_or_when_it_is_put_right(project, lab, set_clock):
    plan(project, 9, {"requests": 3})
    haltline.run(limit=1)
    set_clock(-3 * DAY)
    assert (haltline.resume().stopped, len(lab.seen())) == ("budget", 3)
    set_clock(HOUR)
    assert (haltline.resume().stopped, len(lab.seen())) == ("budget", 3)


def test_a_batch_counts_for_as_long_as_it_is_out(project, lab, set_clock):
    lab.hold()
    plan(project, 3, {"requests": 3}, batch=True, canary=0)
    haltline.run(detach=True)
    set_clock(DAY + HOUR)
    plan(project, 5, {"requests": 3}, batch=True, canary=0)
    still_out = haltline.resume(detach=True)
    assert len(lab.seen()) == 3
    assert any("3 of 3 requests. Batches count" in note for note in still_out.notes)
    lab.release()
    done = haltline.resume()
    assert (done.state, len(lab.seen())) == ("done", 5)
    assert any("hours: 2 of 3 requests." in note for note in done.notes)


def test_no_wait_is_suggested_for_a_request_that_can_never_fit(project, set_clock):
    plan(project, 1, {"usd": 1})
    haltline.run()
    plan(project, 2, {"usd": 0.25})
    assert haltline.run().notes[0].endswith("may cost $0.3000. Raise it in the plan to go on.")


@pytest.mark.parametrize(("budget", "said"), [({"per": "day"}, 'needs "usd"'), ({"usd": 1, "per": "week"}, "day")])
def test_a_mistaken_period_is_refused(project, budget, said):
    project.plan(rows([1]), budget=budget)
    assert said in project.cli("check", code=2)


@pytest.mark.parametrize("seed", range(5))
def test_the_total_is_that_of_a_walk_through_every_request_and_the_record_stays_small(seed):
    chance, recent, now, latest, sent = random.Random(seed), Recent(), NIGHT, NIGHT, []
    for _ in range(400):
        now += chance.choice([1, 50, HOUR, 5 * HOUR, -2 * HOUR])
        latest = max(latest, now)
        recent.open_minute(now)
        recent.add(SentRequest(ev.Sent("key", tokens=1), now))
        sent.append(latest)
        surely, at_most = (sum(at > latest - span for at in sent) for span in (DAY, DAY + 60))
        assert surely <= recent.total(now).requests
        if now == latest:  # A minute through which the clock has gone twice counts from the second time.
            assert len(recent.minutes) <= at_most
