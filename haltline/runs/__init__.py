"""The ledger, and the questions asked of it."""
