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
briefs:
- id: a
  role: worker
  task: Work on <<a>>.
  allowed_files:
  - a.txt
- id: review
  role: worker
  task: Work on <<review>>.
  allowed_files: []
  reviews:
  - a
  fallback:
    when:
    - rejected
    steps:
    - reask: 2
