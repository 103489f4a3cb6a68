providers:
  lab:
    api: openai
    base_url: BASE_URL
    key_env: LAB_KEY
roles:
  worker:
    model: lab/m
    max_tokens: 300
retry:
  base_delay: 0.001
name: stored
on_halt: continue
briefs:
- id: file
  role: worker
  task: Work on <<file>>.
  allowed_files:
  - file.txt
- id: row
  role: worker
  task: 'Read this: {{ item.text }} <<row>>'
  allowed_files: []
  output_schema: &id001
    type: object
    properties:
      n:
        type: number
    required:
    - n
  for_each: rows.csv
  key: id
  require:
  - result.n > 0
  approve: result.n == 7
- id: stage
  role: worker
  task: Double {{ result.n }}. <<stage>>
  allowed_files: []
  output_schema:
    type: object
  for_each:
    after: row
- id: halted
  role: worker
  task: Work on <<halted>>.
  allowed_files: []
  output_schema:
    type: object
- id: held
  role: worker
  task: Work on <<held>>.
  allowed_files:
  - held.txt
  approve: true
- id: skipped
  role: worker
  task: Work on <<skipped>>.
  allowed_files: []
  output_schema:
    type: object
- id: revised
  role: worker
  task: Work on <<revised>>.
  allowed_files:
  - revised.txt
  verify:
    run: grep -q right revised.txt
    sandbox: false
- id: tested
  role: worker
  task: Work on <<tested>>.
  allowed_files: []
  output_schema:
    type: object
- id: by-hand
  role: worker
  task: Work on <<by-hand>>.
  allowed_files: []
  output_schema:
    type: object
- id: fell
  role: worker
  task: Work on <<fell>>.
  allowed_files: []
  output_schema:
    type: object
  fallback:
    steps:
    - answer:
        n: 0
- id: check
  needs:
  - file
  verify: 'true'
- id: document
  role: worker
  task: Work on <<document>>.
  allowed_files: []
  output_schema:
    type: object
  context_files:
  - a.pdf
- id: piece
  role: worker
  task: Work on <<piece>>.
  allowed_files: []
  output_schema:
    type: object
    properties:
      price:
        type: string
  for_each:
    files: long.txt
    split:
      chars: 100
  quoted:
  - /price
- id: agent
  role: worker
  task: Work on <<agent>>.
  allowed_files:
  - agent.txt
  agent:
    command:
    - python3
    - -S
    - agent-script
- id: batched
  role: worker
  task: Item {{ item }} <<batched>>
  allowed_files: []
  output_schema:
    type: object
  for_each:
  - live
  - answered
  - returned
  batch: true
- id: out
  role: worker
  task: Work on <<out>>.
  allowed_files: []
  output_schema:
    type: object
  batch: true
- id: paused
  role: worker
  task: Work on <<paused>>.
  allowed_files: []
  output_schema:
    type: object
  browse:
  - notes.txt
- id: lost
  role: worker
  task: Work on <<lost>>.
  allowed_files: []
  output_schema:
    type: object
- id: killed-agent
  role: worker
  task: Work on <<killed-agent>>.
  allowed_files:
  - killed-agent.txt
  agent:
    command:
    - python3
    - -S
    - agent-script
- id: crashed
  role: worker
  task: Work on <<crashed>>.
  allowed_files:
  - crashed.txt
  verify:
    run: test ! -e ../slow || { touch ../began; sleep 100; }
    sandbox: false
- id: twice
  role: worker
  task: Item [{{ item }}] <<twice>>
  allowed_files: []
  output_schema: *id001
  for_each:
  - agreed
  - second
  cross_check: lab/other
- id: part
  role: worker
  task: Part [{{ item }}] <<part>>
  allowed_files:
  - parts/{{ item }}
  for_each:
  - a
  - b
  - c
- id: suite
  needs:
  - part
  verify: '! grep -r bad parts'
  rework: 1
- id: stray
  role: worker
  task: Work on <<stray>>.
  allowed_files:
  - stray.txt
- id: resent
  role: worker
  task: Work on <<resent>>.
  allowed_files: []
  output_schema: &id002
    type: object
- id: wave
  role: worker
  task: 'Item {{ item }} <<wave>> Count the words. Count the words. Count the words.
    Count the words. Count the words. Count the words. Count the words. Count the
    words. Count the words. Count the words. Count the words. Count the words. Count
    the words. Count the words. Count the words. Count the words. Count the words.
    Count the words. Count the words. Count the words. Count the words. Count the
    words. Count the words. Count the words. Count the words. Count the words. Count
    the words. Count the words. Count the words. Count the words. Count the words.
    Count the words. Count the words. Count the words. Count the words. Count the
    words. Count the words. Count the words. Count the words. Count the words. Count
    the words. Count the words. Count the words. Count the words. Count the words.
    Count the words. Count the words. Count the words. Count the words. Count the
    words. Count the words. Count the words. Count the words. Count the words. Count
    the words. Count the words. Count the words. Count the words. Count the words.
    Count the words. Count the words. Count the words. Count the words. Count the
    words. Count the words. Count the words. Count the words. Count the words. Count
    the words. Count the words. Count the words. Count the words. Count the words.
    Count the words. Count the words. Count the words. Count the words. Count the
    words. Count the words. Count the words. Count the words. Count the words. Count
    the words. Count the words. Count the words. Count the words. Count the words.
    Count the words. Count the words. Count the words. Count the words. Count the
    words. Count the words. Count the words. Count the words. Count the words. Count
    the words. Count the words. Count the words. Count the words. '
  allowed_files: []
  output_schema: *id002
  for_each:
  - a
  - b
  - c
  - d
  - e
  - f
  batch: true
  canary: 0
