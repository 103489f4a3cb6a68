"""Text from a model stays text in a terminal."""

from lab import Says, gives, reply
from project import question, rows


def test_text_from_a_model_steers_no_terminal(project, lab):
    evil = "\x1b[2J\x9b\u202e[red]:smile:"
    project.plan(question("a"), rows({"from": "a", "path": "/rows"}))
    lab.on("a", Says(reply(summary=evil, result={"rows": [evil]})))
    lab.on("row", gives({evil: evil}))
    commands = [["run"], ["inspect", "a"], ["status", "--json"], ["export", "--format", "csv"]]
    for command in commands:
        shown = project.cli(*command)
        assert not set(shown) & set("\x1b\x9b\u202e"), command
        assert "[red]:smile:" in shown, command
