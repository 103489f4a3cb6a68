"""Git says what is ignored inside a repository. Outside one, the workspace's .gitignore files are read.

Asking is one `git check-ignore` that stays open, so a question costs a line on a pipe and not a process. It runs with
--no-index, because it would otherwise search the whole index for each path, and the few tracked files that match a
pattern are listed apart. Whether there is a repository is told from `.git` itself, since git gives the same exit code
for no repository as for one that it refuses.
"""

import os
import time
import weakref
from functools import cached_property
from pathlib import Path

from haltline.protocol import paths
from haltline.protocol.errors import raise_if_machine_trouble
from haltline.protocol.faults import Faulted
from haltline.protocol.globs import gitignore_spec
from haltline.system import git, process

_FRESH_FOR = 1.0  # seconds; nothing tells of a change to git's index, its settings, or rules outside the workspace
_MOST_OPEN = 8  # repositories that are being asked at once


class Ignores:
    """Paths start at the workspace and hold no link. A folder's path ends in a slash, and the workspace's is empty.

    A repository for which git cannot answer raises Faulted, with the cause "git".
    """

    def __init__(self, root: Path) -> None:
        self.version = 0  # an answer given under an earlier version may be out of date
        self._root = root
        self._texts: dict[str, str] = {}  # each folder's .gitignore, as last seen
        self._repositories: dict[Path, _Repository] = {}
        self._owners: dict[str, list[tuple[Path, str]]] = {}
        self._asked_at: float | None = None

    def expire(self) -> None:
        if self._asked_at is not None and time.monotonic() - self._asked_at > _FRESH_FOR:
            self._forget()

    def watch(self, folder: str) -> None:
        """A folder must be watched, so that its .gitignore is known, before anything in it is asked about."""
        try:
            text = (self._root / folder / ".gitignore").read_text("utf-8-sig", "replace")
        except OSError as error:
            raise_if_machine_trouble(error)
            # Git would go on without those rules, and so let through what they are there to keep back.
            if isinstance(error, PermissionError) and self._top and os.path.lexists(error.filename):
                raise _no_answer(f"{folder}.gitignore cannot be read") from None
            text = ""
        if self._texts.get(folder, text) != text:
            self._forget()
        self._texts[folder] = text

    def require_git(self) -> None:
        if self._top:
            self._repository(self._top).pattern_for(".gitignore")

    def matches(self, path: str, within: str | None) -> bool:
        """`within` is a folder above the path that is ignored, and wanted all the same.

        Of what lies in an ignored folder git says only that all is ignored, so there the folder's own files are read.
        """
        if self._top is None or within is not None:
            return self._matches_as_read(path, within or "")
        if self._workspace_pattern:
            return self._matches_as_read(path, "") or self._matches_by_name(path)
        # The rules of an outer repository also count for what a submodule does not track.
        return any(repository.pattern_for(inside) for repository, inside in self._places(path))

    def is_tracked(self, path: str) -> bool:
        """Git keeps a path that a pattern matches if it tracks that path, or something below it."""
        if self._top is None:
            return False
        *outer, (repository, inside) = self._places(path)
        return repository.tracks(inside, is_nested=bool(outer))

    @cached_property
    def _top(self) -> Path | None:
        return git.repository_of(self._root)

    @cached_property
    def _prefix(self) -> str:
        assert self._top
        return "".join(f"{step}/" for step in self._root.relative_to(self._top).parts)

    @cached_property
    def _workspace_pattern(self) -> str | None:
        """The repository may ignore the whole workspace, and then does so by this pattern."""
        assert self._top
        return self._repository(self._top).pattern_for(self._prefix) if self._prefix else None

    def _matches_by_name(self, path: str) -> bool:
        """In a workspace that is itself ignored, a pattern that holds everywhere, such as `.env`, still counts."""
        assert self._top
        pattern = self._repository(self._top).pattern_for(Path(path).name)
        if pattern is None or pattern == self._workspace_pattern:
            return False
        return "/" not in pattern.removeprefix("**/")

    def _matches_as_read(self, path: str, within: str) -> bool:
        for above in reversed(paths.folders_above(path)):
            folder = above.removeprefix("./")
            if folder.startswith(within) and (text := self._texts.get(folder)):
                verdict = gitignore_spec(text).check_file(path.removeprefix(folder)).include
                if verdict is not None:
                    return bool(verdict)
        return False

    def _places(self, path: str) -> list[tuple["_Repository", str]]:
        """A path may lie in several repositories. Each comes with its own name for the path, the outermost first."""
        folder = _folder_of(path)
        name = path.removeprefix(folder)
        return [(self._repository(top), inside + name) for top, inside in self._owners_of(folder)]

    def _owners_of(self, folder: str) -> list[tuple[Path, str]]:
        assert self._top
        if folder not in self._owners:
            if not folder:
                owners = [(self._top, self._prefix)]
            else:
                above = _folder_of(folder)
                owners = [(top, inside + folder.removeprefix(above)) for top, inside in self._owners_of(above)]
                if git.is_repository(self._root / folder):
                    owners.append((self._root / folder, ""))
            self._owners[folder] = owners
        return self._owners[folder]

    def _repository(self, top: Path) -> "_Repository":
        if self._asked_at is None:
            self._asked_at = time.monotonic()
        if top not in self._repositories:
            if len(self._repositories) >= _MOST_OPEN:
                del self._repositories[next(other for other in self._repositories if other != self._top)]
            self._repositories[top] = _Repository(top)
        return self._repositories[top]

    def _forget(self) -> None:
        self.version += 1
        self._repositories.clear()
        self._owners.clear()
        self._asked_at = None


