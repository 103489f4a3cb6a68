# "None in the north" is an answer, and "the south timed out" is not. The unit halts with what it did learn.
#   haltline resolve stock --continue                 finish without the south, with the gap marked
#   touch south-is-up && haltline resume --resend     or ask only the south again
roles:
  agent: {model: anthropic/claude-haiku-5-5, max_tokens: 4000}
mcp_servers:
  warehouses: {command: [python, server.py], timeout: 2}
retry: {attempts: 2, base_delay: 0.5}
briefs:
  - id: stock
    role: agent
    task: How many units of LAMP-9 are there across the north, centre and south warehouses?
    tools: [warehouses/stock]
    output_schema:
      type: object
      properties:
        units: {type: integer}
        not_counted: {type: array, items: {type: string}}
      required: [units, not_counted]
      additionalProperties: false
