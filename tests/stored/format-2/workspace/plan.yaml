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
  for_each: rows.csv
  key: id
- id: stage
  role: worker
  task: Double {{ result.n }}. <<stage>>
  allowed_files: []
  output_schema: *id001
  for_each:
    after: row
- id: halted
  role: worker
  task: Work on <<halted>>.
  allowed_files: []
  output_schema: *id001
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
  output_schema: *id001
- id: revised
  role: worker
  task: Work on <<revised>>.
  allowed_files:
  - revised.txt
  verify: grep -q right revised.txt
- id: tested
  role: worker
  task: Work on <<tested>>.
  allowed_files: []
  output_schema: *id001
- id: by-hand
  role: worker
  task: Work on <<by-hand>>.
  allowed_files: []
  output_schema: *id001
- id: fell
  role: worker
  task: Work on <<fell>>.
  allowed_files: []
  output_schema: *id001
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
  output_schema: *id001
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
  agent: &id002
    command:
    - python3
    - -S
    - agent-script
- id: batched
  role: worker
  task: Item {{ item }} <<batched>>
  allowed_files: []
  output_schema: *id001
  for_each:
  - live
  - answered
  - returned
  batch: true
- id: out
  role: worker
  task: Work on <<out>>.
  allowed_files: []
  output_schema: *id001
  batch: true
- id: paused
  role: worker
  task: Work on <<paused>>.
  allowed_files: []
  output_schema: *id001
  browse:
  - notes.txt
- id: lost
  role: worker
  task: Work on <<lost>>.
  allowed_files: []
  output_schema: *id001
- id: killed-agent
  role: worker
  task: Work on <<killed-agent>>.
  allowed_files:
  - killed-agent.txt
  agent: *id002
- id: crashed
  role: worker
  task: Work on <<crashed>>.
  allowed_files:
  - crashed.txt
  verify: test ! -e ../slow || { touch ../began; sleep 100; }
