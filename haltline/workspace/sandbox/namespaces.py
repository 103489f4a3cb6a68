"""This back end confines a command in Linux namespaces, with any bubblewrap from 0.6.

The command gets a root folder of its own, with only what its view shows, and its own processes and loopback. From
version 0.11 bubblewrap mounts the overlays too. For an older one they are mounted beforehand, under `unshare`.
"""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from haltline.protocol.config import Sandbox
from haltline.protocol.digest import digest
from haltline.runs.storage.ledger import HOME
from haltline.system.branches import Branch
from haltline.workspace import leftovers
from haltline.workspace.branches import lending
from haltline.workspace.branches.worktree import git_folder
from haltline.workspace.dotenvs import DotEnvs
from haltline.workspace.sandbox.environment import may_download
from haltline.workspace.sandbox.setup import Setup, home_of, link_into_home, temporary_of
from haltline.workspace.sandbox.view import View, outer_git_folder
from haltline.workspace.trees.tree import Tree


class Way(NamedTuple):
    bubblewrap: str
    as_root: bool  # with no user namespace, in which root could not write another user's files
    mounter: Literal["bubblewrap", "unshare"] | None  # of overlays

    def entering(self) -> list[str]:
        user = [] if self.as_root else ["--unshare-user", "--uid", str(os.geteuid()), "--gid", str(os.getegid())]
        return [self.bubblewrap, *user]


def ways(bubblewrap: str) -> Iterator[Way]:
    """Any of these may work, and the best comes first."""
    for mounter in ("bubblewrap", "unshare", None):
        for as_root in (True, False) if os.geteuid() == 0 else (False,):
            yield Way(bubblewrap, as_root, mounter)


def only_a_copy(way: Way, tree: Tree) -> Setup:
    """Nothing is confined. The command sees the machine as it is, with the overlay at the workspace's path."""
    mounts = _Mounts(way, tree.folder)
    if git_folder := outer_git_folder(tree.place):
        (tree.folder / "git").mkdir(exist_ok=True)
        mounts.overlay(git_folder, [git_folder], tree.folder / "git")
    _mount_workspace(mounts, tree)
    return Setup(tree.place, mounts.command(["--dev-bind", "/", "/"], tree.place))


def confined(way: Way, tree: Tree, view: View, sandbox: Sandbox) -> Setup:
    mounts, setup = _Mounts(way, tree.folder), Setup(tree.place)
    mounts.at[Path("/dev")], mounts.at[Path("/proc")] = ["--dev", "/dev"], ["--proc", "/proc"]
    for folder in ("/run", "/var/tmp"):
        mounts.at[Path(folder)] = ["--dir", folder]
    mounts.bind(temporary_of(tree), Path("/tmp"))
    mounts.bind(home_of(tree), home_of(tree))
    setup.env = {"HOME": str(view.home), "TMPDIR": "/tmp"}
    if view.home.is_relative_to(tree.place) or view.home in view.shown or view.home == Path("/"):
        setup.env["HOME"] = link_into_home(tree, view, {*view.shown, *view.caches})["HOME"]
    else:
        mounts.bind(home_of(tree), view.home)
    for place in view.shown:
        mounts.bind(place, place, "--ro-bind")
    _mount_caches(mounts, tree, view, sandbox)
    _mount_workspace(mounts, tree)
    for place in {*view.hidden, *_sockets()}:
        if view.shows(place.parent) and not place.is_relative_to(tree.place):
            mounts.hide(place)
    if tree.branch:
        for place in _secrets_in_lent_folders(tree, tree.branch, sandbox):
            mounts.hide(place)
    for link, target in view.links.items():
        if not view.shows(link.parent) and link.parts[1] not in ("proc", "dev"):
            mounts.at.setdefault(link, ["--symlink", target, str(link)])

    options = ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--die-with-parent", "--cap-drop", "ALL"]
    if os.geteuid() == 0:  # without these, root could not even write the files that it has to work on
        options += ["--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER"]
    if not sandbox.has_whole_network:
        options.append("--unshare-net")
        _open_doors(setup, mounts, sandbox)
        if any(port < 1024 for _, port in setup.doors):
            options += ["--cap-add", "CAP_NET_BIND_SERVICE"]
    setup.prefix = mounts.command(options, tree.place)
    return setup


