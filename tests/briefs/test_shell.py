"""A row's value in `verify` stays text, or the row is refused."""

import os
import random
import shutil
import subprocess

import pytest
from lab import gives
from project import question

import haltline
from haltline.briefs import shell

SHELLS = [found for name in ("dash", "bash") if (found := shutil.which(name))] or ["/bin/sh"]
PIECES = ["$(touch ran)", "`touch ran`", ";touch ran;", "\ntouch ran\n", "a[$(touch ran)]", "$HOME", "{{ item }}", "é"]
PIECES += list("'\"\\ *?~#&|<>(){}!-\t")
PLACES = ["@", '"@"', "'@'", "''@\"\"", '"$(printf %s @)"', '"$(printf %s "@")"', "\"$( (printf %s '@') )\""]


def script(text):
    return shell.script(text.replace("@", "{{ item }}"))


def output(program, text, values, folder):
    command, variables = script(text).runnable(values)
    env = {"PATH": os.defpath, **variables}
    ran = subprocess.run([program, "-c", command], env=env, cwd=folder, input="", capture_output=True, text=True)
    return ran.stdout


@pytest.mark.parametrize("program", SHELLS)
def test_any_value_in_any_place_arrives_as_one_word(program, tmp_path):
    chance = random.Random(5)
    for _ in range(100):
        places = chance.choices(PLACES, k=3)
        values = ["".join(chance.choices(PIECES, k=chance.randrange(5))).rstrip("\n") for _ in places]
        text = f"printf '[%s]' {' '.join(places)}"
        assert not script(text).reparsed
        assert output(program, text, values, tmp_path) == "".join(f"[{value}]" for value in values), (text, values)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("program", SHELLS)
def test_whatever_is_accepted_runs_no_value(program, tmp_path):
    forms = ["%", "true && %", "(%)", 'echo "$(%)"', "if true; then %; fi", "% 2>&1 | cat", "A=1 %", "{ %; }"]
    uses = ["echo @", "sh -c 'echo @'", 'eval echo "@"', "echo @ | sh", "sh -c 'echo \"$1\"' sh @", "x=@; eval $x"]
    uses += ["env sh -ec @", 'x=@; echo "$x"', "sh -c 'eval \"$1\"' sh @", "echo @ | xargs -I{} sh -c 'echo {}'"]
    chance, accepted = random.Random(6), 0
    for _ in range(150):
        text = chance.choice(forms).replace("%", chance.choice(forms).replace("%", chance.choice(uses)))
        if not script(text).reparsed:
            accepted += 1
            output(program, text, ["$(touch ran)"], tmp_path)
            assert not list(tmp_path.iterdir()), text
    assert accepted > 20


@pytest.mark.parametrize(
    "text",
    [
        'sh -c "echo @"',
        "/bin/bash -o pipefail -ec 'echo \"@\"'",
        '"$SHELL" -c @',
        "timeout 5 ssh host grep @ f",
        "su me -c 'echo @'",
        "docker run image sh -c 'echo @'",
        "find . -exec sh -c 'echo @' \\;",
        "echo @ | bash -s > log",
        "{ echo @; echo; } | sh",
        "echo @ | xargs sh -c",
        'for x in @; do sh -c "echo $x"; done',
        'f() { eval "$1"; }; f @',
        "trap 'rm @' EXIT",
        "[[ @ -eq 1 ]]",
        'echo "$(case a in a) sh -c "@";; esac)"',
    ],
)
def test_a_second_shell_is_noticed(text):
    assert list(script(text).reparsed) == [0]


@pytest.mark.parametrize(
    "text",
    [
        "bash check.sh @",
        "sh ./check.sh -c @",
        "bash -ec 'grep -e \"$1\" f' bash @",
        "X=@ sh -c 'echo \"$X\"'",
        "echo @ | xargs sh -c 'echo \"$1\"' sh",
        "echo @ | sh check.sh",
        'sh -c "cd $HOME" && grep -c @ f',
        'eval "$(pyenv init -)"; pytest @',
        "python run.py eval @",
        "./eval @",
        'grep ssh f | grep "sh -c @"',
    ],
)
def test_a_value_that_no_second_shell_parses_is_free(text):
    assert script(text).reparsed == {}


