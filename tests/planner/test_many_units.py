"""for_each, the canary, narrowing, pacing and budgets."""

import re
import threading
import time
from itertools import pairwise

import pytest
from lab import RESET, Raw, Says, gives, writes
from project import brief, question, rows, unconfined, until

import haltline
from haltline.briefs.load import load
from haltline.planner.engine.sending.prices import Prices
from haltline.protocol.messages import Usage


def item(seen):
    return re.search(r"Row \[(.*?)\]", seen.text)[1]


def test_a_glob_matches_neither_more_nor_less_after_its_own_changes(project, lab):
    for path in ("src/a.txt", "src/deep/b.txt", "src/c.md"):
        project.write(path, "old")
    allowed = ["{{ item }}", "{{ item.dir }}/{{ item.stem }}.new.txt"]
    project.plan(rows({"files": "src/**/*.txt"}, allowed_files=allowed, output_schema=None))
    lab.on(
        "row",
        lambda seen: writes(
            [{"path": item(seen), "delete": True}, {"path": item(seen)[:-3] + "new.txt", "content": "x"}]
        ),
    )
    haltline.run(), haltline.run()
    assert (project.states(), len(lab.seen())) == ({"row:src/a.txt": "done", "row:src/deep/b.txt": "done"}, 2)


def test_an_experiment_does_not_prove_the_canary(project, lab):
    project.plan(rows([1, 2, 3]), on_halt="continue")
    lab.on("row", Says("no"), gives({}), Says("no"))
    haltline.run()
    haltline.experiment("row:1", reason="r")
    haltline.resume()
    assert project.states() == {"row:1": "done", "row:2": "halted", "row:3": "pending"}


def test_a_rewritten_brief_faces_the_canary_again(project, lab):
    project.plan(rows(list(range(30))), on_halt="continue")
    lab.on("row", gives({}))
    haltline.run()
    project.plan(rows(list(range(30)), instructions="Worse."), on_halt="continue")
    lab.on("row", Says("no"))
    with pytest.raises(haltline.Refused, match="30 units"):
        haltline.run()
    haltline.run(confirm=True)
    assert len(lab.seen()) == 31


def test_redoing_one_unit_asks_about_all_that_may_follow(project, lab):
    project.plan(question("a"), rows(list(range(20)), needs=["a"]))
    lab.on("a", gives({})), lab.on("row", gives({}))
    haltline.run()
    assert "only if what they need" in project.cli("run", "--redo", "a", code=2) and len(lab.seen()) == 21


def test_a_gatherer_is_told_what_was_skipped(project, lab):
    project.plan(rows([1, 2]), question("sum", needs=["row"]))
    lab.on("row", gives({"n": 41}), Says("no"))
    lab.on("sum", gives({}))
    haltline.run()
    haltline.resolve("row:2", "skip")
    haltline.resume()
    told = lab.seen("sum")[0].body["messages"][-1]["content"]
    assert '"n": 41' in told and '{"id": "row:2", "skipped": true}' in told


@pytest.mark.parametrize(("listed", "states"), [([], {}), ([1, 1], {"row": "halted"}), (5, {"row": "halted"})])
def test_items_from_a_result_may_be_none_or_unfit(project, lab, listed, states):
    project.plan(question("a"), rows({"from": "a", "path": "/rows"}))
    assert project.states() == {"a": "pending", "row": "pending"}
    lab.on("a", gives({"rows": listed}), gives({"rows": ["x"]}))
    lab.on("row", gives({}))
    haltline.run()
    assert project.states() == {"a": "done", **states}
    haltline.revise("a")
    assert (haltline.resume().state, project.states()) == ("done", {"a": "done", "row:x": "done"})


def test_only_and_limit_narrow_a_run(project, lab):
    project.plan(rows(list(range(20))), question("b"), question("c", needs=["b"]))
    lab.on("row", gives({}))
    assert project.json("run", "--limit", "3", "--only", "row:1*")["state"] == "incomplete"
    assert sorted(map(item, lab.seen())) == ["1", "10", "11"]
    assert "--only b" in project.cli("run", "--only", "c", code=2)
    assert "no unit matches" in project.cli("run", "--only", "zzz", code=2)


