# Which model finds the city that a parcel should go to? See docs/measuring.md.
# The rows are made up. The column `city` is model-labelled, and the last four rows have no label.
briefs:
  - id: deliver
    role: extractor
    model: local/smollm2
    for_each: mail.csv
    key: id
    task: "To which city should the parcel go? {{ item.text }}"
    examples:
      - task: "To which city should the parcel go? I left Bern last year, so send the fan to Basel."
        reply: {summary: Found it., result: {city: Basel}}
    output_schema:
      type: object
      properties:
        city: {type: string}
      required: [city]
      additionalProperties: false
    max_tokens: 60
    params: {temperature: 0}
