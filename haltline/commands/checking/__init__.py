"""`check` works out what the work is likely to cost, and what a person should be warned of."""
