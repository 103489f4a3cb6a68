# Claude's coding agent adds a feature, and can run the tests as it goes. It may not change them.
# It needs the extra `claude` and ANTHROPIC_API_KEY. In a copy of this folder:
#   haltline run
name: ranges
roles:
  engineer: {agent: claude, model: anthropic/claude-haiku-5-5, max_turns: 30}
budget: {usd: 2}
briefs:
  - id: ranges
    role: engineer
    task: Let pages() read ranges such as "3-5". A range that runs backward is a ValueError.
    allowed_files: [ranges.py]
    verify: python3 -m unittest -q
