"""A commit on a branch runs the hooks that one in the checkout would, with the tools that are installed there.

A hook's tools name the checkout by its full path, so git runs where the worktree is mounted at that path. Where nothing
can be mounted, the hooks still run, in the worktree, and one that misses its tools fails the commit.
"""

import os
from pathlib import Path

from haltline.system.branches import FOLDER, Branch, branch_at, checkout_of
from haltline.workspace.branches import lending
from haltline.workspace.branches.worktree import git_folder
from haltline.workspace.sandbox.support import support


def folder(root: Path) -> Path:
    return git_folder(checkout_of(root), "--git-path", "hooks")


def git_with_hooks(root: Path, scratch: Path) -> list[str]:
    """These words start a git that may run hooks in this workspace."""
    branch = branch_at(root)
    if branch is None:
        return ["git"]
    hooks = folder(root)
    has_hooks = hooks.is_dir() and any(each.suffix != ".sample" for each in hooks.iterdir())
    if not (has_hooks and (way := support(root).way)):
        return ["git", *(["-c", f"core.hooksPath={hooks}"] if has_hooks else [])]

    def moved(place: Path) -> Path:
        """The checkout's own files are covered now, so they are mounted again where no tool looks."""
        return branch.checkout / FOLDER / place.relative_to(branch.top) if place.is_relative_to(branch.top) else place

    lent = lending.folders(branch)
    mounts = [(branch.worktree, branch.top), (branch.top, moved(branch.top))]
    mounts += [(branch.top / path, branch.top / path) for path in lent]
    for number, (source, place) in enumerate([mounts[0], *mounts[2:]]):
        if (source / ".git").is_file():  # The worktree, and each submodule, must be told where git's data is now.
            (link := scratch / f"link-{number}").write_bytes(os.fsencode(f"gitdir: {moved(git_folder(source))}\n"))
            mounts.append((link, place / ".git"))
    argv = [*way.entering(), "--dev-bind", "/", "/"]
    argv += [word for source, place in mounts for word in ("--bind", str(source), str(place))]
    settings = [] if _has_them(branch, hooks, lent) else ["-c", f"core.hooksPath={moved(hooks)}"]
    return [*argv, "--chdir", str(branch.checkout), "--", "git", *settings]


def _has_them(branch: Branch, hooks: Path, lent: list[str]) -> bool:
    """Git passes over hooks that are not there, and says nothing."""
    if not hooks.is_relative_to(branch.top):
        return True
    own = branch.worktree / hooks.relative_to(branch.top)
    is_lent = any(hooks.is_relative_to(branch.top / path) for path in lent)
    return is_lent or all((own / each.name).exists() for each in hooks.iterdir())
