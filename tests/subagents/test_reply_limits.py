"""A reply beyond a limit halts its unit, in bounded memory and time."""

import pytest
from capped import under_a_cap
from lab import Raw, Says, reply, sse
from project import question

from haltline.protocol.limits import MB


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
