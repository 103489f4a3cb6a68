"""The ledger's folder, and its files there."""

HOME = ".haltline"
LEDGER = "ledger.db"
LOG = "ledger.db-wal"
LOG_INDEX = "ledger.db-shm"
MARK = "ledger.mark"
NOTE = "ledger.closed"
