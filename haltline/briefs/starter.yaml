# yaml-language-server: $schema=plan.schema.json
#
#   haltline check      see what would be sent, and what it could cost
#   haltline run        do it
#   haltline inspect    after a halt: the evidence, and what to do next

roles:
  implementer:
    # provider/name. Built in: anthropic, openai, openrouter, ollama and local.
    model: @MODEL@
    instructions: Write small, clear Python.
    max_tokens: @MAX_TOKENS@@PARAMS@

# For any other server:
# providers:
#   lab: {api: openai, base_url: "http://127.0.0.1:8080/v1", key_env: LAB_KEY}

# A run stops before it would pass this. It also takes usd and tokens.
budget: {requests: 20}

briefs:
  - id: count-words
    role: implementer
    task: Write count_words.py with a function count_words(text) that returns the number of words in text.
    # The only files that this unit may create, change or delete.
    allowed_files: [count_words.py]
    # Small models need a worked example. Large ones do without.
    examples:
      - task: Write double.py with a function double(x) that returns x times 2.
        reply: {summary: Added double., files: [{path: double.py, content: "def double(x):\n    return x * 2\n"}]}
    # The change is kept only if this passes. It runs the model's code in a sandbox.
    verify: python3 -c "from count_words import count_words; assert count_words('a b  c') == 3"
