"""A command that writes the workspace holds these parts of it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from haltline.protocol import paths
from haltline.protocol.config import Sandbox
from haltline.protocol.secrets import Secrets
from haltline.system.branches import branch_at
from haltline.workspace.dotenvs import DotEnvs
from haltline.workspace.git import Committer
from haltline.workspace.lock import WorkspaceLock
from haltline.workspace.read import Files
from haltline.workspace.trees.in_place import Safe
from haltline.workspace.write import Writer


@dataclass(frozen=True)
class Workspace:
    files: Files
    writer: Writer
    committer: Committer
    safe: Safe
    secrets: Secrets
    child_environ: Mapping[str, str]  # the user's own, without any provider's credential
    for_sandboxes: Mapping[str, str]  # the variables that the plan's sandboxes name
    commits: bool  # whether each unit that is done from now on is to be committed
    lock: WorkspaceLock = field(default_factory=WorkspaceLock)
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)  # for those in copies that must verify alone

    def environ_for(self, sandbox: Sandbox | None) -> dict[str, str]:
        """The command's own variables are chosen from among these."""
        named = {name: value for name, value in self.for_sandboxes.items() if sandbox and name in sandbox.env}
        return {**self.child_environ, **named}

    def withheld_from(self, sandbox: Sandbox | None) -> list[str]:
        """The command must not read these files, and their secrets are masked from now on."""
        withheld = self.files.withheld()
        self.mask_secrets_in(withheld)
        if self._in_the_checkout:  # a branch's copy also shows the checkout's ignored folders, and git's settings
            for name, value in self._in_the_checkout.secrets_in(self._in_the_checkout.find()):
                self.secrets.mask_too(name, value)
        given = set(map(paths.tidy, sandbox.read)) if sandbox else set()
        return [path for path in withheld if path not in given or self.files.is_env_file(path)]

    def mask_secrets_in(self, dotenvs: list[str]) -> None:
        for name, value in self.files.dotenvs.secrets_in(dotenvs):
            self.secrets.mask_too(name, value)

    @cached_property
    def _in_the_checkout(self) -> DotEnvs | None:
        branch = branch_at(self.files.root)
        return DotEnvs(branch.checkout) if branch else None
