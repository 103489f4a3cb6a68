"""Several requests of one attempt at the gate."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from lab import Says, reply
from project import question

from haltline.commands.given import load_with_inputs
from haltline.planner.engine.open import open_engine
from haltline.planner.engine.sending.gate import Gate
from haltline.protocol import events as ev
from haltline.protocol.messages import Call, Contract, Prompt, Request, ToolResult
from haltline.protocol.ports import Paused
from haltline.runs.conversation import calls_of, rounds_so_far
from haltline.runs.state import State

STARTED = ev.Started("plan", ev.Fingerprint("lab/m", 300, {}), agent="command")


def asking(tag):
    return Request("lab", "openai", "m", Prompt("", (), "", f"<<{tag}>>"), Contract(None, False, False, ()), 300, 60)


@asynccontextmanager
async def opened(project, interrupt=None, **keys):
    project.plan(question("a"), **keys)
    plan = load_with_inputs(project.root, "plan.yaml")
    async with asyncio.timeout(60), open_engine(plan, None, interrupt or asyncio.Event(), sends=True) as engine:
        yield engine, Gate(engine, "a", lambda: engine.recorder.record("a", STARTED), lambda: True)


async def arrived(lab, count):
    while len(lab.seen()) < count:
        await asyncio.sleep(0.005)


def holding_back(project):
    """For each thing that a request can wait for, a plan under which a second request does."""
    return {
        "slot": {"providers": {"lab": project.provider(concurrency=1)}},
        "pace": {"providers": {"lab": project.provider(requests_per_minute=0.01)}},
        "budget": {"budget": {"tokens": 600}},
    }


def test_answers_in_any_order_are_each_charged_to_their_own_request(project, lab):
    release = threading.Event()
    lab.on("slow", Says(reply(), usage=(1000, 1), after=release))
    lab.on("quick", Says(reply(), usage=(20, 2)))

    async def main():
        async with opened(project) as (engine, gate):
            slow = asyncio.create_task(gate.request(asking("slow")))
            await arrived(lab, 1)
            await gate.request(asking("quick"))
            attempt = engine.recorder.state.of("a").attempts[0]
            assert attempt.request_is_out
            engine.recorder.record("a", ev.Exited(reply="kept"))
            release.set()
            await slow
            engine.recorder.commit()
            for state in (engine.recorder.state, State(engine.recorder.ledger.read_after(engine.plan.name, 0))):
                attempt = state.of("a").attempts[0]
                assert [each.usage.input_tokens for each in attempt.requests] == [1000, 20]
                assert [each.received.request_key is None for each in attempt.requests] == [False, True]
                assert (state.charged.tokens, attempt.request_is_out, attempt.reply) == (1023, False, "kept")

    asyncio.run(main())


@pytest.mark.parametrize("what", ["slot", "pace", "budget"])
def test_closing_turns_back_what_waits_and_keeps_what_is_out(project, lab, what):
    release = threading.Event()
    lab.on("first", Says(reply(), after=release))

    async def main():
        async with opened(project, **holding_back(project)[what]) as (engine, gate):
            first = asyncio.create_task(gate.request(asking("first")))
            await arrived(lab, 1)
            waiting = [asyncio.create_task(gate.request(asking("later"))) for _ in range(3)]
            waiting.append(asyncio.create_task(gate.wait(600, "a retry")))
            assert not (await asyncio.wait(waiting, timeout=0.05))[0]
            gate.close()
            assert {type(each) for each in await asyncio.gather(*waiting, return_exceptions=True)} == {Paused}
            release.set()
            assert (await first).fault is None
            assert len(engine.recorder.state.of("a").attempts[0].requests) == len(lab.seen()) == 1
            pace = engine.paces["lab"]
            assert not pace.slots.locked() and not pace.line.locked()

    asyncio.run(main())


@pytest.mark.parametrize("what", ["slot", "budget"])
@pytest.mark.parametrize("closes", [True, False])
def test_the_answer_with_the_fault_wakes_no_other_request_before_the_caller_can_close(project, lab, what, closes):
    release = threading.Event()
    lab.on("first", Says("{", end="cut", usage=(1, 1), after=release))
    lab.on("later", Says(reply()))

    async def main():
        async with opened(project, **holding_back(project)[what]) as (engine, gate):

            async def ask(tag):
                if (await gate.request(asking(tag))).fault and closes:
                    gate.close()

            first = asyncio.create_task(ask("first"))
            await arrived(lab, 1)
            later = asyncio.create_task(ask("later"))
            await asyncio.wait([later], timeout=0.05)
            release.set()
            await asyncio.gather(first, later, return_exceptions=True)
            attempt = engine.recorder.state.of("a").attempts[0]
            assert len(attempt.requests) == len(lab.seen()) == (1 if closes else 2)

    asyncio.run(main())


@pytest.mark.parametrize("why", ["ctrl-c", "machine"])
def test_paused_returns_for_an_interruption_or_the_machine_but_not_for_a_spent_budget(project, why):
    async def main():
        interrupt = asyncio.Event()
        async with opened(project, interrupt) as (engine, gate):
            paused = asyncio.create_task(gate.paused())
            engine.control.stop("budget", "spent")
            assert not (await asyncio.wait([paused], timeout=0.15))[0]
            if why == "ctrl-c":
                interrupt.set()
            else:
                engine.control.run_out("descriptors")
            await paused

    asyncio.run(main())


def test_the_calls_of_a_second_process_do_not_take_the_places_of_the_first(project):
    async def main():
        async with opened(project) as (engine, first):
            second = Gate(engine, "a", lambda: None, lambda: True)
            for gate, command in ((first, "one"), (second, "two")):
                call = Call("id", "shell", {"command": command})
                gate.announce((0, 0), "shell", call)
                gate.settle((0, 0), "shell", call, ToolResult(True, command))
            attempts, contents = engine.recorder.state.of("a").attempts, engine.recorder.contents
            assert [(contents.sealed_text(call.output), n) for call, n in calls_of(attempts)] == [
                ("one", 1),
                ("two", 1),
            ]
            assert rounds_so_far(attempts, contents) == []

    asyncio.run(main())
