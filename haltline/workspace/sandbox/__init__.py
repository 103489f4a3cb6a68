"""Code that a model wrote or chose runs in a sandbox, whether `verify` or a coding agent starts it.

`view.py` and `environment.py` decide what the command is given. One of two back ends holds it to that: `namespaces.py`
where bubblewrap can run, and otherwise `landlock.py`. `support.py` finds out which. `running.py` starts the command
through `starter.py`, with `forwarder.py` as its only way out, and `withheld.py` explains a failure.
"""
