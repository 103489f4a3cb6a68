"""The likely cost that `check` gives, against what the rest of the run then costs."""

import random
import re

import pytest
from lab import Raw, gives, reply, sse
from project import REPOSITORY, question, rows

import haltline
from haltline import api

PRICE = {"input": 1, "output": 5, "cache_read": 0.1, "cache_write": 1.25}


def priced(project, *briefs, **keys):
    providers = {"lab": project.provider(prices={"m": PRICE, "other": PRICE})}
    project.plan(*briefs, providers=providers, **keys)


def checked(project):
    return api.check("plan.yaml", project.root)


def mixed_rows(seed, order, count=120):
    chance = random.Random(seed)
    lengths = [int(chance.lognormvariate(4, 1)) + 1 for _ in range(count)]
    if order != "shuffled":
        lengths.sort(reverse=order == "longest first")
    return [{"id": number, "text": "word " * length} for number, length in enumerate(lengths)]


def billing(seed, grows, bills):
    """Rows differ in how densely they are tokenized, and replies in their length."""

    def answer(request):
        row = re.search(r"Row (\d+)", request.text)[1]
        chance = random.Random(f"{seed} {row}")
        words = request.text.count("word ")
        sent = 300 + round(words * chance.gauss(1.4, 0.07))
        made = round((25 + words * 1.2 if grows else 60) * chance.lognormvariate(0, 0.15))
        bills.append((sent + 5 * made) / 1e6)
        return gives({}, usage=(sent, made))

    return answer


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize("order", ["shuffled", "shortest first", "longest first"])
def test_twenty_rows_tell_the_cost_of_the_rest(project, lab, order, grows, seed):
    bills = []
    lab.on("row", billing(seed, grows, bills))
    task = "Row {{ item.id }}: {{ item.text }} <<row>>"
    priced(project, rows(mixed_rows(seed, order), key="id", task=task, max_tokens=8000))
    project.cli("run", "--limit", "20")
    found = checked(project)
    haltline.run("plan.yaml")
    assert len(bills) == 120 and found.briefs[0].likely_basis.startswith("from 20 done units")
    assert found.likely_usd == pytest.approx(sum(bills[20:]), rel=0.25)
    assert checked(project).likely_usd == 0


def test_the_canary_fills_the_cache_that_the_rest_read(project, lab):
    usage = {"input_tokens": 50, "cache_creation_input_tokens": 2000, "output_tokens": 1}
    stream = sse(
        {"type": "message_start", "message": {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": reply(result={})}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    )
    lab.on("row", Raw(200, stream, {"content-type": "text/event-stream"}))
    project.api = "anthropic"
    priced(project, rows(list(range(10, 21)), instructions="rule " * 1600))
    project.cli("run", "--limit", "1")
    assert checked(project).likely_usd == pytest.approx(10 * (50 + 200 + 100) / 1e6)


def test_every_turn_of_a_conversation_counts(project, lab):
    def answer(request):
        if "it is here" in request.text:
            return gives({}, usage=(700, 40))
        return gives({}, calls=[("read_file", {"path": "notes/a.txt"})], usage=(500, 20))

    lab.on("row", answer)
    project.write("notes/a.txt", "it is here")
    priced(project, rows(list(range(10, 22)), browse=["notes/"]))
    project.cli("run", "--limit", "2")
    found = checked(project)
    assert (found.cost_usd, found.likely_usd) == (None, pytest.approx(10 * (1200 + 5 * 60) / 1e6))


def test_a_later_stage_counts_the_results_that_it_is_yet_to_get(project, lab):
    lab.on("row", gives({"found": "word " * 200}, usage=(200, 270)))
    lab.on("second", lambda request: gives({}, usage=(len(request.text) // 4, 20)))
    second = question("second", task="<<second>> {{ result.found }}", for_each={"after": "row"})
    priced(project, rows(list(range(10, 15))), second)
    project.cli("run")
    priced(project, rows(list(range(10, 25))), second)
    each = (len(lab.seen("second")[0].text) // 4 + 100) / 1e6
    assert checked(project).briefs[1].likely_usd == pytest.approx(10 * each, rel=0.05)


@pytest.mark.parametrize(("usage", "model", "said"), [(None, "m", "no usage"), ((9, 9), "other", "an estimate")])
def test_nothing_is_learned_from_unreported_usage_or_another_model(project, lab, usage, model, said):
    lab.on("row", gives({}, usage=usage))
    priced(project, rows(list(range(9))))
    project.cli("run", "--limit", "3")
    priced(project, rows(list(range(9)), model=f"lab/{model}"))
    (found,) = checked(project).briefs
    assert said in found.likely_basis and 0 < found.likely_usd < found.cost_usd


def test_it_is_never_above_the_worst_case(project, lab):
    lab.on("row", gives({}, usage=(90_000, 20)))
    priced(project, rows(list(range(9))))
    project.cli("run", "--limit", "3")
    found = checked(project)
    assert found.likely_usd == found.cost_usd


def test_an_unknown_price_or_unknown_items_give_no_number(project):
    project.plan(rows([1, 2]))
    assert checked(project).likely_usd is None and "likely" not in project.cli("check")
    priced(project, question("list"), rows({"from": "list", "path": "/found"}))
    found = checked(project)
    assert found.briefs[0].likely_usd > 0 and (found.briefs[1].likely_usd, found.likely_usd) == (None, None)


def test_documents_are_priced_by_their_pages(project, lab):
    """The done files have one page each, and the one that is left has three."""
    samples = REPOSITORY / "tests/documents/samples"
    for name in "abcd":
        project.write(f"in/{name}.pdf", (samples / "invoice.pdf").read_bytes())
    project.write("in/e.pdf", (samples / "contract.pdf").read_bytes())
    lab.on("row", gives({}, usage=(300 + 2000, 20)))
    priced(project, rows({"files": "in/*.pdf"}, context_files=["{{ item }}"]))
    project.cli("run", "--limit", "4")
    assert checked(project).likely_usd == pytest.approx((300 + 3 * 2000 + 5 * 20) / 1e6, rel=0.25)