class _Repository:
    """One git process answers for one repository, and ends when this object goes."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._patterns: dict[str, str | None] = {}
        self._tracked: set[str] | None = None

    def pattern_for(self, path: str) -> str | None:
        """The pattern that ignores a path is given even if git tracks that path."""
        if path not in self._patterns:
            pattern = self._ask(path.rstrip("/"))
            if pattern is None and path.endswith("/") and not os.path.lexists(self._top / path):
                # Git cannot tell that what only a copy has is a folder, unless it is asked about a file in it.
                pattern = self._ask(f"{path}file")
                if pattern and not pattern.endswith("/"):
                    pattern = None
            self._patterns[path] = pattern
        return self._patterns[path]

    def tracks(self, path: str, *, is_nested: bool) -> bool:
        if self._tracked is None:
            # An outer repository's pattern may match any file of a nested one.
            narrowing = [] if is_nested else ["--ignored", "--exclude-standard"]
            try:
                listed = git.listed(self._top, "ls-files", "-z", "--cached", *narrowing)
            except git.GitError:
                raise self._refusal() from None
            above = {folder.rstrip("/") for file in listed for folder in paths.folders_above(file)}
            self._tracked = above.union(listed)
        return path.rstrip("/") in self._tracked

    def _ask(self, path: str) -> str | None:
        checker = self._checker
        assert checker.stdin and checker.stdout
        try:
            checker.stdin.write(os.fsencode(f"./{path}\0"))  # without the ./ git would take a leading colon for magic
            checker.stdin.flush()
        except BrokenPipeError:
            raise self._refusal() from None
        answer = b""
        while answer.count(b"\0") < 4:  # the pattern's file, its line, the pattern, and the path
            if not (chunk := os.read(checker.stdout.fileno(), 65536)):
                raise self._refusal()
            answer += chunk
        pattern = os.fsdecode(answer.split(b"\0")[2])
        return pattern if pattern and not pattern.startswith("!") else None

    @cached_property
    def _checker(self) -> process.Child:
        argv = [*git.PROGRAM, "check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching"]
        try:
            checker = process.start(argv, self._top, git.environment(os.environ) | {"GIT_FLUSH": "1"})
        except OSError as error:
            raise_if_machine_trouble(error)
            raise _no_answer(f"{self._top} is a repository, and git cannot be started; install git") from None
        weakref.finalize(self, process.end, checker)
        return checker

    def _refusal(self) -> Faulted:
        return _no_answer(f'git refuses the repository {self._top}; run "git status" there to see why')


def _no_answer(why: str) -> Faulted:
    return Faulted("bad_input", "git", f"no folder or glob is read without knowing what git ignores, and {why}")


def _folder_of(path: str) -> str:
    return path[: path.rstrip("/").rfind("/") + 1]
