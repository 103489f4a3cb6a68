import asyncio
import datetime
import os
import re
import signal
import subprocess
import sys
import threading
import time

import pandas
import pydantic
import pytest
from lab import Says, gives
from project import REPOSITORY, question, rows, until

import haltline


class Order(pydantic.BaseModel):
    quantity: int

    @pydantic.field_validator("quantity")
    @classmethod
    def in_pairs(cls, quantity):
        if quantity % 2:
            raise ValueError("comes in pairs")
        return quantity


@pytest.mark.parametrize(
    ("step", "words"),
    [(Says("no"), "prose"), (gives({"quantity": "2"}), "/result/quantity"), (gives({"quantity": 3}), "in pairs")],
)
def test_ask_raises_with_the_evidence_after_one_request(project, lab, step, words):
    lab.on("a", step, gives({"quantity": 2}))
    keys = {"model": "lab/m", "providers": {"lab": project.provider()}}
    with pytest.raises(haltline.Halted, match=words) as halted:
        haltline.ask(Order, "<<a>>", **keys)
    assert (halted.value.evidence.attempts[0].sample, len(lab.seen())) == (step.text, 1)
    assert haltline.ask(Order, "<<a>>", **keys) == Order(quantity=2) and not list(project.root.iterdir())


def test_cancelling_an_async_run_leaves_it_interrupted_and_unlocked(project, lab):
    project.plan(question("a"))
    lab.on("a", Says(after=threading.Event()), gives({}))

    async def main():
        task = asyncio.create_task(haltline.arun())
        await asyncio.to_thread(until, lab.seen)
        assert haltline.status().state == "running"
        task.cancel()
        await asyncio.wait([task])
        assert project.fault("a")[0] == "interrupted"
        return await haltline.aresume(resend=True)

    assert asyncio.run(main()).state == "done"


def test_a_listener_that_raises_costs_no_reply(project, lab):
    def listener(event):
        heard.append(event.type)
        assert event.type != "sent"

    heard = []
    lab.on("a", gives({}))
    plan = haltline.load(project.head(name="built", briefs=[question("a")]))
    assert (haltline.run(plan, on_event=listener).state, heard[-1], plan.name) == ("done", "sent", "built")
    assert project.json("status")["plan"] == "built"


def test_a_missing_extra_says_what_to_install(project, monkeypatch):
    monkeypatch.setattr("haltline.protocol.errors.find_spec", lambda _: None)
    project.plan(question("a", model="local/smollm2"), notify=["HOOK"])
    said = project.cli("run", code=2)
    assert '".[local]"' in said and '".[notify]"' in said
    assert '".[local]"' in project.cli("demo", code=2)


def test_start_up_imports_nothing_heavy_or_posix_only(project):
    blocked = ["fcntl", "pwd", "grp", "termios", "resource", "pty", "anthropic", "openai", "mcp", "asyncio"]
    project.plan(question("a"))
    code = (
        f"import sys, subprocess; sys.modules.update(dict.fromkeys({blocked})); from haltline.cli import main; main()"
    )
    for command in ("--help", "status", "check"):
        assert subprocess.run([sys.executable, "-c", code, command], capture_output=True).returncode == 0, command


def in_a_notebook(cell):
    """Its loop is running, and Ctrl-C raises KeyboardInterrupt in the cell."""

    async def main():
        return cell()

    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(main())
    finally:
        loop.close()


