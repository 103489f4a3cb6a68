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
concurrency: 1
briefs:
- id: row
  role: worker
  task: <<row>>
  allowed_files: []
  output_schema: &id001
    type: object
  for_each: rows.csv
  key: id
- id: file
  role: worker
  task: <<file>>
  allowed_files: []
  output_schema: *id001
  for_each:
    files: in/*
