"""Private copies of the workspace, in which `verify` runs while the real files stay as they are.

Nothing is copied. A copy is an overlay that bubblewrap mounts at the workspace's own path, for one command alone. The
real workspace is its lowest layer. Its top layer is a temporary folder, which starts with the changes to be verified
(`layers.py`) and takes whatever the command writes (`effects.py`). The mount ends with the command's last process.
"""

from haltline.planner.workspace.copies.private import Copy, private_copy, remove_leftover_copies
from haltline.planner.workspace.copies.probe import why_no_copies

__all__ = ["Copy", "private_copy", "remove_leftover_copies", "why_no_copies"]
