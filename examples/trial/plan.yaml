# Does the smaller model keep to the format when nothing constrains it? See docs/measuring.md.
briefs:
  - id: count
    role: implementer
    model: local/smollm2
    task: Write count_words.py with a function count_words(text) that returns the number of words in text.
    allowed_files: [count_words.py]
    examples:
      - task: Write double.py with a function double(x) that returns x times 2.
        reply: {summary: Added double., files: [{path: double.py, content: "def double(x):\n    return x * 2\n"}]}
    structured: prompt
    max_tokens: 150
    params: {temperature: 0.8}
