"""The manual tells the truth: its commands and Python print what it shows, and its examples run to the end."""

import json
import os
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import openpyxl
import pandas
import pytest
from confining import need_a_sandbox
from conftest import HUB
from lab import Raw, Says, reply
from msgspec import structs
from project import EVERYTHING, REPOSITORY, need, question
from strict import strictly

import haltline
from haltline.briefs.connections import providers
from haltline.briefs.load import load
from haltline.protocol.config import Price
from haltline.subagents.coding import adapters

DOCS = REPOSITORY / "docs"
GUIDE = sorted(DOCS.glob("guide/*.md"))
PAGES = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *GUIDE, *sorted(DOCS.glob("*.md"))]
MINI = os.environ.get("HALTLINE_TEST_MINI")  # the program `mini`, in an environment of its own
SELLER = r"(Example|Sample|Specimen|Placeholder)( [A-Z]\w+)+"  # of each invoice in examples/invoices
NEW_PLAN = "# plan.yaml"
MORE_PLAN = "# Add this to the end of plan.yaml"


def blocks(page):
    """The language and the text of each fenced block, in order."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(REPOSITORY).as_posix().removeprefix("docs/") if page != DOCS / "README.md" else "index"


def says(summary, files=None, usage=(412, 58), **keys):
    return Says(reply(files, summary=summary, **keys), usage=usage)


def order(**result):
    return says("Found the order.", result=result, usage=(236, 21))


def need_agent(project, name=None):
    """The sandbox is also what keeps an agent under test from every host."""
    need_a_sandbox(project.root)
    if name:
        need(adapters.program(name), f"the extra {name}")


def runs(command):
    return Says(calls=[("Bash", {"command": command})], usage=(14_200, 96))


@pytest.fixture
def scripted(project, lab, monkeypatch):
    """Point the built-in providers at this test's own strict server, so that plans run exactly as they are written."""
    anthropic = structs.replace(providers.BUILT_IN["anthropic"], base_url=lab.url("anthropic"), key_env="LAB_KEY")
    address = lab.url("openai", "llama.cpp")
    free = dict.fromkeys(["smollm2", "smollm2-135m"], Price(0, 0))
    local = structs.replace(providers.BUILT_IN["local"], base_url=address, local=False, prices=free)
    monkeypatch.setitem(providers.BUILT_IN, "anthropic", anthropic)
    monkeypatch.setitem(providers.BUILT_IN, "local", local)

    def script(*replies, by_agent=False):
        lab.in_full = by_agent
        lab.on("", *map(strictly, replies))

    return script


# Commands

PRICE = says("Added with_tax.", {"price.py": "def with_tax(cents):\n    return (cents * 121 + 50) // 100\n"})
WRONG_PRICE = says("Added with_tax.", {"price.py": "def with_tax(cents):\n    return cents * 21 // 100\n"})
APPROVAL = says("It uses whole numbers only.", verdict="approve", findings=[], usage=(530, 27))
CUT = Says('{"summary": "Added with_tax.", "files": [{"path": "price.py", "con', end="cut", usage=(412, 4000))
STOCK_CALLS = [("stock", {"warehouse": name, "sku": "LAMP-9"}) for name in ("north", "centre", "south")]
COUNT_WORDS = "def count_words(text):\n    words = text.split()\n    return len(words)\n"
TAX_BRIEF = {
    "id": "price",
    "task": "Write price.py with with_tax(cents: int) -> int, which adds 21% and rounds half up to a whole cent. "
    "Use whole numbers only, and no floats.",
    "allowed_files": ["price.py"],
    "verify": 'python3 -c "from price import with_tax; assert with_tax(50) == 61"',
}


def adds_with_a_test(name, formula, of_100):
    code = f"def {name}(cents):\n    return {formula}\n"
    test = f"import unittest\nfrom shop import {name}\nclass Test(unittest.TestCase):\n"
    test += f"    def test(self):\n        self.assertEqual({name}(100), {of_100})\n"
    return runs(f"cat > shop.py <<END\n{code}END\ncat > test_shop.py <<END\n{test}END")


def cut_for_the_third_review(seen):
    """The last two rows are sent at once, so their order says nothing."""
    if "Bright and cheap" in seen.text and seen.body["max_tokens"] == 200:
        return Says('{"summary": "The reviewer says that the lamp is', end="cut", usage=(190, 200))
    return mood("good")


