"""Plans, schemas, rows and results as people type and save them."""

import csv
import io
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from lab import Says, gives
from project import question, rows
from text_lines import lines_of

import haltline
from haltline.briefs.source import Unreadable
from haltline.briefs.tables.table import read_table

BRIEF = "briefs:\n  - id: a\n    role: worker\n    task: Do <<a>>\n"


def problems(project):
    return project.json("check", code=2)["error"]["problems"]


def items(project):
    return [json.loads(line)["item"] for line in project.cli("export").splitlines()]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("alowed_files: [x]", 'did you mean "allowed_files"'),
        ("task: again", "duplicate key"),
        ("verify: ! pytest", "tags are not allowed"),
        ("verify: {run: x, timout: 1}", 'did you mean "timeout"'),
        ("approve: yes", "must be true or false"),
        ("max_tokens: 4,000", "whole number"),
        ("max_tokens: 0", "greater than or equal to 1"),
        ("structured: NATIVE", 'did you mean "native"'),
        ('max_tokens: "60"', "without quotes"),
        ("structured: nativ", 'did you mean "native"'),
        ("allowed_files: [{{ item }}]", "in quotes"),
        ("instructions: {{ item }} and more", "in quotes"),
        ("instructions: Note: be brief", "in quotes"),
        ("context_files: [*.py]", "in quotes"),
        ("\tmax_tokens: 1", "not tabs"),
        ("needs: [a]", "cycle"),
        ("model: lob/m", 'did you mean "lab"'),
        ("model: gpt", "provider/name"),
        ("concurrency: 3", "top of the plan"),
        ("allowed_files: [../x]", '".."'),
        ("browse: [p*.yaml]", "not globs"),
        ("context_files: [plan.yml]", 'did you mean "plan.yaml"'),
        ("params: {max_tokens: 9}", "sets itself"),
        ("tools: [s/t]", "unknown MCP server"),
        ("output_schema: {type: obect}", "is not one of"),
        ('output_schema: {$ref: "http://127.0.0.1:9/s.json"}', "nothing is fetched"),
        ("output_schema: absent.json", "does not exist"),
        ("examples: [{task: t, reply: {files: []}}]", "not a valid reply"),
        ("fallback: {steps: [{answer: 1}]}", "needs an output_schema"),
        ("for_each: [x, x]", "is taken"),
        ("for_each: rows.xls", "save it as .xlsx or .csv"),
    ],
)
def test_a_mistake_is_named_at_its_line(project, line, words):
    indent = "" if line.startswith("\t") else "    "
    project.plan_text(BRIEF + indent + line)
    (problem,) = (each for each in problems(project) if not each["warning"])
    assert words in f"{problem['message']} {problem['hint']}" and problem["line"] == 5


def test_every_mistake_is_reported_at_once(project, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "ends-with-a-newline\n")
    project.write("b.yaml", "role: wrker\ntask: t\nneeds: [nobody]\ncontext_files: [absent]")
    project.plan_text(f"concurency: 2\n{BRIEF}    aprove: true\n  - b.yaml\n  - none/*.yaml")
    said = project.cli("run", code=2)
    assert "7 errors" in said and all(place in said for place in ("plan.yaml:1:1", "plan.yaml:6:5", "b.yaml:4"))


def test_a_key_typed_in_place_of_its_variable_is_not_shown(project):
    project.plan(question("a"), providers={"lab": project.provider(key_env="sk-abc-123")})
    said = project.cli("check", code=2)
    assert "key_env" in said and "sk-abc" not in said


def test_a_task_that_yaml_cuts_at_a_hash_is_refused(project):
    project.plan_text(BRIEF.replace("Do <<a>>", "Fix bug #12 now") + "    max_tokens: 9  # a real comment")
    assert [(each["line"], each["column"]) for each in problems(project)] == [(4, 19)]


