"""A plan, rows or files beyond a limit are refused, in bounded memory and time."""

import pytest
from capped import under_a_cap
from project import brief, question, rows

from haltline.protocol.limits import MB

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
