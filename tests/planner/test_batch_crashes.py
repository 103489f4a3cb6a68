"""A real process is killed at each step of submitting and collecting. Nothing is lost, and nothing paid for twice."""

import itertools
import os
import re
import shutil
import signal

import crashing
import pytest
from batching import lab as lab
from crashing import FORKS
from lab import gives
from project import rows

import haltline
from haltline.planner.engine import outcomes
from haltline.subagents.senders.batches import base
from haltline.subagents.senders.batches.anthropic_batches import AnthropicBatches
from haltline.subagents.senders.batches.openai_batches import OpenAIBatches


def run_in_small_steps(*args):
    AnthropicBatches.most_requests = OpenAIBatches.most_requests = 3
    outcomes._PER_COMMIT = 1
    crashing.run_until(*args)


def row_of(seen):
    return int(re.search(r"Row \[(\d+)\]", seen.text)[1])


@pytest.mark.parametrize(("api", "has_a_small_queue"), [("anthropic", False), ("openai", True)])
def test_a_kill_at_any_step_loses_nothing_and_pays_for_nothing_twice(project, lab, monkeypatch, api, has_a_small_queue):
    monkeypatch.setattr(base, "SETTLE_SECONDS", 0)
    project.api = api
    task = "Row [{{ item }}] <<row>>" + " words" * 60
    project.plan(rows(list(range(4)), task=task, batch=True, canary=0), budget={"requests": 4})
    if has_a_small_queue:
        lab.queue_tokens = 550  # for two requests
    lab.on("row", lambda seen: gives({"row": row_of(seen)}))
    searches = partly_collected = 0
    for step in itertools.count():
        shutil.rmtree(project.root / ".haltline", ignore_errors=True)
        for kept in (lab.log, lab.batches, lab.calls):
            kept.clear()
        child = FORKS.Process(target=run_in_small_steps, args=(step, project.root, dict(os.environ)))
        child.start()
        child.join(60)
        assert child.exitcode in (0, -signal.SIGKILL)
        found = list(project.states().values())
        assert "halted" not in found, step
        partly_collected += 0 < found.count("done") < 3

        status = haltline.run()
        assert [unit.result for unit in status.units] == [{"row": number} for number in range(4)], step
        assert sorted(map(row_of, lab.log)) == [0, 1, 2, 3], step
        assert (status.usage.requests, status.usage.output_tokens, status.batches) == (4, 80, 0), step
        assert len(lab.batches) - len(lab.taken()) == has_a_small_queue, step  # What was learnt is not learnt again.
        searches += bool(lab.count("list"))
        if child.exitcode == 0:
            break
    assert searches >= 4 and partly_collected  # on both sides of each submission, and in the middle of the results
