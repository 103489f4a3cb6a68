"""Text from a model stays text in a terminal."""

from lab import Says, gives, reply
from project import question, rows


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
