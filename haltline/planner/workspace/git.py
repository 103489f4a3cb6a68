"""One commit for each done unit, of that unit's files and nothing else.

A hook or a setting can keep a file out of a commit that succeeds, so git's exit code is no proof. A file counts as
committed only when HEAD holds it as it is.
"""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from haltline.planner.workspace import process
from haltline.planner.workspace.ignores import is_repository
from haltline.protocol import paths
from haltline.protocol.errors import Refused, is_machine_trouble

_TIMEOUT = 600
_GIT = ("git", "--literal-pathspecs")


class GitError(Exception):
    pass


def require_repository(root: Path) -> None:
    if not shutil.which("git"):
        raise Refused("--commit needs git, which is not installed")
    for asked in (["rev-parse", "--show-toplevel"], ["var", "GIT_AUTHOR_IDENT"], ["var", "GIT_COMMITTER_IDENT"]):
        answer = subprocess.run(["git", *asked], cwd=root, capture_output=True, check=False)
        if answer.returncode:
            said = answer.stderr.decode(errors="replace").strip()
            raise Refused(f"--commit needs a git repository, with user.name and user.email set. git says: {said}")


@dataclass
class Outcome:
    commit: str | None = None  # None if none was made
    barred: dict[str, str] = field(default_factory=dict)  # files that cannot be committed here, each with why
    failed: dict[str, str] = field(default_factory=dict)  # files that another try may commit, each with why
    with_earlier_edits: list[str] = field(default_factory=list)


class Committer:
    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        self._root, self._environ = root, environ
        self._one_at_a_time = asyncio.Lock()

    async def commit(self, files: Mapping[str, bytes | None], message: str) -> Outcome:
        """Each file comes with what it held before the unit changed it. Whatever else is staged stays staged."""
        outcome = Outcome()
        for path in files:
            if any(is_repository(self._root / folder) for folder in paths.folders_above(path)[1:]):
                outcome.barred[path] = "it is inside a submodule or another repository"
        wanted = [path for path in files if path not in outcome.barred]
        async with self._one_at_a_time:
            try:
                await self._commit(wanted, files, message, outcome)
            except GitError as error:
                outcome.failed = {path: f"git: {error}" for path in wanted if path not in outcome.barred}
        return outcome

    async def not_in_head(self, files: Sequence[str]) -> list[str]:
        """Those that differ from the last commit. Raises GitError."""
        head, now = await self._in_head(files), await self._on_disk(files)
        return [path for path in files if head.get(path) not in now[path]]

    async def _commit(
        self, wanted: list[str], before: Mapping[str, bytes | None], message: str, outcome: Outcome
    ) -> None:
        old_head, to_commit = await self._in_head(wanted), await self._on_disk(wanted)
        changed = [path for path in wanted if old_head.get(path) not in to_commit[path]]
        tracked = await self._listed(changed, "--cached")
        untracked = await self._listed(changed, "--others", "--exclude-standard")
        for path in changed:
            if path not in tracked and path not in untracked and None not in to_commit[path]:
                outcome.barred[path] = "git ignores it"
        changed = [path for path in changed if path not in outcome.barred]
        if not changed:
            return
        try:
            if untracked:
                await self._do("add", "--intent-to-add", "--", *untracked)
            await self._do("commit", "--quiet", "--only", "--message", message, "--", *changed)
        except GitError:
            if untracked:
                await self._do("rm", "--quiet", "--cached", "--ignore-unmatch", "--", *untracked)
            raise
        outcome.commit = (await self._ask("rev-parse", "HEAD")).strip()
        head, now = await self._in_head(changed), await self._on_disk(changed)
        for path in changed:
            if head.get(path) not in to_commit[path] | now[path]:  # a hook may have formatted it
                outcome.failed[path] = "the commit was made without it, so a hook or a setting of git's kept it out"
            elif not await self._is_blob(old_head.get(path), path, before[path]):
                outcome.with_earlier_edits.append(path)

    async def _in_head(self, files: Sequence[str]) -> dict[str, str]:
        """The id of each file that the last commit has."""
        if not files or not await self._ask("rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--"):
            return {}
        entries = (await self._ask("ls-tree", "-z", "HEAD", "--", *files)).split("\0")[:-1]
        return {path: about.split()[2] for about, path in (entry.split("\t", 1) for entry in entries)}

    async def _on_disk(self, files: Sequence[str]) -> dict[str, set[str | None]]:
        """The ids that git may give each file: it leaves the line endings of some as they are. None for no file."""
        present = [path for path in files if (self._root / path).is_file()]
        found: dict[str, set[str | None]] = {path: {None} for path in files}
        if present:
            filtered = (await self._ask("hash-object", "--", *present)).split()
            raw = (await self._ask("hash-object", "--no-filters", "--", *present)).split()
            found |= {path: set(ids) for path, *ids in zip(present, filtered, raw, strict=True)}
        return found

    async def _is_blob(self, blob: str | None, path: str, data: bytes | None) -> bool:
        if blob is None or data is None:
            return data is None
        for option in (f"--path={path}", "--no-filters"):
            if (await self._ask("hash-object", "--stdin", option, given=data)).strip() == blob:
                return True
        return False

    async def _listed(self, files: Sequence[str], *options: str) -> list[str]:
        if not files:
            return []
        return (await self._ask("ls-files", "-z", *options, "--", *files)).split("\0")[:-1]

    async def _ask(self, *args: str, given: bytes = b"") -> str:
        """Git's answer, apart from any warning that it prints."""

        def run() -> subprocess.CompletedProcess[bytes]:
            return subprocess.run(
                [*_GIT, *args],
                input=given,
                capture_output=True,
                cwd=self._root,
                env=self._environ,
                timeout=_TIMEOUT,
                start_new_session=True,
                check=False,
            )

        try:
            answer = await asyncio.to_thread(run)
        except (OSError, subprocess.TimeoutExpired) as error:
            if is_machine_trouble(error):
                raise
            raise GitError(str(error)) from None
        if answer.returncode:
            raise GitError(answer.stderr.decode(errors="replace").strip() or f"git {args[0]} failed")
        return os.fsdecode(answer.stdout)

    async def _do(self, *args: str) -> None:
        """For a command that may run hooks. What it prints is only ever shown."""
        code, output = await process.run([*_GIT, *args], self._root, self._environ, _TIMEOUT)
        if code != 0:
            raise GitError(output.strip() or f"git {args[0]} failed")
