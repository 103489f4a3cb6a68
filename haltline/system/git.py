"""Git is always started with the same care, so that neither a repository nor a hook's variables can mislead it."""

import os
from collections.abc import Mapping
from pathlib import Path

from haltline.protocol.errors import raise_if_machine_trouble
from haltline.system import process

# A file system monitor is a program that the repository's settings name, and no question needs one.
PROGRAM = ("git", "-c", "core.fsmonitor=false")


class GitError(Exception):
    """Git could not be started, or it failed. The text is its reason."""


def ask(folder: Path, *args: str, given: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    """The command must be one that runs no hook. Paths are taken as they are, and never as patterns."""
    try:
        answer = process.call([*PROGRAM, "--literal-pathspecs", *args], folder, env or environment(os.environ), given)
    except OSError as error:
        raise_if_machine_trouble(error)
        raise GitError(f"git cannot be started ({error.strerror})") from None
    if answer.exit_code:
        raise GitError(answer.complaint or f"git {args[0]} failed")
    return answer.output


def listed(folder: Path, *args: str, env: Mapping[str, str] | None = None) -> list[str]:
    """The command must be given -z, so that a NUL ends each of its entries."""
    return os.fsdecode(ask(folder, *args, env=env)).split("\0")[:-1]


def environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Inside a hook, variables such as GIT_DIR would point git at something other than the folder that it is in."""
    harmless = ("GIT_CONFIG", "GIT_EXEC_PATH", "GIT_AUTHOR_", "GIT_COMMITTER_")
    return {name: value for name, value in environ.items() if not name.startswith("GIT_") or name.startswith(harmless)}


def is_repository(folder: Path) -> bool:
    """Only the top of a work tree counts. In a submodule or a linked work tree, its .git is a file."""
    mark = folder / ".git"
    if not os.path.lexists(mark):
        return False
    return mark.is_file() or os.path.lexists(mark / "HEAD") or not os.access(mark, os.X_OK)


def repository_of(folder: Path) -> Path | None:
    return next(filter(is_repository, (folder, *folder.parents)), None)
