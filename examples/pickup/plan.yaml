# Three failures, three treatments: haltline retries the map service by itself, the model corrects the
# postcode, and the address outside coverage becomes an answer for the customer.
roles:
  agent: {model: anthropic/claude-haiku-5-5, max_tokens: 4000}
mcp_servers:
  courier: {command: [python, server.py]}
briefs:
  - id: pickup
    role: agent
    for_each:
      - {name: plain, request: "Collect from Calle Mayor 1, 28013."}
      - {name: typo, request: "Collect from Gran Via 20, 28 013."}
      - {name: far, request: "Collect from Calle Larios 4, 29005."}
    key: name
    task: "Book this pickup, and write the customer an answer: {{ item.request }}"
    tools: [courier/book_pickup]
    output_schema:
      type: object
      properties:
        booked: {type: boolean}
        answer: {type: string}
      required: [booked, answer]
      additionalProperties: false
