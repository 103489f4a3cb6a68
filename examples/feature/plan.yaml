# A feature for the small shop in this folder: one unit writes the code, one writes its tests, one reviews both,
# and a check runs all the tests. It needs pytest and ANTHROPIC_API_KEY. In a copy of this folder:
#   haltline run
name: discount
roles:
  implementer:
    model: anthropic/claude-sonnet-5-5
    instructions: Match the style of the code around you. Change no more than the task needs.
  reviewer:
    model: anthropic/claude-sonnet-5-5
    instructions: Reject only for a fault that a user would meet, or a case that no test covers.
budget: {usd: 3}
briefs:
  - id: code
    role: implementer
    task: |
      Add discounted(lines, percent) to shop/cart.py, and export it from the package. It returns the total less that
      percentage, rounded down to a whole cent. A percentage outside 0 to 100 is a ValueError.
      Give it a docstring with an example.
    allowed_files: [shop/cart.py, shop/__init__.py]
    browse: [tests/]
    # The model writes the docstring's example, so one case of our own comes first.
    verify: |
      python -c "from shop import Line, discounted; assert discounted([Line('lamp', 999)], 10) == 899" &&
      python -m pytest -q

  - id: tests
    role: implementer
    task: Add tests of discounted, each with "discount" in its name.
    needs: [code]
    allowed_files: [tests/test_cart.py]
    context_files: [shop/cart.py]
    # pytest fails if no test has this word in its name.
    verify: python -m pytest -q tests/test_cart.py -k discount

  - id: review
    role: reviewer
    task: Review the new discounted(lines, percent) and its tests. It must round down, and refuse a percentage outside 0 to 100.
    reviews: [code, tests]
    # A rejection goes back to those two units, at most twice, before a person is asked.
    rework: 2

  - id: suite
    needs: [review]
    verify: python -m pytest -q
