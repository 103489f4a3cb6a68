"""The ledger's files: writing and reading them, their checksums and their lock."""
