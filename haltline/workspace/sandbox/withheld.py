"""A failed command's output may mention what its sandbox kept from it. The user is told which key would give it."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from haltline.protocol.config import Destination, Sandbox
from haltline.workspace.sandbox.view import View

_MOST = 3  # of each kind
_OF_ANY_SHELL = {"OLDPWD", "SHLVL", "HOSTNAME"}
_PATH = re.compile(r"""(?<![\w.:/-])(?:~|\.\.)?/[^\s'"`:,;()<>\[\]]+""")
_IS_MISSING = re.compile(
    r"(?i)no such file|not found|not exist|cannot (?:find|open)|can't open|ENOENT|EACCES"
    r"|denied|not permitted|failed to (?:read|open|load)"
)
_NO_CONNECTION = re.compile(
    r"(?i)connection refused|ECONNREFUSED|network is unreachable|ENETUNREACH"
    r"|name resolution|(?:service|servname).*not known"
    r"|EAI_AGAIN|\bENOTFOUND|resolve host|(?:could not|couldn't|failed to|cannot) connect|dns error"
)
_REFUSED_BY_LANDLOCK = re.compile(
    r"(?is)(?:socket|connect|listen|bind|urlopen).{0,300}(?:not permitted|denied|EPERM|EACCES)"
    r"|(?:EPERM|EACCES).{0,60}(?:connect|listen)"
)
_IS_OFFLINE = re.compile(
    r"(?i)network (?:was|is) disabled|connectivity is disabled|ENOTCACHED|only-if-cached|--offline|offline mode"
)
_ADDRESS = re.compile(
    r"""(?:[a-z]://(?:[^\s/@]*@)?|host=['"]|server at ['"]|EAI_AGAIN |ENOTFOUND |resolve host: """
    r"""|(?=localhost:|127\.0\.0\.1:))"""
    r"""(?P<host>[A-Za-z0-9][\w.-]*\w)(?:(?::|['"][^\n]{0,30}port[ =])(?P<port>\d{2,5}))?"""
)


class KeptBack(NamedTuple):
    sandbox: Sandbox
    view: View
    variables: Collection[str]
    dotenvs: Mapping[str, Collection[str]]  # each with the variables that it sets
    refused: Sequence[Destination]  # by the forwarder

    def mentioned_in(self, output: str, *, has_own_loopback: bool) -> list[str]:
        words = set(re.findall(r"\b[A-Z][A-Z\d_]{2,}\b|\b\w+_\w+", output)) - _OF_ANY_SHELL
        found = [
            _advice(f"the variable {name}", "env", name) for name in sorted(words.intersection(self.variables))[:_MOST]
        ]
        for path, names in self.dotenvs.items():
            if wanted := sorted(words.intersection(names)):
                found.append(_advice(f"{path}, which sets {wanted[0]}", "read", path))
            elif re.search(rf"(?<![\w.]){re.escape(Path(path).name)}(?!\.?\w)", output):
                found.append(_advice(path, "read", path))
        found += [_advice(path, "read", path) for path in islice(dict.fromkeys(_files(output, self.view)), _MOST)]
        if "docker.sock" in output or "Docker daemon" in output:
            found.append("The sandbox withheld Docker. To run verify without one, write sandbox: false under verify.")
        elif not self.sandbox.has_whole_network:
            found += _network(output, self.sandbox, self.refused, has_own_loopback)
        return found


def _files(output: str, view: View) -> Iterator[str]:
    for line in filter(_IS_MISSING.search, output.splitlines()):
        for text in _PATH.findall(line[:2000]):
            place = Path(os.path.realpath(view.named(text.rstrip(".").replace("\0", ""))))
            is_made_anew = place.parts[1:2] in (("dev",), ("proc",), ()) or view.root.is_relative_to(place)
            if os.path.exists(place) and not is_made_anew and place != view.home and not view.shows(place):  # noqa: PTH110
                yield f"~/{place.relative_to(view.home)}" if view.home in place.parents else str(place)


def _network(output: str, sandbox: Sandbox, refused: Sequence[Destination], has_own_loopback: bool) -> list[str]:
    places = list(refused)
    has_failed = _NO_CONNECTION.search(output) or (not has_own_loopback and _REFUSED_BY_LANDLOCK.search(output))
    if has_failed and not places:
        for found in _ADDRESS.finditer(output):
            host, port = found["host"].lower(), int(found["port"] or 443)
            place = Destination("localhost" if host == "127.0.0.1" else host, None if port in (80, 443) else port)
            is_named = any(
                each.covers(host, port) or (each.is_local and each.port == port) for each in sandbox.destinations
            )
            is_a_manual = host.startswith("docs.") or (place.is_local and not place.port)  # tools link to theirs
            if not (is_named or is_a_manual):
                places.append(place)
    if places:
        names = [f"{each.host}:{each.port}" if each.port else each.host for each in dict.fromkeys(places)]
        return [_advice(f"the way to {name}", "network", name) for name in names[:_MOST]]
    if _IS_OFFLINE.search(output):
        return [
            "The sandbox withheld downloads. To allow them, name the registry's hosts in sandbox: {network: [...]}."
        ]
    if has_failed and not sandbox.destinations:
        own_server = "" if has_own_loopback else " Here, a test's own server needs that too."
        return [f"The sandbox withheld the network. To give it, write sandbox: {{network: true}}.{own_server}"]
    return []


def _advice(what: str, key: str, entry: str) -> str:
    written = entry if re.fullmatch(r"[\w.~/-][\w.~/:-]*", entry) else json.dumps(entry, ensure_ascii=False)
    return f"The sandbox withheld {what}. To give it, write sandbox: {{{key}: [{written}]}}."
