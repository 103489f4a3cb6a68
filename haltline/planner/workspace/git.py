"""One commit for each done unit, of that unit's files and nothing else."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from haltline.planner.workspace import process
from haltline.protocol.errors import Refused

_TIMEOUT = 600


class GitError(Exception):
    pass


def require_repository(root: Path) -> None:
    if not shutil.which("git"):
        raise Refused("--commit needs git, which is not installed")
    for asked in (["rev-parse", "--show-toplevel"], ["var", "GIT_AUTHOR_IDENT"], ["var", "GIT_COMMITTER_IDENT"]):
        answer = subprocess.run(["git", *asked], cwd=root, capture_output=True, text=True, check=False)
        if answer.returncode:
            said = answer.stderr.strip().rpartition("\n")[2]
            raise Refused(f"--commit needs a git repository, with user.name and user.email set. git says: {said}")


class Committer:
    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        self._root, self._environ = root, environ
        self._one_at_a_time = asyncio.Lock()

    async def commit(self, paths: Sequence[str], message: str) -> str | None:
        """The commit's id, or None if git sees no change. Whatever else is staged stays staged. Raises GitError."""
        async with self._one_at_a_time:
            changed, untracked = await self._changed(paths)
            if not changed:
                return None
            try:
                if untracked:
                    await self._git("add", "--intent-to-add", "--", *untracked)
                await self._git("commit", "--quiet", "--only", "--message", message, "--", *changed)
            except GitError:
                if untracked:
                    await self._git("rm", "--quiet", "--cached", "--ignore-unmatch", "--", *untracked)
                raise
            return await self._git("rev-parse", "HEAD")

    async def _changed(self, paths: Sequence[str]) -> tuple[list[str], list[str]]:
        """Those that git has something to commit for, and those among them that it does not track yet."""
        changed, untracked = [], []
        for path in paths:
            status = await self._git("status", "--porcelain", "--untracked-files=all", "--", path)
            added_and_removed = status.startswith("A") and not os.path.lexists(self._root / path)
            if not status or added_and_removed:  # an ignored file has no status
                continue
            changed.append(path)
            if status.startswith("??"):
                untracked.append(path)
        return changed, untracked

    async def _git(self, *args: str) -> str:
        code, output = await process.run(["git", "--literal-pathspecs", *args], self._root, self._environ, _TIMEOUT)
        if code != 0:
            raise GitError(output.strip() or f"git {args[0]} failed")
        return output.strip()
