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
on_halt: continue
name: halts
concurrency: 1
briefs:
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
- id: author
  role: worker
  task: Work on <<author>>.
  allowed_files:
  - author.txt
- id: review
  role: worker
  task: Work on <<review>>.
  allowed_files: []
  reviews:
  - author
  rework: 1
- id: fenced
  role: worker
  task: Work on <<fenced>>.
  allowed_files: []
  output_schema: &id001
    type: object
- id: red
  role: worker
  task: Work on <<red>>.
  allowed_files: []
  output_schema: *id001
  verify: 'false'
- id: green
  role: worker
  task: Work on <<green>>.
  allowed_files: []
  output_schema: *id001
  verify: 'true'
- id: reworded
  role: worker
  task: <<reworded>> Count again.
  allowed_files: []
  output_schema: *id001
- id: after
  role: worker
  task: Work on <<after>>.
  allowed_files: []
  output_schema: *id001
  needs:
  - reworded
- id: noted
  role: worker
  task: Work on <<noted>>.
  allowed_files: []
  output_schema: *id001
  context_files:
  - notes.txt
- id: row
  role: worker
  task: <<row>> {{ item.text }}
  allowed_files: []
  output_schema: *id001
  for_each: rows.csv
  key: id
  verify: 'grep -q ''"gold": "a"'' "$HALTLINE_ITEM"'
- id: stage
  role: worker
  task: Work on <<stage>>.
  allowed_files: []
  output_schema: *id001
  for_each:
    after: row
  only_if:
    from: row
    path: /n
    in:
    - 1
