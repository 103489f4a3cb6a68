"""The variables that an agent starts with. They are chosen by name, since any other might hold a credential."""

import os
from collections.abc import Mapping
from pathlib import Path

from haltline.planner.workspace.verify import GIT_IN_A_COPY

_KEPT = {
    "PATH",
    "LANG",
    "LANGUAGE",
    "TZ",
    "USER",
    "LOGNAME",
    "SHELL",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "CC",
    "CXX",
}
_KEPT |= {"VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "JAVA_HOME", "GOROOT", "GOPATH", "NODE_PATH", "DOTNET_ROOT"}
_KEPT |= {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}

# Toolchains that would look for themselves in the scratch home, and where they are in the user's.
_TOOLCHAINS = {
    "ASDF_DATA_DIR": ".asdf",
    "CARGO_HOME": ".cargo",
    "GOMODCACHE": "go/pkg/mod",
    "MISE_DATA_DIR": ".local/share/mise",
    "NVM_DIR": ".nvm",
    "PYENV_ROOT": ".pyenv",
    "PYTHONUSERBASE": ".local",
    "RBENV_ROOT": ".rbenv",
    "RUSTUP_HOME": ".rustup",
    "VOLTA_HOME": ".volta",
}


def agent_environment(environ: Mapping[str, str], home: Path, temporary: Path) -> dict[str, str]:
    env = {name: value for name, value in environ.items() if name in _KEPT or name.startswith("LC_")}
    for name, usual in _TOOLCHAINS.items():
        if name in environ:
            env[name] = environ[name]
        elif "HOME" in environ and os.path.isdir(place := Path(environ["HOME"], usual)):  # noqa: PTH112 (never raises)
            env[name] = str(place)
    return env | GIT_IN_A_COPY | {"HOME": str(home), "TMPDIR": str(temporary), "TERM": "dumb"}
