"""A branch's work is done in a worktree of git's, which is a workspace like any other, with a ledger of its own.

The worktree lies in the `.haltline/` of the user's checkout, under the branch's name. So a workspace's path alone says
whether it is a branch's, and of which checkout, and nothing else has to be passed along with it.
"""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from haltline.system import git

# Test runners such as Jest and Vitest search hidden folders too, and would find each test again. All pass over .git.
FOLDER = ".haltline/branches/.git"


class Branch(NamedTuple):
    name: str
    checkout: Path  # the user's own workspace
    top: Path  # of the user's working tree, in which the workspace may be a folder

    @property
    def worktree(self) -> Path:
        return self.checkout / FOLDER / quote(self.name, safe="")

    @property
    def root(self) -> Path:
        """This folder of the worktree is the branch's workspace."""
        return self.worktree / self.checkout.relative_to(self.top)

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"


def branch_at(root: Path) -> Branch | None:
    before, found, after = str(root).rpartition(f"/{FOLDER}/")
    if not found:
        return None
    checkout = Path(before)
    return Branch(unquote(after.partition("/")[0]), checkout, git.repository_of(checkout) or checkout)


def checkout_of(root: Path) -> Path:
    """A workspace that is no branch's is its own checkout."""
    branch = branch_at(root)
    return branch.checkout if branch else root


def branches_of(checkout: Path) -> list[Branch]:
    folders = sorted(each for each in (checkout / FOLDER).glob("*") if each.is_dir())
    return [branch for folder in folders if (branch := branch_at(folder))]