def test_yaml_words_stay_text(project, lab):
    schema = "{properties: {on: {enum: [yes, no]}, v: {type: [string, null]}, w: {type: string, enum: [1.10]}}}"
    listed = "[NO, 010, 1.10, 2026-01-02, 1_000, 12:30, 7, 0.5]"
    own = "id: 1.10, role: worker, task: '{{ item }} <<a>>'"
    project.plan_text(f"briefs:\n- {{{own}, for_each: {listed}, output_schema: {schema}}}")
    lab.on("a", gives({"on": "no", "v": None, "w": "1.10"}))
    status = haltline.run()
    assert (status.state, status.units[0].id) == ("done", "1.10:NO")
    assert items(project) == ["NO", "010", "1.10", "2026-01-02", "1_000", "12:30", 7, 0.5]


def test_anchors_and_merges_work(project):
    project.plan_text("briefs:\n- &base {id: a, role: worker, task: t, model: lab/x}\n- {<<: *base, id: b}")
    assert [(each["id"], each["model"]) for each in project.json("check")["briefs"]] == [("a", "lab/x"), ("b", "lab/x")]


def test_patterns_are_ecma_262(project, lab):
    project.plan(rows([1, 2], output_schema={"type": "string", "pattern": r"^\p{Letter}+\d$"}))
    lab.on("row", gives("ñ1"), gives("ñ\N{ARABIC-INDIC DIGIT ONE}"))
    assert [unit.state for unit in haltline.run().units] == ["done", "halted"]
    assert project.fault("row:2") == ("invalid_schema", "pattern")


READABLE = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "trailing-blanks": lambda text: (text.replace("\n", "  \n") + "\n\n").encode(),
}
FILES = {
    "b.yaml": "role: worker\ntask: |\n  Café {{ item.n }}\n  <<b>>\noutput_schema: s.json\nfor_each: r.jsonl\nkey: n\n",
    "s.json": '{\n\t"enum": ["café"]\n}\n',
    "r.jsonl": '{"n": "é"}\n',
    "result.json": '"café"\n',
}


SETTLE = ("resolve", "b:é", "--done", "--result", "result.json")


@pytest.fixture
def halted_on_clean_files(project, lab):
    for name, text in FILES.items():
        project.write(name, text)
    project.plan("b.yaml")
    lab.on("b", Says("no"))
    haltline.run()


@pytest.mark.parametrize("way", READABLE)
@pytest.mark.parametrize("file", FILES)
def test_a_file_as_it_was_saved_reads_the_same(project, lab, halted_on_clean_files, file, way):
    project.write(file, READABLE[way](FILES[file]))
    haltline.resume()
    project.cli(*SETTLE)
    assert (haltline.status().units[0].result, len(lab.seen())) == ("café", 1)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("file", FILES)
def test_a_file_in_another_encoding_is_refused_by_name(project, halted_on_clean_files, file, encoding):
    project.write(file, FILES[file].encode(encoding))
    said = project.cli(*SETTLE, code=2)
    assert file in said and "save it as UTF-8" in said


ROWS = [{"id": "007", "text": "a, b;\nc"}, {"id": "8", "text": 'say "hi"'}]
CLEAN = 'id,text\n007,"a, b;\nc"\n8,"say ""hi"""\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("id,text", "ID,Text"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        'id;text\n007;"a, b;\nc"\n8;"say ""hi"""',
        'sep=;\nid;text\n007;"a, b;\nc"\n8;"say ""hi"""',
        'id\ttext\n007\t"a, b;\nc"\n8\tsay "hi"\n',
        "Tickets, December\nExported by the help desk\n\n" + CLEAN,
        'Tickets,,\n,,\nid,text,\n007,"a, b;\nc",\n,,\n8,"say ""hi""",\n\n',
        'id , text\n007, "a, b;\nc"\n 8 , "say ""hi"""\n',
    ],
)
def test_csv_as_people_save_it(project, text):
    project.write("rows.csv", text)
    project.plan(rows("rows.csv", key="id", task="{{ item.text }}"))
    assert items(project) == ROWS


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("id,text\n1,a\n\n1,b\n", 4, "first on line 2"),
        ("id,text\n1,a, b\n", 2, "3 fields"),
        ("id,text\n1,a\nTotal\n", 3, "1 field"),
        ('id,text\n1,a\n2,"open\n3,c\n', 3, "not valid CSV"),
        ("id,text,text\n1,a,b\n", 1, "twice"),
        ("id,text\n1,a\nid,text\n", 3, "repeats the header"),
        ("id,txt\n1,a\n", 2, 'did you mean "txt"'),
        ("id,text\n,a\n", 2, "key field"),
    ],
)
def test_csv_that_is_ambiguous_is_refused_by_line(project, text, line, words):
    project.write("rows.csv", text)
    project.plan(rows("rows.csv", key="id", task="{{ item.text }}"))
    first = problems(project)[0]
    assert (first["file"], first["line"]) == ("rows.csv", line) and words in f"{first['message']} {first['hint']}"


