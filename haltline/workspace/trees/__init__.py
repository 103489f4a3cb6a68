"""A tree holds the files that a command works on, and shows what it did to them.

A command runs on one of three trees: the real files (`in_place.py`), an overlay of them, or a plain copy (`copies.py`).
Each says only what stood at a path when the command began. `scan.py` finds the names that may differ from that, and
`changes.py` alone decides what counts as a change.
"""
