# From a folder of invoices to one spreadsheet, on the small local model. The invoices are made up.
# It needs the extras local, documents and tables. For real invoices, name a hosted model.
#   haltline run
#   haltline export --wide --format xlsx --output invoices.xlsx
name: invoices
on_halt: continue
briefs:
  - id: invoice
    role: extractor
    model: local/smollm2
    for_each: {files: invoices/*}
    context_files: ["{{ item }}"]
    documents: text # this model reads no PDFs
    task: Copy the seller's name, the invoice number, the date and the total due from this invoice.
    examples:
      - task: |
          Seller: Model Tool Works
          Invoice number: T-9004
          Date: 2025-11-30
          Hammer 2 24.00
          Nails 5 6.10
          Total due: 30.10 EUR
        reply:
          summary: Read the invoice.
          result: {seller: Model Tool Works, number: T-9004, date: "2025-11-30", total: "30.10"}
    output_schema:
      type: object
      properties:
        seller: {type: string}
        number: {type: string}
        date: {type: string}
        total: {type: string}
      required: [seller, number, date, total]
      additionalProperties: false
    # A value that is not in the invoice was made up, and halts its unit.
    quoted: [/seller, /number, /date, /total]
    max_tokens: 200
    params: {temperature: 0}
