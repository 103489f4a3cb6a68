roles:
  implementer:
    model: @MODEL@
    max_tokens: 1000@PARAMS@
    examples:
      - task: Write double.py with a function double(x) that returns x times 2.
        reply: {summary: Added double., files: [{path: double.py, content: "def double(x):\n    return x * 2\n"}]}
briefs:
  - id: count
    role: implementer
    task: Write count_words.py with a function count_words(text) that returns the number of words in text.
    allowed_files: [count_words.py]
    verify: python -c "from count_words import count_words; assert count_words('a b  c') == 3"
  - id: shout
    role: implementer
    task: Write shout.py with a function shout(text) that returns text in upper case.
    allowed_files: [shout.py]
    verify: python -c "from shout import shout; assert shout('hi') == 'HI'"
    max_tokens: 20  # too few, on purpose
  - id: together
    needs: [count, shout]
    verify: python -c "import count_words, shout; assert count_words.count_words(shout.shout('a b')) == 2"
concurrency: 1
