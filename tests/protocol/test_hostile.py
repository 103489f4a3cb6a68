"""Limits, secrets, and the parsers that haltline has of its own."""

import json
import resource
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import Raw, Says, gives, reply, sse, writes
from project import KEY, brief, question, rows

import haltline
from haltline.protocol import redact, strict_json
from haltline.protocol.faults import Faulted
from haltline.protocol.limits import MB
from haltline.protocol.messages import Contract
from haltline.protocol.reply.judge import judge
from haltline.protocol.secrets import Secrets
from haltline.subagents.providers.sse import Splitter

SECRETS = Secrets({"LAB_KEY": KEY})


def capped():
    """A refusal must come within this much memory and processor time, whatever the input's size."""
    resource.setrlimit(resource.RLIMIT_DATA, (900 * MB, 900 * MB))
    resource.setrlimit(resource.RLIMIT_CPU, (40, 40))


def under_a_cap(project, command, code):
    child = project.start(command, preexec_fn=capped)
    said = child.communicate(timeout=120)[0]
    assert child.returncode == code, said
    return said


LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)
)
STACKED = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} {'[' * 50}*a{n}{']' * 50}\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * (16 * MB + 1), "16 MB"),
        ("[" * 10**6, "limit of 100"),
        (STACKED, "limit of 100"),
        (LAUGHS, "1,000,000 nodes"),
    ],
    ids=["size", "nesting", "nesting-by-alias", "aliases"],
)
def test_the_limits_of_a_plan_file(project, text, words):
    project.write("plan.yaml", text)
    assert words in under_a_cap(project, "check", 2)


def test_the_limits_of_rows_and_files(project):
    project.write("many.jsonl", "".join(f"{n}\n" for n in range(1_000_001)))
    project.write("deep.json", "[" * 10**6)
    with (project.root / "huge.txt").open("wb") as sparse:
        sparse.truncate(4000 * MB)
    for name in "xyz":
        project.write(f"parts/{name}", "a" * 3 * MB)
    briefs = [
        question("b", output_schema="deep.json"),
        question("c", context_files=["huge.txt"]),
        brief("d", allowed_files=["parts/"]),
    ]
    project.plan(rows("many.jsonl"), *briefs)
    said = under_a_cap(project, "run", 2)
    assert "1,000,000 units" in said and "limit of 100" in said and said.count("limit of 8 MB") == 2


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Raw(200, [sse({"choices": [{"delta": {"content": "x" * MB}}]}).encode()] * 2000), "16 MB"),
        (Raw(200, [b"data: ", *[b"x" * MB] * 2000]), "16 MB"),
        (Raw(200, [b"x" * MB] * 2000), "16 MB"),
        (Raw(504, [b"x" * MB] * 2000), "HTTP 504"),
        (Says(reply(result={}).replace("{}", "[" * 101 + "]" * 101)), "limit of 100"),
    ],
    ids=["stream", "one-event", "body", "error-body", "nesting"],
)
def test_the_limits_of_a_reply(project, lab, step, words):
    project.plan(question("a"))
    lab.on("a", step)
    assert words in under_a_cap(project, "run", 3)


HOSTILE = [
    "a",
    "a@",
    "a@a.",
    "eyJ-",
    "eyJaaaaaaaa.",
    "sk-",
    "4",
    "4 ",
    "+1 ",
    "://a:",
    "-----BEGIN ",
    "token=",
    "AB12 ",
    '"',
    "' ",
    "`",
]
HOSTILE += [" ", "\x1b", "<think>", "```", "{", "I ", "# ...", KEY[:9], KEY]
LINEAR = """
import sys
from haltline.protocol.reply import confidence
from haltline.protocol.reply import judge
from haltline.protocol import faults, messages, redact, secrets
for piece in sys.argv[2:]:
    text = piece * (400_000 // len(piece))
    assert len(redact.sample(text, secrets.Secrets({"K": sys.argv[1]}), len(text) // 2)[0]) <= 2000
    confidence.signs(text, None, 0, [("f", "gone", text)])
    try:
        judge.judge(text, messages.Contract(unwrap=("fence", "think")))
    except faults.Faulted:
        pass
"""


def test_hostile_text_cannot_stall_redaction_or_judging():
    """Work that grew with the square of the length would take 10**11 steps for one of these, and be killed."""
    assert subprocess.run([sys.executable, "-c", LINEAR, KEY, *HOSTILE], preexec_fn=capped).returncode == 0


PIECES = st.tuples(st.integers(0, len(KEY) - 11), st.integers(11, len(KEY))).map(lambda at: KEY[at[0] : at[0] + at[1]])
TEXTS = st.lists(
    PIECES | st.just(KEY) | st.text(max_size=5) | st.sampled_from(["\n", "\\", '"', "x" * 900]), max_size=8
).map("".join)


def leaks(text):
    return [KEY[at : at + 11] for at in range(len(KEY) - 10) if KEY[at : at + 11] in text]


