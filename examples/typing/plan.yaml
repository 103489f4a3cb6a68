# A migration, one file at a time, with a type checker as the judge. It is written for a clone of toolz
# (github.com/pytoolz/toolz), with mypy and pytest installed. For another project, change the glob and the last check.
name: typing
on_halt: continue
budget: {usd: 5}
briefs:
  - id: annotate
    role: migrator
    model: anthropic/claude-haiku-4-5
    for_each: {files: toolz/sandbox/*.py}
    task: Add type annotations to every function in {{ item }}. Change no behaviour.
    allowed_files: ["{{ item }}"]
    allow_no_change: true
    verify: mypy --disallow-untyped-defs --follow-imports=silent {{ item }}
    # One more try, shown mypy's complaints, before a person is asked.
    fallback: {when: [verify_failed], steps: [{reask: 1}]}

  - id: suite
    needs: [annotate]
    verify: python -m pytest -q toolz
