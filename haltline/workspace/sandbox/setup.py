"""Each back end turns a command into a `Setup`, and both give it the same scratch home."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from haltline.protocol.config import Destination
from haltline.workspace.sandbox.environment import GIT_SETTINGS
from haltline.workspace.sandbox.view import View
from haltline.workspace.trees.tree import Tree


@dataclass
class Setup:
    place: Path  # where the command finds its files
    prefix: list[str] = field(default_factory=list)  # the programs that start it
    env: dict[str, str] = field(default_factory=dict)
    # The addresses on its own loopback that stand for places outside.
    doors: dict[tuple[str, int], Destination] = field(default_factory=dict)
    rules: dict[str, Any] | None = None  # for starter.py to apply


def home_of(tree: Tree) -> Path:
    """The command can reach this folder by this path, wherever else it may see it."""
    return tree.folder / "home"


def temporary_of(tree: Tree) -> Path:
    return tree.folder / "tmp"


def make_folders(tree: Tree) -> None:
    for folder in (home_of(tree), temporary_of(tree)):
        if not folder.exists():
            folder.mkdir()
    with suppress(FileExistsError), (home_of(tree) / ".gitconfig").open("x", encoding="utf-8") as stream:
        stream.write(GIT_SETTINGS)


def link_into_home(tree: Tree, view: View, places: Iterable[Path]) -> dict[str, str]:
    """Where nothing can be mounted on the real home, the scratch one gets a link to each place that is shown there."""
    home, linked = home_of(tree), set[Path]()
    for place in sorted({*places, *(link for link in view.links if view.shows(Path(os.path.realpath(link))))}):
        if view.home in place.parents and linked.isdisjoint(place.parents):
            linked.add(place)
            link = home / place.relative_to(view.home)
            with suppress(FileExistsError):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(place)
    return {"HOME": str(home), "TMPDIR": str(temporary_of(tree))}
