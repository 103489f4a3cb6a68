"""The whole plan's patch, and its description."""

import subprocess

from lab import Says, reply, writes
from markdown_it import MarkdownIt
from project import brief, question, rows

import haltline
from haltline.protocol.events import Change
from haltline.runs.patch import patch


def apply(text, *flags):
    subprocess.run(["git", "apply", *flags], input=text.encode(), check=True)


def test_git_takes_a_patch_both_ways(project):
    texts = [None, b"", b"a\r\nb\r\n", b"a\nb", b"a\x0c\x1b\rb\n", b"\0" + bytes(range(256)), b"caf\xe9\n"]
    contents = {str(number): data for number, data in enumerate(texts) if data is not None}
    pairs = [(old, new) for old in (None, *contents) for new in (None, *contents) if old != new]
    names = ["plain", "a b", 'q"uote', "é", "end ", "tab\t", "x b/y"]
    changes = [Change(f"{n}/{name}", *pair) for n, pair in enumerate(pairs) for name in names]
    changes.append(Change("tool", "3", None, 0o755))
    for change in changes:
        if change.before:
            project.write(change.path, contents[change.before])
    (project.root / "tool").chmod(0o755)

    def files():
        return {str(f.relative_to(project.root)): f.read_bytes() for f in project.root.rglob("*") if f.is_file()}

    before, text = files(), patch(changes, contents.__getitem__)
    apply(text)
    assert files() == {change.path: contents[change.after] for change in changes if change.after}
    apply(text, "--reverse")
    assert files() == before


def test_the_patch_spans_units_revisions_and_undoing(project, lab):
    project.write("f", "0\n")
    project.plan(brief("a", allowed_files=["f"]), brief("b", allowed_files=["f"]), brief("c"), concurrency=1)
    lab.on("a", writes({"f": "1\n"}), writes({"f": "3\n"}))
    lab.on("b", writes({"f": "2\n"}))
    lab.on("c", writes({"c.txt": "c\n"}))
    haltline.run()
    haltline.run(redo=["a"], confirm=True)
    project.cli("undo", "c", "--yes")
    found = haltline.diff()
    assert (found.files, found.notes) == (["f"], []) and "-0\n+3\n" in found.diff
    apply(project.cli("diff"), "--reverse")
    assert project.read("f") == "0\n"


def test_an_edit_between_two_units_is_named(project, lab):
    project.plan(brief("a", allowed_files=["f"]), brief("b", allowed_files=["f"]))
    lab.on("a", writes({"f": "1\n"}))
    lab.on("b", writes({"f": "2\nmine\n"}))
    haltline.run(only=["a"])
    project.write("f", "1\nmine\n")
    haltline.run(only=["b"])
    assert "Someone else edited f" in haltline.diff().notes[0]


def test_the_description_tells_the_story_and_keeps_text_as_text(project, lab):
    hostile = "@team `` [x](http://example.com) <img src=x>\n\n# | fixes #1`"
    project.plan(brief("a", verify="test -e a.txt"), brief("b"), brief("r", allowed_files=[], reviews=["a"]))
    lab.on("a", Says("no"), writes({"a.txt": "x"}, summary=hostile))
    lab.on("b", writes({"b.txt": "x"}))
    lab.on("r", writes(None, verdict="approve", findings=[hostile]))
    haltline.run()
    haltline.experiment("a", reason="chance")
    haltline.resume()
    text = project.cli("report", "--format", "markdown")
    for words in ("Work on <<a>>", "`test -e a.txt` passed for `a`", "changes of `b`", "`r` approved", "an experiment"):
        assert words in text
    pieces = [piece for token in MarkdownIt().parse(text) for piece in token.children or ()]
    assert {piece.type for piece in pieces if "@team" in piece.content or "<img" in piece.content} == {"code_inline"}
    project.cli("report", "--format", "markdown", "--output", "pr.md")
    assert project.read("pr.md") == text


def test_the_description_of_many_units_is_short_and_counts_the_rest(project, lab):
    project.plan(rows(list(range(70)), canary=0), question("last", needs=["row"]))
    lab.on("row", Says(reply(summary="word " * 60, result={})))
    lab.on("last", Says("Sure."))
    haltline.run()
    text = project.cli("report", "--format", "markdown")
    entries = text.partition("## What was done\n\n")[2].partition("\n\n")[0].splitlines()
    assert len(text) < 12_000 and "70 done, 1 halted" in text
    assert (entries[0], entries[30:]) == ("- `last` is **halted**", ["- and 41 more"])