def mood(result):
    return says("Read the review.", result=result, usage=(190, 14))


def copies_an_invoice(seen):
    """The first model makes up one total, until a revision says so, and misreads one line."""
    found = read_invoice(seen)
    del found["seller"]
    found["lines"] = [{"item": line["item"], "amount": line["amount"]} for line in found["lines"]]
    if "haiku" in seen.body["model"] and found["number"] == "P-0077" and "73.5" not in seen.text:
        found["total"] = 73.5
    if "haiku" in seen.body["model"] and found["number"] == "L-2041":
        found["lines"][1]["item"] = "Bulb 1"
    return says("Read the invoice.", result=found)


def accept_in_the_workbook(file):
    book = openpyxl.load_workbook(file)
    header, *rows = book.worksheets[0].iter_rows()
    for row in rows:
        row[[cell.value for cell in header].index("decision")].value = "accept"
    book.save(file)


# What the model replies on each page that has commands, in order. The last reply repeats.
REPLIES = {
    "README.md": [CUT, adds_with_a_test("with_tax", "cents * 121 // 100", 121), Says("Add with_tax"), PRICE],
    # These three are what local/smollm2 replied.
    "guide/1-first-halt.md": [
        says("Added count_words.", {"count_words.py": COUNT_WORDS}, usage=(441, 55)),
        Says('{"summary": "Added shout.", "files": [{"path": "shout.py",', end="cut", usage=(430, 20)),
        says("Added shout.", {"shout.py": "def shout(text):\n    return text.upper()\n"}, usage=(430, 42)),
    ],
    "guide/2-changing-code.md": [WRONG_PRICE, PRICE, APPROVAL],
    "guide/3-many-rows.md": [
        *(order(order=number) for number in ("A-1007", "B-2210", None, "C-3001")),
        says("Wrote an answer.", result="We are sorry, and will put it right."),
    ],
    "guide/4-documents.md": [copies_an_invoice],
    "guide/5-coding-agents.md": [
        runs("printf 'def with_tax(cents):\\n    return (cents * 121 + 50) // 100\\n' > price.py"),
        Raw(504, "Gateway Time-out"),
        Says("Added with_tax, and checked it.", usage=(14_300, 12)),
        adds_with_a_test("discount", "cents * 9 // 10", 90),
        Says("Add a discount of 10%", usage=(14_300, 12)),
        APPROVAL,
    ],
    # Three requests are doctor's, three the trial's, and the rest the run's.
    "guide/6-a-large-run.md": [*[mood("good")] * 7, cut_for_the_third_review],
    "drafts.md": [says("One brief adds the tax.", result={"briefs": [TAX_BRIEF]}, usage=(1830, 112))],
    "review.md": [order(number="A-17"), order(number="B-2")],
    "cross-checks.md": [
        says("Read the review.", result={"mood": found, "why": why}, usage=(190, 24))
        for found, why in [
            ("good", "It works."),
            ("good", "It works."),
            ("good", "It says great."),
            ("bad", "It is sarcastic."),
        ]
    ],
    "tasks.md": [PRICE],
    "corrections.md": [order(order="120")],
    "branches.md": [PRICE, APPROVAL],
    "tools.md": [
        Says(calls=STOCK_CALLS, usage=(655, 142)),
        says("Counted two warehouses of three.", result={"units": 12, "not_counted": ["south"]}, usage=(931, 44)),
    ],
}


