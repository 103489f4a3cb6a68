# One unit for each row, on the small local model. The rows are made up. For thousands, name a hosted model.
#   haltline run
#   haltline export --format csv --output orders.csv
name: orders
on_halt: continue
concurrency: 32
budget: {requests: 5000}
briefs:
  - id: ticket
    role: extractor
    model: local/smollm2
    for_each: tickets.csv
    key: id
    task: "Find the order number in this ticket: {{ item.text }}"
    examples:
      - task: "Find the order number in this ticket: The kettle from order K-2041 leaks."
        reply: {summary: Found the order number., result: {order: K-2041}}
    output_schema:
      type: object
      properties:
        order: {type: string, pattern: "^[A-Z]-[0-9]{4}$"}
      required: [order]
      additionalProperties: false
    # An order number that is not in the ticket was made up.
    verify:
      run: grep -qF "$(cut -d'"' -f4 "$HALTLINE_RESULT")" "$HALTLINE_ITEM"
      exclusive: false
    max_tokens: 60
    params: {temperature: 0}