@given(TEXTS, st.integers(0, 5000))
def test_a_sample_is_short_inert_and_holds_no_piece_of_a_secret(text, offset):
    sample, mark = redact.sample(text, SECRETS, min(offset, len(text)))
    assert not leaks(sample) and len(sample) <= 2000 and sample == redact.visible(sample) and 0 <= mark <= len(sample)


@given(TEXTS)
def test_sealing_hides_a_secret_and_loses_nothing(text):
    assert not leaks(sealed := SECRETS.seal(text)) and SECRETS.unseal(sealed) == text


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
        "context_files": ["notes"],
        "browse": ["notes"],
        "max_turns": 2,
        "allow_no_change": True,
        "output_schema": {},
    }
    project.plan(brief("a", verify="cat notes; ! test -e a.txt", **keys))
    lab.on("a", steps[where])
    shown = project.cli("run", "--fresh", code=0 if where == "result" else 3)
    project.cli("report")
    shown += (
        project.cli("inspect", "a")
        + project.cli("inspect", "a", "--json")
        + project.cli("export")
        + project.cli("queue")
    )
    assert not leaks(shown + project.read("report.html") + project.stored().decode("latin-1"))


def test_work_that_holds_a_credential_is_applied_exactly(project, lab):
    project.write("a.txt", f"{KEY} old")
    project.plan(brief("a", approve=True))
    lab.on("a", writes([{"path": "a.txt", "old": "old", "new": "new"}]))
    haltline.run()
    haltline.resolve("a", "accept")
    assert project.read("a.txt") == f"{KEY} new" and KEY.encode() not in project.stored()


@pytest.mark.parametrize(
    "secret",
    [
        "sk-proj-" + "Ab1" * 9,
        "AKIA" + "ABCD2345" * 2,
        "eyJhbGciOiJI.eyJzdWIiOiIx.c2lnbmF0dXJl",
        "first.last+tag@mail.example.org",
        "+34 600 123 456",
        "(555) 010-4477",
        "4111 1111 1111 1111",
        "GB82 WEST 1234 5698 7654 32",
        "078-05-1120",
    ],
)
def test_common_credentials_and_identifiers_are_redacted(secret):
    assert secret not in redact.redact(f'{{"text": "see\\n{secret}" }} and {secret}.', Secrets())


def test_ordinary_text_is_not_redacted():
    text = "token = get_token()\n@decorator\nv1.2.3 on 2026-01-02 at 1767312000123, task-1234567890abcdefgh, 10+20"
    assert redact.redact(text, Secrets()) == text


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(JSON, st.sampled_from([None, 2]), st.data())
def test_a_pointer_and_its_place_name_the_same_value(value, indent, data):
    text, steps, inner = json.dumps(value, indent=indent, ensure_ascii=False), [], value
    while isinstance(inner, dict | list) and inner:
        steps.append(data.draw(st.sampled_from(list(inner) if isinstance(inner, dict) else range(len(inner)))))
        inner = inner[steps[-1]]
    assert strict_json.follow(strict_json.parse(text), strict_json.pointer(steps)) == inner
    assert json.JSONDecoder().raw_decode(text, strict_json.locate(text, steps))[0] == inner


@given(JSON, st.data())
def test_no_part_of_a_reply_passes_for_the_whole(value, data):
    whole, contract = reply(result=value), Contract("true", unwrap=("fence", "think"))
    assert judge(f"<think>{{}}</think>\n```json\n{whole}\n```", contract).strip() == whole
    with pytest.raises(Faulted):
        judge(whole[: data.draw(st.integers(0, len(whole) - 1))], contract)


@given(st.lists(st.text("aé{: ", min_size=1, max_size=5), max_size=5), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_events_do_not_depend_on_where_the_chunks_end(events, ending, data):
    stream = "".join(f": ping{ending}event: e{ending}data: {event}{ending * 2}" for event in events).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=6)))
    splitter = Splitter()
    got = [
        each for low, high in zip([0, *cuts], [*cuts, None], strict=True) for each in splitter.feed(stream[low:high])
    ]
    assert [each.decode() for each in got] == events and not splitter.rest()


def test_text_from_a_model_steers_no_terminal(project, lab):
    evil = "\x1b[2J\x9b\u202e[red]:smile:"
    project.plan(question("a"), rows({"from": "a", "path": "/rows"}))
    lab.on("a", Says(reply(summary=evil, result={"rows": [evil]})))
    lab.on("row", gives({evil: evil}))
    shown = (
        project.cli("run")
        + project.cli("inspect", "a")
        + project.cli("status", "--json")
        + project.cli("export", "--format", "csv")
    )
    assert not set(shown) & set("\x1b\x9b\u202e") and "[red]:smile:" in shown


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
    assert (
        "correct-horse" not in sealed
        and "T0aB1cD2eF3" not in sealed
        and secrets.unseal(sealed) == " ".join(urls.values())
    )
    ordinary = "postgresql://localhost/customers and https://hooks.example.com/services"
    assert secrets.seal(ordinary) == ordinary


def test_a_reply_that_is_cut_inside_a_key_shows_none_of_it():
    assert redact.sample(f"the key is {KEY[:7]}", SECRETS)[0] == "the key is [redacted key]"
