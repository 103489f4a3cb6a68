"""A confined command's variables are chosen by name, since any other might hold a secret."""

import re
from collections.abc import Mapping

from haltline.protocol.config import Sandbox
from haltline.workspace.sandbox import toolchains

_KEPT = {"PATH", "LANG", "LANGUAGE", "TZ", "USER", "LOGNAME", "SHELL", "CI", "CC", "CXX", "VIRTUAL_ENV", "CONDA_PREFIX"}
_KEPT |= {"PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "GOPATH", "DEVELOPER_DIR", "SDKROOT", "UV_PYTHON"}
_KEPT |= {"UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "PIP_INDEX_URL", "npm_config_registry", "NPM_CONFIG_REGISTRY"}
_KEPT |= toolchains.LOCATIONS | toolchains.NAME_FILES
_PROXIES = {
    spelling for name in ("http", "https", "all", "no") for spelling in (f"{name}_proxy", f"{name}_proxy".upper())
}
_THIS_COMPUTER = "localhost,127.0.0.1,::1"
_HAS_A_LOGIN = re.compile(r"://[^/\s]*@")

_OFFLINE = {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "npm_config_offline": "true"}
_PORTS_OF_DATABASES = {1433, 1521, 3306, 5432, 5672, 6379, 9042, 9092, 9200, 11211, 27017}

# A copy is a file system of its own, and git must still find a repository above it, without rewriting its index.
GIT_IN_A_COPY = {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0"}
# The user's own settings are out of reach, and git commits nothing without a name.
GIT_SETTINGS = "[user]\nname = sandbox\nemail = sandbox@haltline.invalid\n[safe]\ndirectory = *\n[gc]\nauto = 0\n"


def variables(sandbox: Sandbox | None, environ: Mapping[str, str], *, has_overlays: bool) -> dict[str, str]:
    """An agent gets this short list even when nothing confines it."""
    kept = _KEPT | _PROXIES if sandbox and sandbox.has_whole_network else _KEPT
    env = {name: value for name, value in environ.items() if name in kept or name.startswith("LC_")}
    env = {name: value for name, value in env.items() if not _HAS_A_LOGIN.search(value)}
    if not _PROXIES.isdisjoint(env):  # an agent must still find the relay
        others = env.get("no_proxy") or env.get("NO_PROXY")
        env["no_proxy"] = env["NO_PROXY"] = f"{others},{_THIS_COMPUTER}" if others else _THIS_COMPUTER
    # uv would warn, on every install, that it cannot link from its cache into a copy.
    env |= GIT_IN_A_COPY | {"TERM": "dumb", "UV_LINK_MODE": "copy"}
    if sandbox is None:
        return env
    if not may_download(sandbox):
        env |= _OFFLINE  # or else they would ask their registries even for what they have
        if not has_overlays:
            env["UV_NO_SYNC"] = "1"  # its cache starts empty, so it has nothing to install from
    return env | {name: environ[name] for name in sandbox.env if name in environ}


def may_download(sandbox: Sandbox) -> bool:
    return sandbox.has_whole_network or any(each.port not in _PORTS_OF_DATABASES for each in sandbox.destinations)


def through_proxy(port: int) -> dict[str, str]:
    address = f"http://127.0.0.1:{port}"
    env = {"http_proxy": address, "https_proxy": address, "no_proxy": _THIS_COMPUTER}
    return env | {name.upper(): value for name, value in env.items()} | {"NODE_USE_ENV_PROXY": "1"}
