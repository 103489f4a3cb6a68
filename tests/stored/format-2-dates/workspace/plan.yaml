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
- id: real
  role: worker
  task: Work on <<real>>.
  allowed_files: []
  output_schema: &id001
    type: object
    properties:
      due:
        type: string
        format: date
- id: impossible
  role: worker
  task: Work on <<impossible>>.
  allowed_files: []
  output_schema: *id001
