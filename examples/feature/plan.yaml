# A change across several files, with tests and a reviewer. It is written for a clone of toolz
# (github.com/pytoolz/toolz), with pytest installed. Copy it there, and: haltline run --commit
name: sumby
roles:
  implementer:
    model: anthropic/claude-sonnet-4-5
    instructions: Match the style of the code around you. Change no more than the task needs.
  reviewer:
    model: anthropic/claude-sonnet-4-5
    instructions: Reject only for a fault that a user would meet, or a case that no test covers.
budget: {usd: 3}
briefs:
  - id: code
    role: implementer
    task: |
      Add sumby(key, value, seq) to toolz.recipes. It sums value(item) for each key(item), and returns a dict.
      As in countby, key and value may be indexes. Give it a docstring with an example, and export it.
    allowed_files: [toolz/recipes.py, toolz/curried/__init__.py]
    browse: [toolz/]
    verify: python -m pytest -q --doctest-modules toolz/recipes.py toolz/tests/test_curried.py

  - id: tests
    role: implementer
    task: Add tests of sumby.
    needs: [code]
    allowed_files: [toolz/tests/test_recipes.py]
    context_files: [toolz/recipes.py]
    verify: python -m pytest -q toolz/tests/test_recipes.py

  - id: review
    role: reviewer
    task: Review the new sumby(key, value, seq), whose key and value may be functions or indexes, and its tests.
    reviews: [code, tests]

  - id: suite
    needs: [review]
    verify: python -m pytest -q toolz