def _mount_workspace(mounts: "_Mounts", tree: Tree) -> None:
    root = tree.root
    if tree.layers:
        mounts.overlay(tree.place, tree.layers, tree.files)
        if tree.branch:
            _mount_branch(mounts, tree, tree.branch)
        return
    mounts.bind(tree.files, root)
    if tree.files == root:  # a copy simply lacks these
        if (root / ".git").exists() and not (root / ".git").is_symlink():
            mounts.bind(root / ".git", root / ".git", "--ro-bind")
        for place in (Path(os.path.realpath(root / path)) for path in (HOME, *tree.withheld)):
            if place.is_relative_to(root):
                mounts.hide(place)


def _mount_branch(mounts: "_Mounts", tree: Tree, branch: Branch) -> None:
    """The worktree covers the user's, with its ignored folders and git's data. What is written to those is dropped."""

    def throwaway(place: Path, *layers: Path) -> None:
        top = tree.cache_for(place)
        earlier = [tree.earlier_caches / top.name] if tree.earlier_caches and place in installed else []
        top.mkdir(parents=True, exist_ok=True)
        mounts.overlay(place, [layer for layer in (*earlier, *layers) if layer.is_dir()], top)

    lent = [branch.top / path for path in lending.folders(branch)]
    installed = [place for place in lent if place.name in leftovers.INSTALLED]
    if branch.top != tree.place:
        throwaway(branch.top, tree.around, branch.worktree)
    data = git_folder(branch.top, "--git-common-dir")
    for place in lent:
        inside = place.is_relative_to(tree.place) and place.relative_to(tree.place)
        throwaway(place, *([layer / inside for layer in tree.layers] if inside else []), place)
        if (place / ".git").is_file():  # a submodule's own link to git's data would now lead nowhere
            mounts.link_to_git(place, git_folder(place), data)
    throwaway(mounts.git_data, data)
    mounts.link_to_git(branch.top, git_folder(branch.worktree), data)


def _secrets_in_lent_folders(tree: Tree, branch: Branch, sandbox: Sandbox) -> Iterator[Path]:
    """The copy lacks its own private files already. These would be seen through the checkout's ignored folders."""
    lent = [branch.top / path for path in lending.folders(branch)]
    private = [tree.place / path for path in tree.withheld]
    for folder in lent:
        if folder.name not in leftovers.INSTALLED:
            private += [folder / path for path in DotEnvs(folder).find()]
            private.append(folder / HOME)
    given = {tree.place / entry for entry in sandbox.read} - {tree.place / path for path in tree.withheld}
    places = (Path(os.path.realpath(place)) for place in private if place not in given)
    yield from (place for place in places if any(map(place.is_relative_to, lent)))


def _mount_caches(mounts: "_Mounts", tree: Tree, view: View, sandbox: Sandbox) -> None:
    to_read = view.caches_to_read(may_download=may_download(sandbox))
    for place in sorted(view.caches):
        top = tree.cache_for(place)
        candidates = [tree.earlier_caches / top.name, place] if tree.earlier_caches else [place]
        layers = [layer for layer in candidates if layer.is_dir()]
        if layers and mounts.way.mounter:
            top.mkdir(parents=True, exist_ok=True)
            mounts.overlay(place, layers, top)
        elif place not in to_read and (layers or not view.shows(place.parent)):
            top.mkdir(parents=True, exist_ok=True)
            mounts.bind(top, place)
        elif layers:
            mounts.bind(place, place, "--ro-bind")


