"""Outside its workspace, a confined command sees only the system and the toolchains that it is led to.

All else is hidden, so this is a list of what to show. It holds real paths, and the links by which they are reached.
"""

import os
import re
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from haltline.runs.storage.ledger import HOME
from haltline.system import git
from haltline.workspace.dotenvs import DotEnvs, has_env_name
from haltline.workspace.sandbox import toolchains

_SYSTEM = ["/usr", "/bin", "/sbin", "/etc", "/opt", "/nix", "/etc/resolv.conf"]  # that is often a link into /run
if sys.platform == "darwin":
    _SYSTEM += ["/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot", "/Library", "/Applications"]
    _SYSTEM += ["/var/db", "/var/select"]
else:
    _SYSTEM += ["/lib", "/lib32", "/lib64", "/libx32", "/sys", "/gnu", "/snap", "/run/current-system"]
_MOST_LINKS = 40
_HOLDS_A_LOGIN = re.compile(r"(?i)token|password|secret|_auth|://[^/\s]*@")

CacheKind = Literal["git", "uv", "packages"]  # git's own folder, uv's cache, or that of another package manager


class View:
    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        self.root, self.environ = root, environ
        self.shown: set[Path] = set()  # read-only
        self.caches: dict[Path, CacheKind] = {}  # writable where writes can be thrown away. Some may not exist yet
        self.hidden: set[Path] = set()  # these lie inside what is shown
        self.beside_code: set[Path] = set()  # those of them that lie in a folder which Python may have to list
        self.links: dict[Path, str] = {}
        self.home = self.follow(Path(environ.get("HOME") or Path.home()))
        # A folder that holds one of these holds far more than a toolchain.
        self._never_whole = [root, self.home / ".local/share", self.home / ".config", self.home / ".cache"]
        self._never_whole += [Path(os.path.realpath(environ.get("TMPDIR") or "/tmp")), Path("/var/tmp"), Path("/run")]

    @classmethod
    def of_the_system(cls, root: Path, environ: Mapping[str, str]) -> "View":
        view = cls(root, environ)
        view.shown.update(filter(os.path.exists, (view.follow(Path(place)) for place in _SYSTEM)))
        return view

    @classmethod
    def of(
        cls,
        root: Path,
        environ: Mapping[str, str],
        command: Sequence[str],
        needs: Iterable[Path],
        read: Iterable[str],
        withheld: Iterable[str],
    ) -> "View":
        """`needs` is what haltline's own part in the command must be able to read. The plan has asked for `read`."""
        view = cls.of_the_system(root, environ)
        for place in needs:
            view.show(place)
        toolchains.lead_to(view, command)
        view._show_repository()
        named = {view.follow(view.named(entry)) for entry in read}
        view.shown |= {place for place in named if place.exists() and not place.is_relative_to(root)}
        view.hidden.update(_only_for_root(), (Path(os.path.realpath(root / path)) for path in withheld))
        view.hidden = {place for place in view.hidden - named if not place.is_relative_to(root)}
        return view

    def named(self, entry: str) -> Path:
        return self.home / entry[2:] if entry == "~" or entry.startswith("~/") else self.root / entry

    def shows(self, place: Path) -> bool:
        """The nearest folder that is shown or hidden decides for all that is below it."""
        for above in (place, *place.parents):
            if above in self.hidden:
                return False
            if above == self.root or above in self.shown or above in self.caches:
                return True
            if above == self.home:
                return False
        return False

    def show(self, place: Path) -> Path | None:
        """The result is where the place really is, or None if it is not there or is too wide to be shown."""
        real = self.follow(place)
        if not os.path.exists(real) or any(each.is_relative_to(real) for each in self._never_whole):  # noqa: PTH110
            return None
        if not self.shows(real):
            self.shown.add(real)
            with suppress(OSError):  # it may be another project, as when that is installed as editable
                inside = [real / name for name in os.listdir(real) if name == HOME or has_env_name(name)]  # noqa: PTH208
                self.beside_code.update(each for each in inside if each.name == HOME or each.is_file())
                self.hidden |= self.beside_code
        return real

    def show_settings(self, file: Path) -> None:
        """A tool's settings name its mirror, without which its cache is of no use. They may also hold a login."""
        with suppress(OSError):
            if not _HOLDS_A_LOGIN.search(file.read_text("utf-8", "replace")):
                self.show(file)

    def add_cache(self, place: Path, kind: CacheKind) -> None:
        real = self.follow(place)
        if not (real.is_relative_to(self.root) or any(each.is_relative_to(real) for each in self._never_whole)):
            self.caches[real] = kind

    def caches_to_read(self, *, may_download: bool) -> set[Path]:
        """With no overlay to take its writes, a command may read these caches, and starts with the others empty.

        Writing the real ones would change what every other project installs. A command that downloads must write its
        caches, and uv does not even start on one that it cannot write.
        """
        kinds = ("git",) if may_download else ("git", "packages")
        return {place for place, kind in self.caches.items() if kind in kinds}

    def follow(self, place: Path) -> Path:
        """Each link on the way to the real path is noted, since the command will need it too."""
        real, steps, links = "/", os.fspath(self.root / place).split("/")[::-1], 0
        while steps:
            step = os.path.normpath(os.path.join(real, steps.pop()))  # noqa: PTH118 (strings are far quicker here)
            try:
                target = os.readlink(step)  # noqa: PTH115
            except (OSError, ValueError):
                real = step
                continue
            self.links[Path(step)], links = target, links + 1
            if links > _MOST_LINKS:
                break
            real = "/" if target.startswith("/") else real
            steps += target.split("/")[::-1]
        return Path(real)

    def _show_repository(self) -> None:
        """The workspace may be one package of a repository, or a linked work tree whose git folder is elsewhere."""
        top = git.repository_of(self.root)
        if top is None or self.home.is_relative_to(top):
            return
        if top != self.root:
            self.shown.add(top)
            self.hidden.update(top / path for path in (HOME, *_dotenvs_of(top).find()))
        if folder := outer_git_folder(self.root):
            self.add_cache(folder, "git")


def outer_git_folder(root: Path) -> Path | None:
    """Git may keep its data where a copy of the workspace does not hold it, as for a linked work tree."""
    if git.repository_of(root) is None or ((root / ".git").is_dir() and not (root / ".git").is_symlink()):
        return None
    try:
        folder = (root / os.fsdecode(git.ask(root, "rev-parse", "--git-common-dir")).removesuffix("\n")).resolve()
    except git.GitError:
        return None
    return None if folder.is_relative_to(root) or root.is_relative_to(folder) else folder


_dotenvs_of = lru_cache(maxsize=4)(DotEnvs)


@cache
def _only_for_root() -> frozenset[Path]:
    """To root, the system's settings include its passwords and keys. Another user could not read those anyway."""
    found = set()
    for folder, folders, files in os.walk("/etc") if os.geteuid() == 0 else ():
        for name in (*folders, *files):
            with suppress(OSError):
                if not os.lstat(f"{folder}/{name}").st_mode & stat.S_IROTH:
                    found.add(Path(os.path.realpath(folder), name))
        folders[:] = [name for name in folders if Path(folder, name) not in found]
    return frozenset(found)