@pytest.mark.parametrize(
    "template",
    [
        "printf %s {{ item }}",
        "printf %s '{{ item }}'",
        'printf %s "{{ item }}"',
        'printf %s "$(printf %s "{{ item }}")"',
    ],
)
def test_an_item_stays_text_wherever_it_stands_in_verify(project, lab, template):
    text = """a'; touch hit; " $(touch hit) `touch hit` \\ *"""
    project.plan(rows([text], verify=unconfined(f"{template} > seen")))
    lab.on("row", gives({}))
    haltline.run()
    assert (project.read("seen"), project.read("hit")) == (text, None)


@pytest.mark.parametrize(
    ("value", "cause"),
    [("../x", 'holds ".."'), (".git/config", "inside .git"), *((each, "would widen") for each in ("", "a/", "*", "."))],
)
def test_an_item_cannot_widen_a_path(project, lab, value, cause):
    project.plan(rows([value], allowed_files=["out/{{ item }}"]))
    with pytest.raises(haltline.PlanError, match=f"item 1 .*{cause}"):
        haltline.run()


def test_check_warns_of_items_that_share_a_folder(project):
    project.plan(rows([1, 2], allowed_files=["out/"]))
    assert "one by one, each shown all earlier output" in project.cli("check")


def test_a_busy_provider_does_not_starve_another(project, lab):
    providers = {"lab": project.provider(concurrency=2), "free": project.provider()}
    project.plan(rows(list(range(8)), canary=0), question("b", model="free/m"), providers=providers)
    release = threading.Event()
    lab.on("row", gives({}, after=release))
    lab.on("b", lambda _: (until(lambda: len(lab.seen("row")) >= 2), release.set(), gives({}))[2])
    assert haltline.run().state == "done" and lab.peak == 3


def test_requests_per_minute_spaces_requests(project, lab):
    project.plan(rows([1, 2, 3, 4, 5], canary=0), providers={"lab": project.provider(requests_per_minute=300)})
    lab.on("row", gives({}))
    sent = []
    haltline.run(on_event=lambda event: event.type == "sent" and sent.append(time.monotonic()))
    assert min(later - earlier for earlier, later in pairwise(sent)) > 0.15


def test_one_retry_after_pauses_the_provider_for_every_unit(project, lab):
    project.plan(rows([1, 2, 3]), concurrency=1, on_halt="continue", retry={"attempts": 1})
    lab.on("row", gives({}), Raw(429, "", {"retry-after": "0.5"}), gives({}))
    haltline.run()
    _, limited, after = lab.seen()
    assert item(after) == "3" and after.at - limited.at >= 0.5


@pytest.mark.parametrize("budget", [{"usd": 0.01}, {"tokens": 6000}])
def test_a_budget_holds_even_if_every_reply_is_as_long_as_it_may_be(project, lab, budget):
    priced = {"lab": project.provider(prices={"m": {"input": 1, "output": 4}})}
    project.plan(rows(list(range(40)), canary=0), concurrency=16, budget=budget, providers=priced)
    lab.on("row", lambda seen: gives({}, usage=(len(str(seen.body["messages"])) - 100, 299), after=0.02))
    haltline.run()
    status = haltline.resume()
    assert (status.stopped, {unit.state for unit in status.units}) == ("budget", {"done", "pending"})
    spent = (
        status.usage.cost_usd / 0.01
        if "usd" in budget
        else (status.usage.input_tokens + status.usage.output_tokens) / 6000
    )
    assert 0.75 < spent <= 1


