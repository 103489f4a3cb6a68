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
- id: row
  role: worker
  task: <<row>> {{ item.text }}
  allowed_files: []
  output_schema:
    type: object
  for_each: rows.csv
  key: id
  verify: 'echo ran >> ../runs; grep -q ''"gold": "a"'' "$HALTLINE_ITEM"'
