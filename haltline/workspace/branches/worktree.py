"""A branch's worktree lasts, since it may hold done work that still waits for its commit.

It has the branch checked out only while a command holds its ledger's lock. Between commands its HEAD is detached, so
that a person can switch to the branch, add to it, merge it or delete it.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from haltline.protocol.errors import Busy, Refused, raise_if_machine_trouble
from haltline.runs.storage import lock
from haltline.runs.storage.files import make_home
from haltline.runs.storage.names import HOME
from haltline.system import git
from haltline.system.branches import Branch, checkout_of
from haltline.system.git import GitError
from haltline.workspace.branches import lending

# This is the commit that the files last caught up with. A worktree that lacks it was never filled.
_CAUGHT_UP = "refs/worktree/haltline"


def find(checkout: Path, name: str, *, may_begin: bool) -> Branch:
    """Only a command that `may_begin` work makes the worktree. The branch itself is made once a run holds it."""
    if not shutil.which("git"):
        raise Refused("--branch needs git, which is not installed")
    checkout = checkout_of(checkout)
    top = git.repository_of(checkout)
    if top is None:
        raise Refused(f"--branch needs a git repository, and {checkout} is in none")
    branch = Branch(name, checkout, top)
    if not _is_a_name(branch):
        raise Refused(f'git does not take "{name}" as the name of a branch. One such as fix/rate-limit will do')
    with _as_refusal(branch):
        if (branch.root / HOME).is_dir():
            _repair(branch)
            release_if_abandoned(branch)
        elif may_begin:
            _make(branch)
        else:
            raise Refused(f'nothing has run here on the branch "{name}"')
    return branch


@contextmanager
def holding(branch: Branch, wanted: lending.Wanted, *, commits: bool) -> Iterator[list[str]]:
    """The caller holds the ledger's lock. The files are brought up to date, and the branch is taken if it `commits`.

    The block is given the `edits_left_behind`.
    """
    with _as_refusal(branch):
        _release(branch)
        if commits:
            _require_free(branch)
        lending.take_back(branch)
        tip = _commit(branch.top, branch.ref)
        _move_to(branch, tip or _commit(branch.top, "HEAD"))
    try:
        with _as_refusal(branch):
            if commits:
                _git(branch.worktree, "switch", "--quiet", "--no-guess", *([] if tip else ["--create"]), branch.name)
            lending.lend(branch, wanted)
            edited = lending.edits_left_behind(branch, wanted)
        yield edited
    finally:
        with suppress(GitError, OSError):  # the next command tries again
            _release(branch)


def release_if_abandoned(branch: Branch) -> None:
    """A command that was killed has left the branch checked out."""
    home = branch.root / HOME
    with suppress(Busy, GitError, OSError, sqlite3.Error):
        if not lock.is_held(home) and (git_folder(branch.worktree) / "HEAD").read_bytes().startswith(b"ref:"):
            with lock.writing(home):
                _release(branch)


def refresh(branch: Branch, wanted: lending.Wanted) -> None:
    """The files become as a run would find them, unless one is at work there."""
    with suppress(Busy), lock.writing(branch.root / HOME), holding(branch, wanted, commits=False):
        pass


def exists(branch: Branch) -> bool:
    with suppress(GitError):
        return bool(_commit(branch.top, branch.ref))
    return False


def git_folder(top: Path, *which: str) -> Path:
    """Git says where it keeps something, which by default is this worktree's own data."""
    return (top / os.fsdecode(git.ask(top, "rev-parse", *(which or ["--git-dir"]))).removesuffix("\n")).resolve()


def _is_a_name(branch: Branch) -> bool:
    """Git would take some words, such as `@{-1}` and `@`, for another branch's name."""
    if "\0" in branch.name or branch.name in ("@", "HEAD") or branch.name.startswith("-"):
        return False
    try:
        _git(Path("/"), "check-ref-format", branch.ref)
    except GitError:
        return False
    return True