def commands_in(language, block):
    """Each haltline command of a block, with the output shown for it. An `sh` block shows none."""
    if language == "sh":
        return [(line, None) for line in block.splitlines() if line.startswith("haltline ")]
    if language == "console":
        return re.findall(r"^\$ (haltline .*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
    return []


def has_commands(page):
    """The trials in examples/trial have random counts, so the tests of the real model run those."""
    return any("examples/trial" not in command for block in blocks(page) for command, _ in commands_in(*block))


def follow(page, project, run):
    """Do as a reader of the page does. Yield each command with what the page shows and what it printed."""
    for language, block in blocks(page):
        if block.startswith(NEW_PLAN):
            project.write("plan.yaml", block)
        elif block.startswith(MORE_PLAN):
            project.write("plan.yaml", project.read("plan.yaml") + block.partition("\n")[2])
        elif language == "csv":
            project.write("tickets.csv", block)
        for command, shown in commands_in(language, block):
            os.chdir(project.root)  # an earlier -C has moved this process
            words = shlex.split(command, comments=True)[1:]
            if words[0] == "do":
                words.append("--yes")  # A reader is asked, and agrees.
            if page.name == "4-documents.md" and "--from" in words:  # A reader has filled it in.
                accept_in_the_workbook(project.root / "check.xlsx")
            printed = run(*words, code=3 if "# exits 3" in command else 0)
            if shown is not None:
                yield command, shown, printed


def steady(output):
    """Output without what differs between runs: times, request ids, and the start of a local model."""
    output = re.sub(r"^(downloading|converting|loading) .*\n", "", output, flags=re.MULTILINE)
    output = re.sub(
        r"^Sandbox: (?:.*\n)*?(?=Not counted|The plan has)", "SANDBOX\n", output, flags=re.MULTILINE
    )  # varies with the system
    output = re.sub(r"^  request  id .*\n", "", output, flags=re.MULTILINE)
    output = re.sub(r"\b[\d.]+ m?s\b", "TIME", output)
    output = re.sub(r"git show \w+", "COMMIT", output)
    output = re.sub(r"up to [\d,]+ bytes", "SIZE", output)  # a real local server is sent a different schema
    output = re.sub(r"Traceback .*?AssertionError", "TRACEBACK", output, flags=re.DOTALL)  # varies with the Python
    return [line.rstrip() for line in output.splitlines()]


def prepare(project):
    shutil.copytree(REPOSITORY / "examples/stock", project.root / "examples/stock")
    shutil.copytree(REPOSITORY / "examples/invoices/invoices", project.root / "invoices")
    project.git("init", "-q")
    project.git("config", "user.name", "Test")
    project.git("config", "user.email", "test@example.invalid")
    project.git("commit", "-q", "--allow-empty", "-m", "Begin")


@pytest.mark.parametrize("page", [page for page in PAGES if has_commands(page)], ids=name_of)
def test_commands_print_what_the_page_shows(project, scripted, page):
    by_agent = name_of(page) in ("README.md", "guide/5-coding-agents.md")
    if by_agent:
        need_agent(project, "claude")
    prepare(project)
    scripted(*REPLIES[name_of(page)], by_agent=by_agent)
    if page.name in ("README.md", "branches.md"):  # They show no plan of their own at first.
        project.write("plan.yaml", next(block for _, block in blocks(GUIDE[1]) if block.startswith(NEW_PLAN)))
    if page.name == "README.md":  # It opens with a halt.
        project.cli("run", code=3)
    for command, shown, printed in follow(page, project, project.cli):
        assert steady(printed) == steady(shown), command
    if page.name == "drafts.md":
        assert ("yaml", project.read("tax.yaml")) in blocks(page)


@pytest.mark.xdist_group("model")
@pytest.mark.skipif(not EVERYTHING, reason="needs HALTLINE_TEST_ALL=1")
def test_the_first_page_of_the_guide_on_the_real_model(project):
    def run(*args, code):
        child = project.start(*args, env={**os.environ, **HUB, "PYTHONUNBUFFERED": "1"})
        printed = child.communicate(timeout=900)[0]
        assert child.returncode == code, printed
        return printed

    outputs = {command: printed for command, _, printed in follow(GUIDE[0], project, run)}
    # Another processor may word a reply differently, so only the story is compared.
    assert "invalid_json (truncated)" in outputs["haltline inspect shout"]
    assert [(unit.id, unit.via) for unit in haltline.status().units] == [("count", "model"), ("shout", "experiment")]


# Python

# What the model replies to each program, by its page and its place there.
PROGRAM_REPLIES = {
    "python-1": [order(number="A-17")],
    "python-2": [order(number="A-17"), CUT, order(number="B-2")],
    "python-3": [order(number="A-17")],
    "python-4": [order(number="A-17")],
    "tools-1": [],
}


def programs():
    """Each Python block, with the block after it, which shows its output."""
    for page in PAGES:
        found = blocks(page)
        places = [place for place, (language, _) in enumerate(found) if language == "python"]
        for number, place in enumerate(places, 1):
            name = f"{page.stem}-{number}"
            yield pytest.param(name, found[place][1], found[place + 1][1], id=name)


@pytest.mark.parametrize(("name", "program", "shown"), list(programs()))
def test_python_prints_what_the_page_shows(project, scripted, capsys, name, program, shown):
    project.plan(question("a", task="Find it."))
    scripted(*PROGRAM_REPLIES[name])
    exec(compile(program, name, "exec"), {"__name__": "manual"})
    assert capsys.readouterr().out == shown


# Plans, links and names


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_plans_are_valid(project, page):
    for language, block in blocks(page):
        if language == "yaml" and not block.startswith(MORE_PLAN):
            project.write("plan.yaml", block)
            assert load(project.root, "plan.yaml", needs_briefs=False).problems == [], block


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=name_of)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_index_lists_every_page():
    index = (DOCS / "README.md").read_text()
    pages = {page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")} - {"README.md"}
    assert set(re.findall(r"\]\((.*?)\)", index)) == pages


def test_each_page_of_the_guide_leads_to_the_next():
    for page, following in pairwise(GUIDE):
        assert f"]({following.name})" in page.read_text().splitlines()[-1], page.name


def test_every_key_and_command_is_in_the_manual():
    from test_surface import commands, keys

    text = "".join(page.read_text() for page in PAGES)
    names = {line.rpartition(".")[2].split()[-1] for line in keys()}
    names |= {line.split()[-1] for line in commands()}
    missing = {name for name in names if not re.search(rf"(?<![\w-]){name}\b", text)}
    assert missing <= {"-h", "-y", "-o", "--show-completion"}


# The examples

EXAMPLE_UNITS = {
    "agent-claude": 1,
    "agent-command": 1,
    "extraction": 8,
    "feature": 4,
    "invoices": 4,
    "pickup": 3,
    "stock": 1,
    "trial": 1,
    "typing": 3,
}


def copy_example(project, name):
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(REPOSITORY / "examples" / name, project.root, ignore=leftovers, dirs_exist_ok=True)


def edit(path, old, new):
    return {"path": path, "old": old, "new": new}


@pytest.mark.parametrize("name", sorted(folder.name for folder in (REPOSITORY / "examples").iterdir()))
def test_examples_are_valid(project, monkeypatch, name):
    if name.startswith("agent-"):
        need_agent(project, "claude" if name == "agent-claude" else None)
    copy_example(project, name)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    checked = haltline.api.check("plan.yaml", ".")
    assert (checked.units, checked.warnings) == (EXAMPLE_UNITS[name], [])


def discount_code(formula):
    last_line = "    return sum(line.cents * line.quantity for line in lines)\n"
    function = f"""

def discounted(lines: list[Line], percent: int) -> int:
    '''The total, less a percentage.

    >>> discounted([Line("lamp", 1000)], 10)
    900
    '''
    if not 0 <= percent <= 100:
        raise ValueError(percent)
    return {formula}
"""
    return says(
        "Added discounted.",
        [
            edit("shop/cart.py", last_line, last_line + function),
            edit("shop/__init__.py", "Line, total", "Line, discounted, total"),
        ],
    )


def discount_test(name):
    test = f"from shop import Line, discounted, total\n\n\ndef {name}():\n    assert discounted([], 5) == 0\n"
    return says("Added a test.", [edit("tests/test_cart.py", "from shop import Line, total\n", test)])


ROUNDS_DOWN = discount_code("total(lines) * (100 - percent) // 100")
ROUNDS_UP = discount_code("total(lines) - total(lines) * percent // 100")


def test_the_feature_example_runs_to_the_end(project, scripted):
    copy_example(project, "feature")
    scripted(ROUNDS_DOWN, discount_test("test_discount_of_nothing"), APPROVAL)
    assert haltline.run().state == "done"
    # Two tests and a docstring were there already.
    assert "5 passed" in project.last("suite").verify.output


@pytest.mark.parametrize(
    ("replies", "unit", "kind"),
    [
        ([ROUNDS_UP], "code", "verify_failed"),
        ([ROUNDS_DOWN, discount_test("helper")], "tests", "verify_failed"),
        (
            [ROUNDS_DOWN, discount_test("test_discount"), says("No.", verdict="reject", findings=["101 is untested."])],
            "review",
            "rejected",
        ),
    ],
    ids=["wrong code", "no new test", "rejected"],
)
def test_the_feature_example_halts_on_bad_work(project, scripted, replies, unit, kind):
    copy_example(project, "feature")
    scripted(*replies)
    haltline.run()
    assert project.fault(unit)[0] == kind
    assert project.states()["suite"] == "pending"
    assert ("discounted" in project.read("shop/cart.py")) == (unit != "code")


def slug_types(returns):
    return says("Added types.", [edit("texttools/slugs.py", "(title):", f"(title: str) -> {returns}:")])


def word_types(*more_edits):
    typed = edit("texttools/words.py", "(text, limit=3):", "(text: str, limit: int = 3) -> list[str]:")
    return says("Added types.", [typed, *more_edits])


def test_the_typing_example_runs_to_the_end_after_one_reask(project, lab, scripted):
    copy_example(project, "typing")
    scripted(slug_types("int"), slug_types("str"), word_types())
    assert [(unit.id, unit.via) for unit in haltline.run().units] == [
        ("annotate:texttools/slugs.py", "fallback"),
        ("annotate:texttools/words.py", "model"),
        ("suite", "check"),
    ]
    assert "Incompatible return value type" in lab.seen()[1].text
    assert "2 passed" in project.last("suite").verify.output


def test_the_typing_example_halts_on_a_reply_that_adds_no_types(project, lab, scripted):
    copy_example(project, "typing")
    scripted(says("It needs no change.", []))
    haltline.run()
    assert project.fault("annotate:texttools/slugs.py")[0] == "verify_failed"
    assert "missing a type annotation" in project.last("annotate:texttools/slugs.py").verify.output
    assert len(lab.seen()) == 2


def test_the_typing_example_halts_on_a_change_of_behaviour(project, scripted):
    copy_example(project, "typing")
    scripted(slug_types("str"), word_types(edit("texttools/words.py", ".most_common(limit)", ".most_common()")))
    haltline.run()
    assert project.fault("suite")[0] == "verify_failed"
    assert "FAILED tests/test_texttools.py::test_most_common" in project.last("suite").verify.output


def test_the_extraction_example_halts_on_an_order_that_was_made_up(project, scripted):
    def first_number(seen):
        ticket = json.dumps(seen.body["messages"][-1])
        numbers = re.findall(r"\b[A-Z]-\d{4}\b", ticket)
        return order(order=numbers[0] if numbers else "Z-9999")

    copy_example(project, "extraction")
    scripted(first_number)
    unfinished = [unit.id for unit in haltline.run().units if unit.state != "done"]
    assert unfinished == ["ticket:006"]
    assert project.fault("ticket:006")[0] == "verify_failed"


def read_invoice(seen):
    text = next(text for text in map(json.dumps, seen.body["messages"][::-1]) if re.search(SELLER, text))
    text = text[re.search(SELLER, text).start() :].replace("\\t", " ")
    lines = re.findall(r"([A-Z][a-z]+(?: [a-z]+)?)[ |]+(\d+)[ |]+(\d+\.\d\d)", text)
    return {
        "seller": re.search(SELLER, text)[0],
        "number": re.search(r"number: ([\w-]+)", text)[1],
        "date": re.search(r"Date: ([\d-]+)", text)[1],
        "lines": [{"item": item, "quantity": int(count), "amount": float(amount)} for item, count, amount in lines],
        "total": float(re.search(r"due: ([\d.]+)", text)[1]),
    }


def test_the_invoices_example_goes_from_a_folder_to_a_corrected_table_of_lines(project, lab, scripted):
    def answer(seen):
        """Each check has one invoice to catch."""
        found, is_first = read_invoice(seen), seen.body["model"] == "smollm2"
        if is_first and found["number"] == "P-0077":
            found["date"] = "2026-09-03"
        if is_first and found["number"] == "C-1188":
            found["lines"].pop()
        if is_first and found["number"] == "L-2041":
            found["number"] = "Invoice number"
        return says("Read the invoice.", result=found)

    copy_example(project, "invoices")
    scripted(answer)
    project.cli("run", code=3)
    coffee, freight, lamps, paper = project.states()
    assert project.fault(coffee) == ("verify_failed", "rule") and project.states()[freight] == "held"
    assert (project.fault(lamps)[0], project.fault(paper)[0]) == ("disputed", "ungrounded")
    sent = len(lab.seen())

    missed = '{"item": "Filters", "quantity": 2, "amount": 5.8}'
    project.cli("resolve", coffee, "--done", "--field", f"lines.1={missed}")
    project.cli("review", "--output", "check.xlsx")
    book = openpyxl.load_workbook(project.root / "check.xlsx")
    header, *rows = book.worksheets[0].iter_rows()
    cells = {row[0].value: {name.value: cell for name, cell in zip(header, row, strict=True)} for row in rows}
    cells[freight]["decision"].value = "accept"
    cells[lamps]["result.number"].value = "L-2041"
    cells[paper]["result.date"].value = "2026-03-09"
    book.save(project.root / "check.xlsx")
    project.cli("review", "--from", "check.xlsx", "--yes")
    project.cli("export", "--each", "invoice.lines", "--output", "lines.xlsx")

    sheet = pandas.read_excel(project.root / "lines.xlsx", engine="openpyxl")
    names = ["invoice.number", "invoice.date", "invoice.lines.item", "invoice.lines.amount"]
    assert sheet[names].to_numpy().tolist() == [
        ["C-1188", "2026-03-23", "Beans", 87.6],
        ["C-1188", "2026-03-23", "Filters", 5.8],
        ["F-5310", "2026-03-16", "Pallet", 420],
        ["F-5310", "2026-03-16", "Insurance", 35.75],
        ["L-2041", "2026-03-02", "Desk lamp", 38],
        ["L-2041", "2026-03-02", "Bulb", 3.2],
        ["P-0077", "2026-03-09", "Copy paper", 54.5],
        ["P-0077", "2026-03-09", "Envelopes", 18],
    ]
    assert (haltline.run().state, len(lab.seen())) == ("done", sent)


RANGES = """
def pages(text):
    found = []
    for part in text.split(","):
        ends = [int(end) for end in part.split("-")]
        if ends[0] > ends[-1]:
            raise ValueError(part)
        found += range(ends[0], ends[-1] + 1)
    return found
"""
DURATIONS = """
import re

def seconds(text):
    return sum(int(n) * {"s": 1, "m": 60, "h": 3600}[unit] for n, unit in re.findall("([0-9]+)([smh])", text))
"""


def write_and_test(path, text):
    return f"printf %s {shlex.quote(text)} > {path}; python3 -m unittest"


@pytest.mark.parametrize(
    ("code", "state"), [(RANGES, "done"), (RANGES.replace(" + 1", ""), "halted")], ids=["right", "wrong"]
)
def test_the_claude_example_is_judged_by_its_tests(project, lab, scripted, code, state):
    need_agent(project, "claude")
    copy_example(project, "agent-claude")
    scripted(runs(write_and_test("ranges.py", code)), Says("Added ranges to pages()."), by_agent=True)
    haltline.run()
    assert "Ran 3 tests" in lab.seen()[1].text
    assert project.states() == {"ranges": state}
    assert (project.read("ranges.py") == code) == (state == "done")


def unstreamed(finish, command=None):
    message = {"role": "assistant", "content": "I will now"}
    if command:
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    usage = {"prompt_tokens": 2000, "completion_tokens": 90, "total_tokens": 2090}
    return Raw(200, {"id": "reply_1", "object": "chat.completion", "choices": [choice], "usage": usage})


@pytest.mark.skipif(not MINI, reason="needs HALTLINE_TEST_MINI")
def test_the_command_example_halts_and_goes_on_with_mini_swe_agent(project, lab, monkeypatch):
    need_agent(project)
    copy_example(project, "agent-command")
    project.write("plan.yaml", project.read("plan.yaml").replace("https://api.openai.com/v1", lab.url("openai")))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("PATH", str(Path(MINI).parent), prepend=os.pathsep)
    work = unstreamed("tool_calls", write_and_test("durations.py", DURATIONS))
    submit = unstreamed("tool_calls", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    lab.on("", *map(strictly, [work, unstreamed("length"), submit]))

    project.cli("run", code=3)
    assert (project.fault("mend"), len(lab.seen())) == (("invalid_json", "truncated"), 2), project.cli("inspect")
    assert "Ran 2 tests" in lab.seen()[1].text

    project.cli("experiment", "mend", "--reason", "chance", "--yes")
    assert (project.read("durations.py"), len(lab.seen())) == (DURATIONS, 3)
