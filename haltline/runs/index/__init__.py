"""The index spares a question from reading all of the ledger. It can be thrown away at any time."""
