"""An index beside the ledger, so that no question has to read all of it. It can be thrown away at any time."""