def _make(branch: Branch) -> None:
    start = _commit(branch.top, branch.ref) or _commit(branch.top, "HEAD")
    if not start:
        raise Refused("--branch starts from HEAD, and this repository has no commit yet. Make a first one")
    _require_free(branch)
    make_home(branch.checkout / HOME)
    branch.worktree.parent.mkdir(parents=True, exist_ok=True)
    with _one_at_a_time(branch.worktree.parent):  # git trips over a worktree that another git has half made
        if not _is_filled(branch):
            shutil.rmtree(branch.worktree, ignore_errors=True)
            adding = ("worktree", "add", "--force", "--force", "--detach", "--no-checkout")
            _git(branch.top, *adding, str(branch.worktree), start)
            _git(branch.worktree, "read-tree", "--reset", "-u", start)
            _git(branch.worktree, "update-ref", _CAUGHT_UP, start)
    branch.root.mkdir(parents=True, exist_ok=True)
    make_home(branch.root / HOME)


def _is_filled(branch: Branch) -> bool:
    with suppress(GitError):
        return (branch.worktree / ".git").is_file() and bool(_commit(branch.worktree, _CAUGHT_UP))
    return False


def _repair(branch: Branch) -> None:
    """A worktree and its repository know each other by their full paths, which are wrong after a move or a copy."""
    link = branch.worktree / ".git"
    named = Path(os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").removesuffix("\n"))
    own = git_folder(branch.top, "--git-common-dir") / "worktrees" / named.name
    if (branch.worktree / named).resolve() != own and own.is_dir():
        (own / "gitdir").write_bytes(os.fsencode(f"{link}\n"))
        link.write_bytes(os.fsencode(f"gitdir: {own}\n"))


def _require_free(branch: Branch) -> None:
    place = _git(branch.top, "for-each-ref", "--format=%(refname) %(worktreepath)", branch.ref)
    place = place.removeprefix(f"{branch.ref} ") if place.startswith(f"{branch.ref} ") else ""
    if place and Path(place) != branch.worktree:
        instead = "leave out --branch and use --commit" if Path(place) == branch.top else "name another"
        raise Refused(f'the branch "{branch.name}" is checked out in {place}. Switch away from it there, or {instead}')


def _move_to(branch: Branch, commit: str) -> None:
    """Work that is not committed goes along, and git refuses if the move would write over any."""
    old = _commit(branch.worktree, "HEAD")
    if commit == old:
        return
    try:
        _git(branch.worktree, "switch", "--quiet", "--detach", commit)
    except GitError:
        raise Refused(
            f'the branch "{branch.name}" has changed files that hold work which is not committed yet. That work is '
            f"safe in {branch.worktree}. Put the branch back at {old[:12]}, or join the two in that folder with: "
            f"git switch --merge --detach {commit[:12]}"
        ) from None
    if _commit(branch.worktree, _CAUGHT_UP) == old:
        _git(branch.worktree, "update-ref", _CAUGHT_UP, commit)
    branch.root.mkdir(parents=True, exist_ok=True)


def _release(branch: Branch) -> None:
    """The branch is let go, and the files catch up with any commit that a person has forced onto it meanwhile."""
    worktree = branch.worktree
    lending.take_back(branch, keeps_inputs=True)
    own = git_folder(worktree)
    for name in ("index", "HEAD", _CAUGHT_UP):
        (own / f"{name}.lock").unlink(missing_ok=True)  # a git that was killed leaves these
    caught_up = _commit(worktree, _CAUGHT_UP)
    head = _commit(worktree, "HEAD") or caught_up
    _git(worktree, "update-ref", "--no-deref", "HEAD", head)
    if head != caught_up:
        with suppress(GitError):  # work that waits for its commit is in the way, so this is tried again after that
            _git(worktree, "update-index", "-q", "--refresh")
            _git(worktree, "read-tree", "-m", "-u", caught_up, head)
            _git(worktree, "update-ref", _CAUGHT_UP, head)


def _commit(folder: Path, name: str) -> str:
    """The id is empty if there is no such commit."""
    return _git(folder, "rev-list", "--max-count=1", "--ignore-missing", name, "--")


def _git(folder: Path, *args: str) -> str:
    settings = ("-c", f"core.hooksPath={os.devnull}", "-c", "submodule.recurse=false")
    return os.fsdecode(git.ask(folder, *settings, *args)).removesuffix("\n")


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    import fcntl  # only POSIX has it, and `check` must work without

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


@contextmanager
def _as_refusal(branch: Branch) -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise Refused(f'cannot work on the branch "{branch.name}". git says: {error}') from None
    except OSError as error:
        raise_if_machine_trouble(error)
        raise Refused(f'cannot work on the branch "{branch.name}": {error}') from None