@pytest.mark.parametrize(
    "text",
    [
        "python3 -c \"x = '@'\"",
        "uv run --frozen python -W error -Bc 'print(@)'",
        '.venv/bin/python3.12 -c"print(@)"',
        "node --eval='f(@)'",
        "npx tsx -e 'f(@)'",
        "deno eval 'f(@)'",
        "perl -lne 'print if /@/' file",
        "awk -F , '$1 == \"@\"' file",
        "sed -n '/@/p' file",
        "jq -e --arg a b '.name == \"@\"' file",
        "psql -h db shop -tc \"select '@'\"",
        "sqlite3 shop.db \"select '@'\"",
        "mysql shop --execute=@",
        "make test NAME=@",
        "echo 'print(@)' | python3",
        "echo @ | psql shop > log",
        "echo @ | xargs -I{} python -c 'print({})'",
        'x=@; python -c "print($x)"',
        "sh -c \"python -c 'print(@)'\"",
        "ssh host python -c \"'print(@)'\"",
        "sh -c 'python -c \"print($1)\"' sh @",
    ],
)
def test_in_an_interpreters_code_a_value_holds_no_operator(text):
    parser = script(text).reparsed[0]
    assert [parser.takes(value) for value in ("src/café_1.py", "1+1", "a,b", "a-b", "'")] == [True] + [False] * 4


@pytest.mark.parametrize(
    "text",
    [
        "python -c 'import sys; print(sys.argv[1])' @",
        "python check.py -c @",
        "python -m pytest -c pytest.ini -k @",
        "echo @ | python check.py",
        "echo @ | python -c 'input()'",
        "X=@ node -e 'process.env.X'",
        "node --test @",
        "awk -v name=@ '$1 == name' file",
        "awk '{print $1}' @",
        "echo @ | awk -f check.awk",
        "sed -n 1p @",
        "jq -e --arg name @ '.name == $name' file",
        "psql -v name=@ -f check.sql",
        "sqlite3 @ 'select 1'",
        "make @",
        "grep python -c @",
    ],
)
def test_an_interpreters_data_is_free(text):
    assert script(text).reparsed == {}


def test_the_text_in_stored_fingerprints_stays_as_it_is():
    shown = script('a @ "@" \'@\' "$(b @)"').shown(["x y", "x y", "it's", "z"])
    assert shown == "a 'x y' \"\"'x y'\"\" '''it'\"'\"'s''' \"$(b z)\""


@pytest.mark.parametrize(
    ("verify", "value", "said"),
    [
        ('sh -c "echo @"', "$(touch ran)", "sh -c in verify"),
        ("python -c 'print(@)'", "1-1", "python -c in verify"),
        ("echo @", "\0", "NUL"),
        ("echo @", "x" * 140_000, "over"),
    ],
    ids=["shell", "interpreter", "nul", "long"],
)
def test_a_row_that_verify_cannot_take_is_refused_by_its_line(project, lab, verify, value, said):
    project.write("rows.jsonl", f'"plain"\n"{value}"\n'.replace("\0", "\\u0000"))
    project.plan(question("a", for_each="rows.jsonl", verify=verify.replace("@", "{{ item }}")))
    message = project.cli("run", code=2)
    assert "rows.jsonl:2" in message and said in message and "rows.jsonl:1" not in message and not lab.seen()


def test_a_plain_value_may_go_to_a_second_shell_beside_any_other(project, lab):
    verify = "sh -c 'echo {{ item.id }} \"$1\" > said' sh {{ item.text }}"
    project.plan(question("a", for_each=[{"id": "café-1", "text": "it's $(x)"}], verify=verify), sandbox=False)
    lab.on("a", gives({}))
    assert (haltline.run().state, project.read("said")) == ("done", "café-1 it's $(x)\n")