@pytest.mark.parametrize(("step", "requests"), [(RESET, 2), (Raw(503), 9)])
def test_a_try_that_may_be_billed_stays_charged_at_its_worst(project, lab, step, requests):
    project.plan(question("a", max_tokens=4000), budget={"tokens": 10_000}, retry={"attempts": 9, "base_delay": 0})
    lab.on("a", step)
    haltline.run()
    assert len(lab.seen()) == requests


def test_a_budget_that_stops_a_redo_is_not_a_finished_run(project, lab):
    project.plan(question("a"))
    lab.on("a", gives({}))
    haltline.run()
    project.plan(question("a", instructions="New."), budget={"requests": 0})
    assert project.json("run", code=3)["stopped"] == "budget"


def test_the_budget_covers_experiments_and_starts_again_when_the_plan_is_finished(project, lab):
    project.plan(question("a"), budget={"requests": 1})
    lab.on("a", Says("no"), gives({}))
    haltline.run()
    assert (haltline.experiment("a", reason="r").stopped, len(lab.seen()), project.states()) == (
        "budget",
        1,
        {"a": "halted"},
    )
    assert haltline.run(fresh=True).state == haltline.run(redo=["a"]).state == "done"


def test_prices_are_the_plans_then_the_librarys_and_never_a_guess(project):
    import genai_prices

    own = {
        "anthropic": {"prices": {"claude-haiku-4-5": {"input": 2, "output": 3, "cache_read": 1}}},
        "lab": project.provider(),
    }
    cost = Prices(load(project.root, {"providers": own})).cost
    assert cost("anthropic", "claude-haiku-4-5", Usage(10**6, 10**6, 400_000)) == pytest.approx(4.6)
    for provider, model in [
        ("anthropic", "claude-sonnet-4-5"),
        ("anthropic", "claude-sonnet-4-5-20250929"),
        ("openai", "gpt-5.4-mini"),
    ]:
        for sent in (1000, 300_000):
            usage = genai_prices.Usage(input_tokens=sent, output_tokens=50, cache_read_tokens=200)
            listed = genai_prices.calc_price(usage, model, provider_id=provider).total_price
            assert cost(provider, model, Usage(sent, 50, 200)) == pytest.approx(float(listed))
    unknown = [("lab", "llama-3"), ("ollama", "gpt-oss"), ("anthropic", "claude-sonnet-5-99")]
    assert [cost(*pair, Usage(1, 1)) for pair in unknown] == [None] * 3


def test_check_counts_units_and_bounds_the_cost(project, lab):
    project.plan(rows(list(range(50))), providers={"lab": project.provider(prices={"m": {"input": 1, "output": 100}})})
    checked = project.json("check")
    assert (checked["units"], checked["requests"]) == (50, 50) and 1.5 < checked["cost_usd"] < 1.6
    assert not lab.seen() and not (project.root / ".haltline").exists()


def test_shared_context_is_stored_once_and_status_fits_a_screen(project, lab):
    project.write("guide.md", "one-of-a-kind " + "word " * 300)
    others = [brief(f"b{n}", needs=["row"]) for n in range(40)]
    project.plan(rows(list(range(200)), context_files=["guide.md"]), *others, on_halt="continue")
    lab.on(
        "row",
        lambda seen: Says(["no", "", "[]", "{", "```"][int(item(seen)) % 5]) if int(item(seen)) % 7 == 1 else gives({}),
    )
    haltline.run()
    assert project.stored().count(b"one-of-a-kind") == 1 and len(project.cli("status").splitlines()) <= 24


def test_inspecting_one_row_agrees_with_status_whether_or_not_the_file_changed(project, lab):
    project.write("rows.csv", "id,text\n1,a\n2,b\n")
    project.plan(rows("rows.csv", key="id"))
    lab.on("row", gives({}))
    haltline.run()
    assert not haltline.inspect("row:2").stale
    project.write("rows.csv", "id,text\n1,a\n2,c\n")
    assert (
        [haltline.inspect(f"row:{n}").stale for n in (1, 2)]
        == [u.stale for u in haltline.status().units]
        == [False, True]
    )
