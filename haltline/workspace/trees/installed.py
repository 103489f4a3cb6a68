"""An agent may install packages for a dependency that it added. They go to `verify`, and never land.

They wait in a temporary folder, which the unit's id leads to, until the unit is done or its agent installs anew.
"""

from pathlib import Path

from haltline.protocol import paths
from haltline.protocol.digest import digest_of
from haltline.workspace import leftovers
from haltline.workspace.branches import lending
from haltline.workspace.trees.copies import Overlay
from haltline.workspace.trees.layers import make_like
from haltline.workspace.trees.tree import folders_of, new_folder, remove


def set_aside(plan: str, unit_id: str, copy: Overlay, packages: list[str]) -> None:
    """`packages` are the copy's folders of packages. What it added to the caches of downloads goes along."""
    if not (packages or _has_added_to_lent_packages(copy)) and find(copy.root, plan, unit_id):
        return
    discard(copy.root, plan, unit_id)
    kept = new_folder(copy.root, _kind(plan, unit_id))
    (kept / "top").mkdir()
    for path in packages:
        for above in paths.folders_above(path)[1:]:
            (kept / "top" / above).mkdir(exist_ok=True)
            make_like(kept / "top" / above, copy.files / above)
        (copy.files / path).rename(kept / "top" / path)
    if copy.caches.exists():
        copy.caches.rename(kept / "caches")


def find(root: Path, plan: str, unit_id: str) -> Path | None:
    return next((folder for folder in folders_of(root, _kind(plan, unit_id)) if (folder / "top").is_dir()), None)


def discard(root: Path, plan: str, unit_id: str) -> bool:
    folders = folders_of(root, _kind(plan, unit_id))
    for folder in folders:
        remove(folder)
    return bool(folders)


def _has_added_to_lent_packages(copy: Overlay) -> bool:
    """On a branch the packages are the checkout's, and what is added to them lies among the caches."""
    lent = [copy.branch.top / path for path in lending.folders(copy.branch)] if copy.branch else []
    return any(any(copy.cache_for(place).glob("*")) for place in lent if place.name in leftovers.INSTALLED)


def _kind(plan: str, unit_id: str) -> str:
    return f"installed-{digest_of(plan, unit_id)[:12]}"
