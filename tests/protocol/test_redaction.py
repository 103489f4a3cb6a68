"""Secrets and personal identifiers stay out of samples, the ledger and the output."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import Raw, Says, reply, writes
from project import KEY, brief

import haltline
from haltline.protocol import redact
from haltline.protocol.secrets import Secrets

SECRETS = Secrets({"LAB_KEY": KEY})


PIECES = st.tuples(st.integers(0, len(KEY) - 11), st.integers(11, len(KEY))).map(lambda at: KEY[at[0] : at[0] + at[1]])
TEXTS = st.lists(
    PIECES | st.just(KEY) | st.text(max_size=5) | st.sampled_from(["\n", "\\", '"', "x" * 900]), max_size=8
).map("".join)


def leaks(text):
    return [KEY[at : at + 11] for at in range(len(KEY) - 10) if KEY[at : at + 11] in text]


@given(TEXTS, st.integers(0, 5000))
def test_a_sample_is_short_inert_and_holds_no_piece_of_a_secret(text, offset):
    sample, mark = redact.sample(text, SECRETS, min(offset, len(text)))
    assert not leaks(sample)
    assert len(sample) <= 2000
    assert sample == redact.visible(sample)
    assert 0 <= mark <= len(sample)


@given(TEXTS)
def test_sealing_hides_a_secret_and_loses_nothing(text):
    sealed = SECRETS.seal(text)
    assert not leaks(sealed)
    assert SECRETS.unseal(sealed) == text


@settings(max_examples=15)
@given(
    TEXTS.map(lambda text: text + KEY[:14]),
    st.sampled_from(["prose", "error", "result", "file", "blocked", "finish", "call"]),
)
def test_no_piece_of_a_secret_is_stored_or_shown(project, lab, text, where):
    steps = {
        "prose": Says(text),
        "error": Raw(400, {"error": {"message": text}}, {"x-request-id": KEY}),
        "result": Says(reply([], summary=text, result={text: text}).replace("7Q", "\\u0037Q")),
        "file": writes({"a.txt": text}, result={}),
        "blocked": Says(json.dumps({"blocked": text})),
        "finish": Says("{}", end=text),
        "call": Says(calls=[(text, {"path": text}), ("read_file", {"path": "notes"})], thinking=text),
    }
    project.write("notes", f"key: {KEY}")
    keys = {
        "browse": ["notes"],
        "max_turns": 2,
        "allow_no_change": True,
        "output_schema": {},
    }
    project.plan(brief("a", verify="cat notes; ! test -e a.txt", **keys))
    lab.on("a", steps[where])
    shown = project.cli("run", "--fresh", code=0 if where == "result" else 3)
    project.cli("report")
    for command in (["inspect", "a"], ["inspect", "a", "--json"], ["export"], ["queue"]):
        shown += project.cli(*command)
    assert not leaks(shown + project.read("report.html") + project.stored().decode("latin-1"))


def test_work_that_holds_a_credential_is_applied_exactly(project, lab):
    project.write("a.txt", f"{KEY} old")
    project.plan(brief("a", approve=True, inline=False))
    lab.on("a", writes([{"path": "a.txt", "old": "old", "new": "new"}]))
    haltline.run()
    haltline.resolve("a", "accept")
    assert project.read("a.txt") == f"{KEY} new" and KEY.encode() not in project.stored()


@pytest.mark.parametrize(
    ("secret", "label"),
    [
        ("sk-proj-" + "Ab1" * 9, "key"),
        ("AKIA" + "ABCD2345" * 2, "key"),
        ("eyJhbGciOiJI.eyJzdWIiOiIx.c2lnbmF0dXJl", "key"),
        ("first.last+tag@mail.example.org", "email"),
        ("+34 600 123 456", "phone"),
        ("(555) 010-4477", "phone"),
        ("4111 1111 1111 1111", "card"),
        ("GB82 WEST 1234 5698 7654 32", "number"),
        ("078-05-1120", "number"),
    ],
)
def test_common_credentials_and_identifiers_are_redacted_whole(secret, label):
    text = f'{{"text": "see\\n{secret}" }} and {secret}.'
    assert redact.redact(text, Secrets()) == text.replace(secret, f"[redacted {label}]")


def test_ordinary_text_is_not_redacted():
    text = "token = get_token()\n@decorator\nv1.2.3 on 2026-01-02 at 1767312000123, task-1234567890abcdefgh, 10+20"
    assert redact.redact(text, Secrets()) == text


@pytest.mark.parametrize("offset", [None, 0, 70_000, 500_000, 10**6])
def test_a_sample_says_truly_how_much_it_left_out(offset):
    sample, _ = redact.sample("x" * 10**6, SECRETS, offset)
    gaps = [int(line.split()[1].replace(",", "")) for line in sample.splitlines() if line.startswith("...")]
    assert sample.count("x") + sum(gaps) == 10**6


def test_of_a_secret_url_only_the_opaque_parts_are_hidden():
    urls = {
        "DB": "postgresql://shop:correct-horse@db.example.com/customers",
        "HOOK": "https://hooks.example.com/services/T0aB1cD2eF3",
    }
    secrets = Secrets(urls)
    sealed = secrets.seal(" ".join(urls.values()))
    assert "correct-horse" not in sealed and "T0aB1cD2eF3" not in sealed
    assert secrets.unseal(sealed) == " ".join(urls.values())
    ordinary = "postgresql://localhost/customers and https://hooks.example.com/services"
    assert secrets.seal(ordinary) == ordinary


def test_a_reply_that_is_cut_inside_a_key_shows_none_of_it():
    assert redact.sample(f"the key is {KEY[:7]}", SECRETS)[0] == "the key is [redacted key]"