CELLS = st.text('a0,;\t|"\n é', max_size=6).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(CELLS, CELLS), max_size=8), st.sampled_from(",;\t|"), st.sampled_from([(), ("a",)]))
@example([("xy", "x\n0\ty")], "\t", ())  # these bytes are also two rows, each with one bare quote
def test_any_table_that_a_writer_made_is_read_back_unless_it_is_ambiguous(table, delimiter, fields):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("a", "b"), *table])
    try:
        read = [tuple(item.values()) for item, _ in read_table(lines_of(out.getvalue()), "f", fields)]
    except Unreadable as error:
        assert "look like rows" in error.problem.message
        assert any("\n" in cell and delimiter in cell for row in table for cell in row)
    else:
        assert read == table


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 3)
    | st.sampled_from(["", "a", "a/b", "{{ item.x }}", "/", "*", "lab/m"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["run", "from", "in", "files", "steps", "type", "answer", "x"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@given(st.data())
def test_no_value_under_any_key_is_a_crash(project, data):
    from haltline.briefs.models import BriefKeys, PlanKeys

    own = data.draw(st.dictionaries(st.sampled_from(list(BriefKeys.model_fields)), VALUES, max_size=3))
    top = data.draw(st.dictionaries(st.sampled_from(list(PlanKeys.model_fields)), VALUES, max_size=1))
    # Some of these plans are valid and some are not. Any other exception fails the test.
    try:
        checked = haltline.api.check({**project.head(briefs=[question("a") | own]), **top}, ".")
    except haltline.PlanError as error:
        assert any(not problem.warning for problem in error.problems)
    else:
        assert checked.briefs


@given(st.text("ab:-[]{}&*!|>'\"#,?\n \t<", max_size=24))
def test_no_yaml_text_is_a_crash(project, text):
    project.write("plan.yaml", text)
    with pytest.raises(haltline.PlanError):
        haltline.load()


def test_the_editors_schema_takes_the_starter_and_refuses_a_typo(project, monkeypatch):
    import jsonschema
    import yaml

    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert project.json("init")["model"].startswith("openai/")
    assert project.json("check")["units"] == 1 and "not touched" in project.cli("init", code=2)
    plan = yaml.safe_load(project.read("plan.yaml"))
    is_plan = jsonschema.Draft202012Validator(json.loads(project.read("plan.schema.json"))).is_valid
    is_brief = jsonschema.Draft202012Validator(json.loads(project.cli("schema", "brief"))).is_valid
    starter = plan["briefs"][0]
    assert is_plan(plan) and not is_plan(plan | {"concurency": 2})
    assert is_brief(starter) and not is_brief(starter | {"alowed_files": []})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("```json\n1\n```", "code fence"),
        ("// rows\n1", "no comments"),
        ('{"n": NaN}', "write null"),
        ("[\n1\n]", "name the file .json"),
        ("{'n': 1}", "double quotes"),
    ],
)
def test_what_only_looks_like_json_is_refused_with_its_cause(project, text, words):
    project.write("rows.jsonl", text)
    project.plan(rows("rows.jsonl"))
    assert words in project.cli("check", code=2)
