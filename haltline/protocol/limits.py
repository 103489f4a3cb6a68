"""haltline refuses whatever passes these sizes, quickly and by name."""

MB = 1024 * 1024

PLAN_BYTES = 16 * MB
NESTING = 100
YAML_NODES = 1_000_000
ALTERNATIVES = 256  # of one glob with {a,b}
UNITS = 1_000_000
SHOWN_BYTES = 8 * MB
DOCUMENT_BYTES = 128 * MB  # of a document or a file that is split, and of all the documents of one unit
KEPT_DOCUMENT_BYTES = 64 * MB  # past this, a file is read again in place of being kept in memory
REPLY_BYTES = 16 * MB
TOOL_RESULT_BYTES = 1 * MB
TEMPORAL_BYTES = 2_000_000  # under the server's 2 MiB, leaving room for its own wrapping
REPEATS = 5  # of one call with one result, unless the brief sets max_repeats
SAMPLE_CHARS = 2000
TRACE_CHARS = 8000