@pytest.mark.parametrize("place", ["script", "notebook", "awaited"])
def test_a_dataframe_goes_in_and_comes_back_with_its_results(project, lab, place):
    frame = pandas.DataFrame({"zip": ["08001", "00120"], "weight": [1.5, None]})
    stage = rows(frame, key="zip", task="Row [{{ item.zip }}] <<row>>", output_schema=Order)
    plan = {**project.head(name="orders", on_halt="continue"), "briefs": [stage]}
    lab.on("row", gives({"quantity": 2}), Says("Sure."))

    def cell():
        haltline.run(plan)
        return haltline.export(plan, wide=True)

    async def awaited():
        await haltline.arun(plan)
        return haltline.export(haltline.load(plan), wide=True)

    ways = {"script": cell, "notebook": lambda: in_a_notebook(cell), "awaited": lambda: asyncio.run(awaited())}
    found = pandas.DataFrame(ways[place]())
    pandas.testing.assert_frame_equal(found[["zip", "weight"]], frame)
    assert found["row.state"].tolist() == ["done", "halted"] and found["row.quantity"].fillna(0).tolist() == [2, 0]
    units = haltline.export(plan)
    assert pandas.DataFrame(units)["id"].tolist() == ["row:08001", "row:00120"]
    assert (units[0]["result"], units[1]["fault"]["kind"]) == ({"quantity": 2}, "invalid_json")
    project.cli("export", "--wide", "-o", "out.parquet")
    assert pandas.read_parquet("out.parquet")["row.state"].tolist() == ["done", "halted"]


@pytest.mark.parametrize(("times", "state"), [(1, "done"), (2, "halted")])
def test_interrupting_a_notebooks_cell_is_like_ctrl_c(project, lab, monkeypatch, times, state):
    project.plan(question("a"), question("b", needs=["a"]))
    answer = threading.Event()

    def interrupt_and_wait(seen):
        os.kill(os.getpid(), signal.SIGINT)
        return Says(gives({}).text, after=answer)

    def on_event(event):
        if event.type != "notice" or "Interrupt again" not in event.text:
            return
        if times == 2:
            os.kill(os.getpid(), signal.SIGINT)
        else:
            answer.set()

    pass_on = asyncio.BaseEventLoop.call_soon_threadsafe

    def pass_on_and_linger(*arguments, **keywords):
        """So that the second interrupt comes while the first is still being passed on."""
        handle = pass_on(*arguments, **keywords)
        if threading.current_thread() is threading.main_thread():
            time.sleep(0.2)
        return handle

    monkeypatch.setattr(asyncio.BaseEventLoop, "call_soon_threadsafe", pass_on_and_linger)
    lab.on("a", interrupt_and_wait)
    with pytest.raises(KeyboardInterrupt):
        in_a_notebook(lambda: haltline.run(on_event=on_event))
    assert project.states() == {"a": state, "b": "pending"}


def test_the_manuals_dataframe_prints_what_the_page_shows(project, lab, capsys):
    page = (REPOSITORY / "docs/python.md").read_text()
    program, shown = re.search(r"## DataFrames.*?```py\w*\n(.*?)```\s*```text\n(.*?)```", page, re.DOTALL).groups()
    program = program.replace("anthropic/claude-haiku-5-5", "lab/m").replace('"name":', '"providers": LAB, "name":')
    lab.on("", gives({"number": "A-17"}), gives({"number": "B-2"}))
    exec(program, {"__name__": "manual", "LAB": {"lab": project.provider()}})
    assert capsys.readouterr().out == shown


def test_a_result_comes_as_an_instance_of_its_class_also_once_corrected(project, lab):
    class Delivery(pydantic.BaseModel):
        model_config = pydantic.ConfigDict(strict=True)
        day: datetime.date = pydantic.Field(alias="Day")
        orders: list[Order]

    brief = rows(["a", "b"], output_schema=Delivery)
    plan = haltline.load(project.head(name="deliveries", on_halt="continue", briefs=[brief]))
    lab.on("row", gives({"Day": "2026-03-02", "orders": [{"quantity": 2}]}), Says("Sure."))
    done, halted = haltline.run(plan).units
    delivery = done.result_as(Delivery)
    assert (delivery.day, delivery.orders) == (datetime.date(2026, 3, 2), [Order(quantity=2)])
    assert done.result["Day"] == "2026-03-02"
    with pytest.raises(ValueError, match="is halted, so it has no result"):
        halted.result_as(Delivery)

    delivery.orders[0].quantity = 4
    assert haltline.resolve(done.id, "done", result=delivery, plan=plan).units[0].result_as(Delivery) == delivery
    assert haltline.status(plan).units[0].result_as(Delivery) == delivery
    assert [(row.group, row.halts) for row in haltline.stats(plan, by="brief").rows] == [("row", 1)]
