"""What a sandboxed agent sees: the machine, read-only, without temporary folders, sockets and logins."""

import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from haltline.planner.workspace.copies import why_no_copies
from haltline.planner.workspace.sandbox import read_only_machine, sandbox_mistake
from haltline.system.git import is_repository

_PRIVATE_IN_HOME = (
    ".claude", ".claude.json", ".claude.json.backup", ".codex", ".gemini", ".cursor", ".aider.conf.yml",
    ".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".pki", ".mozilla", ".env",
    ".aws", ".azure", ".kube", ".docker", ".oci", ".vault-token", ".terraform.d", ".pgpass", ".my.cnf",
    ".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml",
    ".gradle/gradle.properties", ".cache/huggingface/token", ".local/share/keyrings",
    ".config", ".bash_history", ".zsh_history", ".python_history",
    ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile",  # where keys are exported
)  # fmt: skip
_NAME_PRIVATE_PLACES = (
    "CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "GNUPGHOME", "NETRC", "KUBECONFIG",
    "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS",
    "CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR", "DOCKER_CONFIG",
)  # fmt: skip


def why_no_agent_sandbox(root: Path) -> str | None:
    return why_no_copies(root) or sandbox_mistake(root)


class View:
    """Mounts for bubblewrap. They are made from the outside in, so the one nearest to a path decides what is there."""

    def __init__(self, empty_file: Path) -> None:
        self._empty_file = empty_file
        self._mounts: dict[Path, list[str]] = {}
        self._emptied = {Path("/run"), Path("/dev")}

    def command(self, root: Path, *, network: bool) -> list[str]:
        argv = read_only_machine()
        if network:
            argv.append("--share-net")
        for place in sorted(self._mounts):
            argv += self._mounts[place]
        return [*argv, "--chdir", str(root)]

    def mount(self, place: Path, arguments: Sequence[str]) -> None:
        self._mounts[place] = list(arguments)
        self._emptied.discard(place)

    def empty_temporary_folders(self, own: Path) -> None:
        """They hold other agents' copies, and sockets."""
        for folder in ("/var/tmp", tempfile.gettempdir()):
            self.hide([Path(folder)])
        self._mounts[Path("/tmp").resolve()] = ["--bind", str(own), str(Path("/tmp").resolve())]
        self._emptied.add(Path("/tmp").resolve())

    def show(self, places: Iterable[Path]) -> None:
        """Bring back, read-only, those that lie in an emptied folder. Such a folder itself stays empty."""
        both_names = {Path(name(place)) for place in places for name in (os.path.normpath, os.path.realpath)}
        for place in sorted(both_names):
            if place.is_absolute() and place not in self._emptied and self._is_hidden(place) and _kind(place):
                self.mount(place, ["--ro-bind", str(place), str(place)])

    def hide(self, places: Iterable[Path]) -> None:
        for place in sorted({Path(os.path.realpath(place)) for place in places}):
            kind = _kind(place)
            if kind is None or place in self._mounts or self._is_hidden(place):
                continue
            if kind == stat.S_IFDIR:
                self._mounts[place] = ["--tmpfs", str(place)]
            else:
                self._mounts[place] = ["--ro-bind", str(self._empty_file), str(place)]
            self._emptied.add(place)

    def _is_hidden(self, place: Path) -> bool:
        for above in (place, *place.parents):
            if above in self._emptied:
                return True
            if above in self._mounts:
                return False
        return False


def private_places(environ: Mapping[str, str]) -> Iterator[Path]:
    import pwd

    homes = {environ.get("HOME")}
    with suppress(KeyError):  # a container's user may have no entry
        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    for home in filter(None, homes):
        yield from (Path(home, name) for name in _PRIVATE_IN_HOME)
    yield from (Path(environ[name]) for name in _NAME_PRIVATE_PLACES if environ.get(name))


def sockets() -> Iterator[Path]:
    """Those that have a path. A read-only mount does not stop anyone from connecting to them."""
    with suppress(FileNotFoundError, PermissionError):
        for line in Path("/proc/net/unix").read_bytes().splitlines():
            place = Path(os.fsdecode(line.split(maxsplit=7)[-1]))
            if place.is_absolute() and _kind(place) == stat.S_IFSOCK:
                yield place


def toolchains(env: Mapping[str, str], command: Sequence[str]) -> Iterator[Path]:
    """This Python, what the agent's command names, and the folders in which it will look for programs."""
    yield from map(Path, (sys.prefix, sys.base_prefix, os.path.realpath(sys.executable)))
    named = [*sys.path, *command]
    for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        named += env.get(name, "").split(os.pathsep)
    for place in map(Path, named):
        if place.is_absolute() and _kind(place):
            yield place
            yield from (above for above in place.parents[:2] if _kind(above / "pyvenv.cfg"))


def repository_of(root: Path) -> Path | None:
    return next(filter(is_repository, (root, *root.parents)), None)


def outer_git_folder(root: Path, env: Mapping[str, str]) -> Path | None:
    """Where git keeps its data, if a copy does not hold it: for a linked work tree, or a repository's subfolder."""
    if repository_of(root) is None or ((root / ".git").is_dir() and not (root / ".git").is_symlink()):
        return None
    try:
        git = subprocess.run(
            ["git", "rev-parse", "--git-common-dir"], cwd=root, env=env, capture_output=True, check=True
        )
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    folder = (root / os.fsdecode(git.stdout.removesuffix(b"\n"))).resolve()
    return None if folder.is_relative_to(root) or root.is_relative_to(folder) else folder


def _kind(place: Path) -> int | None:
    try:
        return stat.S_IFMT(place.stat().st_mode)
    except (OSError, ValueError):
        return None
