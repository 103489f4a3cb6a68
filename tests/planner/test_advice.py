"""Advice that follows the evidence: what comes next for a group, what an edit costs, and edits that it spells out."""

import re
import shlex

import pytest
import yaml
from lab import Raw, Says, gives, writes
from project import brief, rows

import haltline
from haltline.planner.rules.advising.cures import generous_limit
from haltline.planner.rules.advising.plan_edits import ONLY_THIS_FILE

CUT = Says("{", end="cut", usage=(9, 300))


def row_of(seen):
    return int(re.search(r"Row \[(\d+)\]", seen.text)[1])


def with_models(project, *models):
    return {**project.head()["roles"], **{f"role{n}": {"model": model} for n, model in enumerate(models)}}


def follow(project, command, code):
    return project.json(*shlex.split(command)[1:], "--yes", code=code)["next"]


def test_a_group_that_shrinks_gets_the_next_thing(project, lab):
    def answer(seen):
        row, model = row_of(seen), seen.body["model"]
        is_cured = {6: seen.body["max_tokens"] > 300, 7: model == "big", 8: model == "huge", 9: False}.get(row, True)
        return gives({}) if is_cured else Says("{", end="cut", usage=(9, seen.body["max_tokens"]))

    project.plan(rows(list(range(10))), roles=with_models(project, "lab/big", "lab/huge"), on_halt="continue")
    lab.on("row", answer)
    commands = haltline.run().next
    for change in ("--max-tokens 2400", "--model lab/big", "--model lab/huge"):
        assert commands[0].startswith(f"haltline experiment row --cause truncated {change} ")
        commands = follow(project, commands[0], 3)
    assert (commands, len(lab.seen())) == (["haltline inspect row:9"], 10 + 4 + 3 + 2)
    last = haltline.inspect("row:9")
    assert "a new task makes 9 done units stale" in last.advice[0].text
    assert not any("experiment" in command for command in last.next)


def test_the_model_that_cured_it_comes_first_and_one_with_no_key_never(project, lab):
    providers = {"lab": project.provider(), "aaa": project.provider(key_env="UNSET_KEY")}
    roles = with_models(project, "aaa/m", "lab/big", "lab/huge")
    project.plan(rows(list(range(6))), roles=roles, providers=providers, on_halt="continue")
    lab.on("row", lambda seen: gives({}) if row_of(seen) < 4 or seen.body["model"] == "huge" else Says("No."))
    assert "--model lab/big" in haltline.run().next[0]
    haltline.experiment("row:4", model="lab/huge", reason="r")
    assert "row:5 --model lab/huge" in haltline.status().next[0]


def test_a_resend_that_failed_gives_way_to_another_model(project, lab):
    project.plan(rows(list(range(4))), roles=with_models(project, "lab/big"), concurrency=1)
    lab.on("row", lambda seen: Raw(504) if row_of(seen) == 3 else gives({}))
    assert haltline.run().next[0] == "haltline resume --resend"
    assert all(setting in project.cli("inspect", "row:3") for setting in ("on_halt: continue", "{gateway: true}"))
    assert "--model lab/big" in haltline.resume(resend=True).next[0]


def test_the_advice_for_one_row_counts_those_that_halted_alike_and_those_that_are_done(project, lab):
    project.plan(rows(list(range(30))), roles=with_models(project, "lab/big"), on_halt="continue")
    lab.on("row", lambda seen: Says("No.") if row_of(seen) in (5, 6, 7) else gives({}))
    haltline.run()
    first, edit, *_ = haltline.inspect("row:5").advice
    assert "the 3 such units of row" in first.text
    assert "experiment row --cause prose --model lab/big" in first.command
    assert "27 done units stale" in edit.text


def test_a_brief_that_mostly_fails_is_to_be_rewritten(project, lab):
    project.plan(rows(list(range(4))), roles=with_models(project, "lab/big"), on_halt="continue")
    lab.on("row", gives({}), Says("No."))
    assert haltline.run().next[0] == "haltline inspect"
    assert haltline.inspect("row:3").advice[0].text.startswith("Reword the task")


@pytest.mark.parametrize("bad", [CUT, Says("```\n{}\n```")], ids=["limit", "model"])
def test_the_fallback_that_is_named_keeps_the_run_going_and_makes_nothing_stale(project, lab, bad):
    def answer(seen):
        is_as_planned = (seen.body["model"], seen.body["max_tokens"]) == ("m", 300)
        return bad if row_of(seen) == 3 and is_as_planned else gives({})

    keys = {"roles": with_models(project, "lab/big"), "on_halt": "continue"}
    project.plan(rows(list(range(4))), **keys)
    lab.on("row", answer)
    haltline.run()
    found = haltline.inspect("row:3")
    assert any("stale" in each.text for each in found.advice) == (bad is CUT)  # unwrap makes nothing stale
    (setting,) = found.prevention
    project.plan(rows(list(range(4)), **yaml.safe_load(re.search(r"fallback: \{.*\}", setting)[0])), **keys)
    assert (haltline.run().state, len(lab.seen())) == ("done", 5)


def test_the_lines_that_split_a_brief_by_file_work(project, lab):
    def answer(seen):
        only = re.search(r"Write only ([\w/ ]+\.txt)", seen.text)
        return writes({only[1]: "text\n"}) if only else CUT

    whole = brief("a", allowed_files=["one.txt", "docs/two words.txt"], verify='cat one.txt "docs/two words.txt"')
    project.plan(whole)
    lab.on("a", answer)
    haltline.run()
    advice = haltline.inspect("a").advice[1]
    *keys, check = advice.lines
    assert all(words in project.cli("inspect", "a") for words in (*advice.lines, ONLY_THIS_FILE))
    split = whole | yaml.safe_load("\n".join(keys)) | {"task": f"{whole['task']} {ONLY_THIS_FILE}"}
    project.plan(split, *yaml.safe_load(check))
    project.cli(*shlex.split(advice.command)[1:])
    assert (project.read("docs/two words.txt"), project.states()["a-verify"], len(lab.seen())) == ("text\n", "done", 3)


@pytest.mark.parametrize(
    ("model", "limit", "expected"),
    [
        ("lab/m", 16, 2000),
        ("lab/m", 8192, 16_384),
        ("openai/gpt-4o-mini", 8192, 16_384),
        ("anthropic/claude-opus-4-1", 8192, 32_000),
        ("anthropic/claude-opus-4-5", 8192, 64_000),
        ("anthropic/claude-haiku-4-5", 500, 4000),
    ],
)
def test_a_generous_limit_is_within_what_the_model_takes(model, limit, expected):
    assert generous_limit(model, limit, 0) == expected
