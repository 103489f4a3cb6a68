"""Requests for a provider's batch are gathered and submitted now, and collected later, maybe by another process.

The loop sees only `batches.py`.
`outbox.py` gathers and submits, `watch.py` follows one batch at its provider, and `../outcomes.py` records what comes.

The ledger holds each step before it is taken, and so always says what a crash may have left at the provider:

    on record        what the provider has      what the next run does
    --------------   ------------------------   ----------------------------------------------
    Sent             nothing                    returns the requests, and sends the units anew
    BatchBegun       perhaps the batch          looks for it, and never submits it again
    BatchSubmitted   the batch                  polls it
    some Received    the batch, ended           reads its results, and passes over those on record
"""
