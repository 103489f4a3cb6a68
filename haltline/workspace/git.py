"""A commit holds the change of its units and nothing else, and lands only on the branch that it is meant for.

The commit is made from an index of its own, so what a person has staged stays staged, and what they have typed into one
of the unit's files stays in that file. A hook or a setting can keep a file out of a commit that succeeds, so git's exit
code is no proof. A file counts as committed only when HEAD holds it as it should.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from haltline.protocol import paths
from haltline.protocol.errors import Refused
from haltline.system import git, process, watched
from haltline.system.git import GitError
from haltline.system.waiting import off_the_loop, to_the_end
from haltline.workspace.branches import hooks

_TIMEOUT = 600
_ENTANGLED = "an edit that is not this unit's, and is not committed, cannot be parted from its change"


def require_repository(root: Path) -> None:
    if not shutil.which("git"):
        raise Refused("--commit needs git, which is not installed")
    try:
        for asked in (["rev-parse", "--show-toplevel"], ["var", "GIT_AUTHOR_IDENT"], ["var", "GIT_COMMITTER_IDENT"]):
            git.ask(root, *asked)
    except GitError as error:
        raise Refused(
            f"--commit needs a git repository, with user.name and user.email set. git says: {error}"
        ) from None


class Edit(NamedTuple):
    """An edit is what a unit did to one file. None stands for no file."""

    earlier: Sequence[bytes | None]  # the versions from which only the plan's own work leads to `after`
    after: bytes | None
    is_executable: bool | None  # None if the unit left that as it was
    committed: bytes | None  # the file as the unit's earlier commit left it, or else as it would be without the unit


class _Blob(NamedTuple):
    mode: str
    id: str


_Blobs = Mapping[str, _Blob | None]


@dataclass
class CommitReport:
    commit: str | None = None  # None if none was made
    barred: dict[str, str] = field(default_factory=dict)  # files that cannot be committed here, each with why
    failed: dict[str, str] = field(default_factory=dict)  # files that another try may commit, each with why
    was_taken_back: bool = False  # because a hook had changed what went into it
    is_on_another_branch: bool = False


class _Entangled(Exception):
    pass


def _spoken(ref: str) -> str:
    return "a detached HEAD" if ref == "HEAD" else f"the branch {ref.removeprefix('refs/heads/')}"


class Committer:
    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        self._root, self._env = root, git.environment(environ)

    def branch(self) -> str:
        """The answer is the full ref of the current branch, or HEAD if there is none."""
        name = self._text("branch", "--show-current")
        return f"refs/heads/{name}" if name else "HEAD"

    def has_branch(self, ref: str) -> bool:
        return ref != "HEAD" and bool(self._head(ref))

    def has_hook(self) -> bool:
        return os.access(hooks.folder(self._root) / "pre-commit", os.X_OK)

    async def commit(
        self, edits: Mapping[str, Edit], message: str, branch: str | None, *, keeps_mends: bool
    ) -> CommitReport:
        """Unless it `keeps_mends`, a commit is taken back if a hook has changed one of its files."""
        outcome = CommitReport()
        for path in edits:
            if any(git.is_repository(self._root / folder) for folder in paths.folders_above(path)[1:]):
                outcome.barred[path] = "it is inside a submodule or another repository"
        edits = {path: edit for path, edit in edits.items() if path not in outcome.barred}
        try:
            if edits:
                await off_the_loop(lambda: self._require_branch(branch, outcome))
            if wanted := await off_the_loop(lambda: self._wanted(edits, outcome)):
                await self._commit(wanted, message, branch, outcome, keeps_mends=keeps_mends)
        except GitError as error:
            why = str(error) if outcome.is_on_another_branch else f"git: {error}"
            outcome.failed = {path: why for path in edits if path not in outcome.barred}
        return outcome

    def _require_branch(self, branch: str | None, outcome: CommitReport) -> None:
        if branch in (None, now := self.branch()):
            return
        outcome.is_on_another_branch = True
        began, here = (_spoken(ref or "") for ref in (branch, now))
        raise GitError(f"the run began on {began}, and the workspace is now on {here}. Switch back first")

    async def not_in_head(self, files: Sequence[str]) -> list[str]:

        def differing() -> list[str]:
            return [path for path, blob in self._in_head(files).items() if not self._is_on_disk(path, blob)]

        return await off_the_loop(differing)

    def _wanted(self, edits: Mapping[str, Edit], outcome: CommitReport) -> _Blobs:
        head = self._in_head(edits)
        known = self._listed(edits, "--cached", "--others", "--exclude-standard")
        wanted = {}
        for path, edit in edits.items():
            if head[path] is None and edit.after is None:
                continue
            if head[path] is None and path not in known and (self._root / path).exists():
                outcome.barred[path] = "git ignores it"
                continue
            try:
                blob = self._with_edit(path, head[path], edit)
            except _Entangled:
                outcome.barred[path] = _ENTANGLED
            else:
                if blob != head[path]:
                    wanted[path] = blob
        return wanted

    def _with_edit(self, path: str, head: _Blob | None, edit: Edit) -> _Blob | None:
        # Git leaves the line endings of a file as they are if it already holds that file with CRLF.
        is_raw = head is not None and b"\r\n" in self._content(head.id)
        committed, after, *earlier = (
            self._stored(path, data, is_raw=is_raw) for data in (edit.committed, edit.after, *edit.earlier)
        )
        now = head and head.id
        merged = after if now in earlier else self._merged(now, committed, after)
        if merged is None:
            return None
        if edit.is_executable is None:
            return _Blob(head.mode if head else "100644", merged)
        return _Blob("100755" if edit.is_executable else "100644", merged)

    def _merged(self, current: str | None, base: str | None, other: str | None) -> str | None:
        """The step from `base` to `other` is made in `current`. All are the ids of blobs."""
        if current in (base, other):
            return other
        if base == other:
            return current
        if not (current and base and other):
            raise _Entangled
        with tempfile.TemporaryDirectory(prefix="haltline-merge-") as folder:
            for name in (current, base, other):
                Path(folder, name).write_bytes(self._content(name))
            answer = process.call(
                [*git.PROGRAM, "merge-file", "--stdout", current, base, other], Path(folder), self._env
            )
        if answer.exit_code:
            raise _Entangled
        return self._text("hash-object", "-w", "--stdin", "--no-filters", given=answer.output)

    async def _commit(
        self, wanted: _Blobs, message: str, branch: str | None, outcome: CommitReport, *, keeps_mends: bool
    ) -> None:
        """The real index is changed first, as by `git add`, so that after a crash it is never behind HEAD."""
        with tempfile.TemporaryDirectory(prefix="haltline-commit-") as folder:
            env = self._env | {"GIT_INDEX_FILE": f"{folder}/index"}
            old_head, staged, parted = await off_the_loop(lambda: self._prepare(wanted, env))
            try:
                Path(folder, "message").write_text(message, encoding="utf-8", errors="replace")
                # With another way to clean up, which a user may have set, lines that start with # would be dropped.
                options = ["--quiet", "--cleanup=whitespace", "--file", f"{folder}/message"]
                argv = [*await off_the_loop(lambda: hooks.git_with_hooks(self._root, Path(folder))), "commit", *options]
                code, output = await watched.run(argv, self._root, env, _TIMEOUT)
                if code != 0:
                    raise GitError(output.strip() or "git commit failed")
                await off_the_loop(lambda: self._look_at_branch(branch, old_head, outcome))
                await off_the_loop(lambda: self._look_at_commit(wanted, old_head, parted, outcome, keeps_mends))
            except BaseException:
                await to_the_end(off_the_loop(lambda: self._stage(staged, self._env)))
                raise

    def _prepare(self, wanted: _Blobs, env: Mapping[str, str]) -> tuple[str, _Blobs, list[str]]:
        """The result is HEAD, what was staged, and the files that hold more on disk than is to be committed."""
        for name, doing in (("MERGE_HEAD", "merge"), ("CHERRY_PICK_HEAD", "cherry-pick")):
            if (self._root / self._text("rev-parse", "--git-path", name)).exists():
                raise GitError(f"a {doing} is under way")
        old_head, head, staged = self._head(), self._in_head(wanted), self._in_index(wanted)
        git.ask(self._root, "read-tree", old_head or "--empty", env=env)
        self._stage(wanted, env)
        self._stage({path: self._restaged(staged[path], head[path], blob) for path, blob in wanted.items()}, self._env)
        return old_head, staged, [path for path, blob in wanted.items() if not self._is_on_disk(path, blob)]

    def _restaged(self, staged: _Blob | None, head: _Blob | None, wanted: _Blob | None) -> _Blob | None:
        """A person's staged edit of the same file stays staged, on top of the commit."""
        if not (staged and head and wanted):
            return wanted
        try:
            return _Blob(wanted.mode, self._merged(staged.id, head.id, wanted.id) or wanted.id)
        except _Entangled:
            return wanted

    def _look_at_branch(self, branch: str | None, old_head: str, outcome: CommitReport) -> None:
        """A person may have switched branches while a hook ran. Git allows that if both are at the same commit."""
        if branch and branch != self.branch() and (branch == "HEAD" or self._head(branch) == old_head):
            if self._text("log", "-1", "--format=%P", "--no-show-signature") == old_head:
                self._take_back(old_head)
            self._require_branch(branch, outcome)

    def _take_back(self, old_head: str) -> None:
        self._text("update-ref", *(["HEAD", old_head] if old_head else ["-d", "HEAD"]))

    def _look_at_commit(
        self, wanted: _Blobs, old_head: str, parted: Sequence[str], outcome: CommitReport, keeps_mends: bool
    ) -> None:
        head = self._in_head(wanted)
        altered = [path for path, blob in wanted.items() if head[path] != blob]
        formatted = [path for path in altered if self._is_on_disk(path, head[path])]
        if swept_in := [path for path in formatted if path in parted]:
            self._take_back(old_head)
            raise GitError(f"a hook added all of {swept_in[0]}, with an edit that is not this unit's")
        # Some hooks mend a file and pass without adding it, which would leave the mend out of every commit.
        not_added = [
            path for path in wanted if path not in (*parted, *altered) and not self._is_on_disk(path, head[path])
        ]
        if (mended := [*formatted, *not_added]) and not keeps_mends:
            self._take_back(old_head)
            outcome.was_taken_back = True
            raise GitError(f"a hook changed {mended[0]}")
        outcome.commit = self._head()
        for path in altered:
            if path not in formatted:
                outcome.failed[path] = "the commit was made without it, so a hook or a setting of git's kept it out"
        # A hook may have changed these files, or added others.
        names_only = ("-z", "-r", "--root", "--relative", "--name-only", "--no-commit-id")
        others = git.listed(self._root, "diff-tree", *names_only, "HEAD", env=self._env)
        self._stage(self._in_head([*altered, *(path for path in others if path not in wanted)]), self._env)

    def _head(self, ref: str = "HEAD") -> str:
        """The id is empty in a repository that has no commit yet."""
        return self._text("rev-list", "--max-count=1", "--ignore-missing", ref, "--")

    def _in_head(self, files: Iterable[str]) -> _Blobs:
        found: dict[str, _Blob | None] = dict.fromkeys(files)
        if found and self._head():
            for entry in git.listed(self._root, "ls-tree", "-z", "HEAD", "--", *found, env=self._env):
                about, path = entry.split("\t", 1)
                mode, kind, name = about.split()
                if kind == "blob":
                    found[path] = _Blob(mode, name)
        return found

    def _in_index(self, files: Iterable[str]) -> _Blobs:
        found: dict[str, _Blob | None] = dict.fromkeys(files)
        for entry in self._listed(found, "--stage"):
            about, path = entry.split("\t", 1)
            mode, name, _ = about.split()
            found[path] = _Blob(mode, name)
        return found

    def _stage(self, blobs: _Blobs, env: Mapping[str, str]) -> None:
        if gone := [path for path, blob in blobs.items() if blob is None]:
            git.ask(self._root, "update-index", "--force-remove", "--", *gone, env=env)
        prefix = self._text("rev-parse", "--show-prefix")  # these paths start at the top of the repository
        lines = "".join(f"{blob.mode} {blob.id}\t{prefix}{path}\0" for path, blob in blobs.items() if blob)
        git.ask(self._root, "update-index", "-z", "--index-info", given=os.fsencode(lines), env=env)

    def _is_on_disk(self, path: str, blob: _Blob | None) -> bool:
        if blob is None or not (self._root / path).is_file():
            return blob is None and not (self._root / path).is_file()
        ways = (f"--path={path}", "--no-filters")
        return any(self._text("hash-object", way, "--", path) == blob.id for way in ways)

    def _stored(self, path: str, data: bytes | None, *, is_raw: bool) -> str | None:
        if data is None:
            return None
        return self._text("hash-object", "-w", "--stdin", "--no-filters" if is_raw else f"--path={path}", given=data)

    def _content(self, name: str) -> bytes:
        return git.ask(self._root, "cat-file", "blob", name, env=self._env)

    def _listed(self, files: Iterable[str], *options: str) -> list[str]:
        names = list(files)
        return git.listed(self._root, "ls-files", "-z", *options, "--", *names, env=self._env) if names else []

    def _text(self, *args: str, given: bytes = b"") -> str:
        return os.fsdecode(git.ask(self._root, *args, given=given, env=self._env)).removesuffix("\n")
