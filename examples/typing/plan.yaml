# A migration of the small library in this folder, one file at a time, with a type checker as the judge.
# It needs mypy, pytest and ANTHROPIC_API_KEY. In a copy of this folder:
#   haltline run
# For your own project, change the glob and the last check.
name: typing
on_halt: continue
budget: {usd: 5}
briefs:
  - id: annotate
    role: migrator
    model: anthropic/claude-haiku-5-5
    for_each: {files: texttools/*.py}
    task: Add type annotations to every function in {{ item }}. Change no behaviour.
    allowed_files: ["{{ item }}"]
    # A file may have all its annotations already.
    allow_no_change: true
    verify: mypy --disallow-untyped-defs --follow-imports=silent {{ item }}
    # One more attempt, which is shown mypy's complaints, before a person is asked.
    fallback: {when: [verify_failed], steps: [{reask: 1}]}

  # mypy cannot tell whether behaviour changed. The tests can.
  - id: suite
    needs: [annotate]
    verify: python -m pytest -q
