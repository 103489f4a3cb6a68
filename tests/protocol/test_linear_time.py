"""Redaction and judging take time in proportion to the length of the text, whatever it holds."""

import subprocess
import sys

from capped import capped
from project import KEY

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
