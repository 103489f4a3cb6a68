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
briefs:
- id: done
  role: worker
  task: Work on <<done>>.
  allowed_files: []
  output_schema: &id001
    type: object
  context_files:
  - docs/*.pdf
- id: halted
  role: worker
  task: Work on <<halted>>.
  allowed_files: []
  output_schema: *id001
  context_files:
  - docs/*.pdf
- id: row
  role: worker
  task: Row [{{ item }}] <<row>>
  allowed_files: []
  output_schema: *id001
  for_each:
  - notes.txt
  - docs/a.pdf
  context_files:
  - '{{ item }}'
