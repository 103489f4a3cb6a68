"""Requests for a provider's batch are gathered and submitted now, and collected later, maybe by another process.

The loop sees only `batches.py`.
`outbox.py` gathers and submits, `watch.py` follows one batch at its provider, and `../outcomes.py` records what comes.
`waves.py` keeps them within what the account's queue holds.

The ledger holds each step before it is taken, and so always says what a crash may have left at the provider:

    on record        what the provider has      what the next run does
    --------------   ------------------------   ----------------------------------------------
    Sent             nothing                    returns the requests, and sends the units anew
    BatchBegun       perhaps the batch          looks for it, and never submits it again
    BatchSubmitted   the batch                  polls it
    some Received    the batch, ended           reads its results, and passes over those on record
    BatchRefused     nothing that it will run   sends the units anew, within the limits that were learnt

Only the key that submitted a batch can show that the provider does not have it. Any key that sees it may collect it.
"""