def _open_doors(setup: Setup, mounts: "_Mounts", sandbox: Sandbox) -> None:
    """A named port is found at the same address inside. So is a host with a port, for clients that know no proxy."""
    addresses: dict[str, str] = {}
    for each in sandbox.destinations:
        if each.port and each.is_local:
            setup.doors |= {("127.0.0.1", each.port): each, ("::1", each.port): each}
        elif each.port and each.host[-1].isalpha() and not each.host.startswith("*"):
            address = addresses.setdefault(each.host, f"127.1.{len(addresses) // 250}.{len(addresses) % 250 + 1}")
            setup.doors[address, each.port] = each
    if addresses:
        hosts = mounts.folder / "hosts"
        lines = ["127.0.0.1 localhost", "::1 localhost", *(f"{address} {host}" for host, address in addresses.items())]
        hosts.write_text("\n".join(lines) + "\n", encoding="ascii")
        mounts.bind(hosts, Path(os.path.realpath("/etc/hosts")), "--ro-bind")


def _sockets() -> Iterator[Path]:
    """A read-only mount does not stop anyone from connecting to a socket in it."""
    with suppress(FileNotFoundError, PermissionError):
        for line in Path("/proc/net/unix").read_bytes().splitlines():
            if (path := line.split(maxsplit=7)[-1]).startswith(b"/"):
                yield Path(os.path.realpath(os.fsdecode(path)))


class _Mounts:
    """Mounts are made from the outside in, so the one that is nearest to a path decides what is there."""

    def __init__(self, way: Way, folder: Path) -> None:
        self.way, self.folder = way, folder
        self.at: dict[Path, list[str]] = {}
        self.git_data = folder / "repository"  # for a branch, whose worktree covers the usual place
        self._beforehand: list[str] = []

    def bind(self, source: Path, place: Path, option: str = "--bind") -> None:
        self.at[place] = [option, str(source), str(place)]

    def link_to_git(self, top: Path, own: Path, data: Path) -> None:
        """The working tree at `top` is led to its `own` part of the repository's `data`, as that is mounted here."""
        if own.is_relative_to(data):
            self.git_data.mkdir(exist_ok=True)
            link = self.folder / f"link-{digest(os.fsencode(top))[:12]}"
            link.write_bytes(os.fsencode(f"gitdir: {self.git_data / own.relative_to(data)}\n"))
            self.bind(link, top / ".git", "--ro-bind")

    def hide(self, place: Path) -> None:
        with suppress(OSError):
            mode = place.lstat().st_mode
            if stat.S_ISDIR(mode):
                self.at[place] = ["--tmpfs", str(place)]
            elif not stat.S_ISLNK(mode):
                (self.folder / "empty").touch()
                self.bind(self.folder / "empty", place, "--ro-bind")

    def overlay(self, place: Path, layers: Sequence[Path], top: Path) -> None:
        own = self.folder / "mounts" / digest(os.fsencode(place))[:12]
        (own / "work").mkdir(parents=True, exist_ok=True)
        if self.way.mounter == "bubblewrap":
            below = [word for layer in reversed(layers) for word in ("--overlay-src", str(layer))]
            self.at[place] = [*below, "--overlay", str(top), str(own / "work"), str(place)]
            return
        # A path in a mount's options may hold no comma or colon, so each folder is named by a link with a plain name.
        (own / "merged").mkdir(exist_ok=True)
        for name, folder in (("top", top), *((str(number), layer) for number, layer in enumerate(layers))):
            with suppress(FileExistsError):
                (own / name).symlink_to(folder)
        lower = ":".join(map(str, range(len(layers))))
        options = f"lowerdir={lower},upperdir=top,workdir=work,userxattr"
        self._beforehand += [
            f"cd {shlex.quote(str(own))}",
            f"{_program('mount')} -n -t overlay -o {options} none merged",
        ]
        self.bind(own / "merged", place)

    def command(self, options: list[str], start_in: Path) -> list[str]:
        argv = self.way.entering()
        argv += [
            *options,
            *(word for place in sorted(self.at) for word in self.at[place]),
            "--chdir",
            str(start_in),
            "--",
        ]
        if not self._beforehand:
            return argv
        enter = [_program("unshare"), "--mount", *([] if self.way.as_root else ["--map-root-user"])]
        return [*enter, "/bin/sh", "-ec", "; ".join([*self._beforehand, 'exec "$@"']), "sh", *argv]


def _program(name: str) -> str:
    return shutil.which(name, path=os.defpath) or name
