"""With `--branch`, the workspace is a worktree that haltline keeps (`worktree.py`).

It gets what git does not bring from the user's checkout (`lending.py`). Commands see it at the checkout's own path,
which `sandbox/namespaces.py` arranges for `verify` and agents, and `hooks.py` for a commit.
"""
