"""The workspace, as a command that writes it holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from haltline.planner.workspace.git import Committer
from haltline.planner.workspace.lock import WorkspaceLock
from haltline.planner.workspace.read import Files
from haltline.planner.workspace.write import Writer


@dataclass(frozen=True)
class Workspace:
    files: Files
    writer: Writer
    committer: Committer
    child_environ: Mapping[str, str]  # for `verify`; it holds no provider's credential
    commits: bool  # whether each unit that is done from now on is to be committed
    lock: WorkspaceLock = field(default_factory=WorkspaceLock)
