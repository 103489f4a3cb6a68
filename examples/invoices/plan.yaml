# From a folder of invoices to a checked table of their lines, on two small local models. The invoices are made up.
# It needs the extras local, documents and tables. For real invoices, name two hosted models.
#   haltline run
#   haltline review --output check.xlsx     # in it, correct a value, or write accept under decision
#   haltline review --from check.xlsx
#   haltline export --each invoice.lines --output lines.xlsx
name: invoices
on_halt: continue
briefs:
  - id: invoice
    role: extractor
    model: local/smollm2
    for_each: {files: invoices/*}
    context_files: ["{{ item }}"]
    documents: text # these models read no PDFs
    canary: 0 # with four invoices, one that waits for you need not hold back the others
    task: Copy the seller's name, the invoice number, the date, each line and the total due from this invoice.
    examples:
      - task: |
          Seller: Model Tool Works
          Invoice number: T-9004
          Date: 2025-11-30
          Item Quantity Amount
          Hammer 2 24.00
          Nails 5 6.10
          Total due: 30.10 EUR
        reply:
          summary: Read the invoice.
          result:
            seller: Model Tool Works
            number: T-9004
            date: "2025-11-30"
            lines: [{item: Hammer, quantity: 2, amount: 24.00}, {item: Nails, quantity: 5, amount: 6.10}]
            total: 30.10
          blocked: null # without this, the smaller model writes "false" here, which is taken for a reason
    output_schema:
      type: object
      properties:
        seller: {type: string}
        number: {type: string}
        date: {type: string, format: date}
        lines:
          type: array
          items:
            type: object
            properties: {item: {type: string}, quantity: {type: integer}, amount: {type: number}}
            required: [item, quantity, amount]
            additionalProperties: false
        total: {type: number}
      required: [seller, number, date, lines, total]
      additionalProperties: false
    # A value that is not in the invoice was made up, and halts its unit.
    quoted: [/seller, /number, /date, /lines/*/item, /lines/*/amount, /total]
    # So does a line that was missed, or read twice.
    require:
      - result.total == result.lines | sum(attribute="amount")
    # So does a value that is in the invoice, if a second model takes another.
    cross_check: {model: local/smollm2-135m, fields: [/number, /date, /total]}
    # A large invoice waits for a person, even if it passes all of that.
    approve: result.total > 400
    max_tokens: 300
    params: {temperature: 0}
