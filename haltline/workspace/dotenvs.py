"""A `.env` file that git does not track is private, and the secrets in it are masked."""

import io
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from haltline.protocol.errors import raise_if_machine_trouble
from haltline.protocol.limits import MB
from haltline.protocol.secrets import is_secret, suggests_a_secret
from haltline.system import git
from haltline.system.stamps import Stamp
from haltline.workspace import leftovers

_PASSED_OVER = {".git", ".haltline", *leftovers.INSTALLED, *leftovers.CACHES}
_LOGIN_FOR_GIT = re.compile(r"https?://(?:[^\s/:@]*:)?([^\s/@]{16,})@|(?i:extraheader) *=.* (\S{16,})")
_PLAIN = re.compile(r"[A-Za-z_ ]+|[\d.:]+|[.~]?/[a-z_./-]*")  # a word, a number, an address or a path


class _Folder(NamedTuple):
    stamp: Stamp | None  # None if it had not settled
    folders: list[str]
    env_files: list[str]


def has_env_name(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name == ".env" or name.startswith(".env.")


class DotEnvs:
    """Several threads may share one of these."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._is_tracked: dict[str, bool] = {}
        self._folders: dict[str, _Folder] = {}
        self._secrets: dict[bytes, dict[str, str]] = {}  # by a file's content
        self._lock = threading.Lock()

    def is_private(self, path: str) -> bool:
        if not (has_env_name(path) and os.path.isfile(self._root / path)):  # noqa: PTH113 (it never raises)
            return False
        if path not in self._is_tracked:
            place = self._root / path
            try:
                self._is_tracked[path] = bool(git.ask(place.parent, "ls-files", "--", place.name))
            except git.GitError:
                self._is_tracked[path] = False
        return not self._is_tracked[path]

    def find(self) -> list[str]:
        """Ignored folders are searched too. A folder is read again only if it has changed."""
        found, to_visit = [], [""]
        with self._lock:
            while to_visit:
                folder = self._folder(to_visit.pop())
                to_visit += folder.folders
                found += folder.env_files
        return sorted(filter(self.is_private, found))

    def secrets_in(self, files: Iterable[str]) -> Iterator[tuple[str, str]]:
        for path in files:
            data = self._content(path)
            if data not in self._secrets:
                self._secrets[data] = self._secrets_among(_variables(data))
            yield from self._secrets[data].items()
        # A clone's address may hold a token, and a CI job's checkout leaves one in a header.
        for found in _LOGIN_FOR_GIT.finditer(self._content(".git/config").decode(errors="replace")):
            yield "GIT_LOGIN", found[1] or found[2]

    def variables_in(self, path: str) -> set[str]:
        return set(_variables(self._content(path)))

    def _content(self, path: str) -> bytes:
        try:
            with (self._root / path).open("rb") as stream:
                return stream.read(MB)
        except OSError as error:
            raise_if_machine_trouble(error)
            return b""

    def _folder(self, path: str) -> _Folder:
        place, known = f"{self._root}/{path}", self._folders.get(path)
        try:
            now, stamp = time.time_ns(), Stamp.of(os.lstat(place))
            if known and known.stamp == stamp:
                return known
            folder = _Folder(stamp if stamp.had_settled(now) else None, [], [])
            with os.scandir(place) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        if entry.name not in _PASSED_OVER:
                            folder.folders.append(f"{path}{entry.name}/")
                    elif entry.name[0] == "." and has_env_name(entry.name):
                        folder.env_files.append(path + entry.name)
        except OSError as error:
            raise_if_machine_trouble(error)
            return _Folder(None, [], [])
        self._folders[path] = folder
        return folder

    def _secrets_among(self, variables: dict[str, str]) -> dict[str, str]:
        """To mask a setting such as `development` or a model's name would garble every output that speaks of it."""
        sure, doubtful = {}, {}
        for name, value in variables.items():
            if not is_secret(value):
                continue
            if suggests_a_secret(name) and not _PLAIN.fullmatch(value):
                sure[name] = value
            elif suggests_a_secret(name) or not _PLAIN.fullmatch(value):
                doubtful[name] = value
        public = self._in_tracked_files(list(doubtful.values()))
        return sure | {name: value for name, value in doubtful.items() if value not in public}

    def _in_tracked_files(self, values: list[str]) -> list[str]:
        lines = "".join(f"{value}\n" for value in values if value.isprintable())
        with suppress(git.GitError):  # it also fails if it finds nothing
            if lines:
                found = git.ask(self._root, "grep", "-IFoh", "--no-color", "-f", "-", given=lines.encode())
                return [value for value in values if value.encode() in found]
        return []


def _variables(data: bytes) -> dict[str, str]:
    from dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO(data.decode("utf-8-sig", "replace"), newline=None))
    return {line.key: line.value.strip() for line in lines if line.key and line.value}
