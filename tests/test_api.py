import asyncio
import subprocess
import sys
import threading

import pydantic
import pytest
from lab import Says, gives
from project import question, until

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
        with pytest.raises(haltline.Refused, match="arun"):
            haltline.run()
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
