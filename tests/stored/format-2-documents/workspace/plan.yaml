providers:
  lab:
    api: openai
    base_url: BASE_URL
    key_env: LAB_KEY
roles:
  worker:
    model: lab/m
    max_tokens: 300
on_halt: continue
name: documents
concurrency: 1
briefs:
- id: struck
  role: worker
  task: Read it for struck. <<a>>
  output_schema:
    type: object
  context_files:
  - in/struck.docx
- id: plain
  role: worker
  task: Read it for plain. <<a>>
  output_schema:
    type: object
  context_files:
  - in/plain.docx
  - in/a.pdf
- id: as-text
  role: worker
  task: Read it for as-text. <<a>>
  output_schema:
    type: object
  context_files:
  - in/a.pdf
  documents: text
- id: page
  role: worker
  task: Read it for page. <<a>>
  output_schema:
    type: object
  context_files:
  - in/a.html
- id: mail
  role: worker
  task: Read it for mail. <<a>>
  output_schema:
    type: object
  context_files:
  - in/a.eml
- id: folder
  role: worker
  task: Read it for folder. <<a>>
  output_schema:
    type: object
  context_files:
  - folder/
- id: cut
  role: worker
  task: Read it for cut. <<a>>
  output_schema:
    type: object
  for_each:
    files: in/struck.docx
    split:
      chars: 500
- id: plain-cut
  role: worker
  task: Read it for plain-cut. <<a>>
  output_schema:
    type: object
  for_each:
    files: in/plain.docx
    split:
      chars: 500
- id: halted-folder
  role: worker
  task: Read it for halted-folder. <<h>>
  output_schema:
    type: object
  context_files:
  - folder/
- id: halted-struck
  role: worker
  task: Read it for halted-struck. <<h>>
  output_schema:
    type: object
  context_files:
  - in/struck.docx
- id: halted-page
  role: worker
  task: Read it for halted-page. <<h>>
  output_schema:
    type: object
  context_files:
  - in/a.html
- id: halted-cut
  role: worker
  task: Read it for halted-cut. <<h>>
  output_schema:
    type: object
  for_each:
    files: in/struck.docx
    split:
      chars: 500
