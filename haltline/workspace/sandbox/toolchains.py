"""A command's PATH and its own words lead to the programs and libraries that it is shown.

Some of the leads start in the workspace, where a model may have written them. So what they name is shown only if it
looks like a program or a library.
"""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from haltline.workspace.sandbox.view import View

# Each place is a variable that can move it, where it is in the home folder otherwise, and what is wanted inside it.
_Place = tuple[str, str, str]
_INSTALLATIONS: list[_Place] = [
    ("RUSTUP_HOME", ".rustup", ""),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ""),
    ("PYTHONUSERBASE", ".local", "lib"),
    ("POETRY_VIRTUALENVS_PATH", ".cache/pypoetry/virtualenvs", ""),
    ("WORKON_HOME", ".local/share/virtualenvs", ""),
    ("VOLTA_HOME", ".volta", "tools"),
    ("COREPACK_HOME", ".cache/node/corepack", ""),
    ("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright", ""),
]
_SETTINGS: list[_Place] = [
    ("CARGO_HOME", ".cargo", "config.toml"),
    ("XDG_CONFIG_HOME", ".config", "uv/uv.toml"),
    ("XDG_CONFIG_HOME", ".config", "pip/pip.conf"),
    ("XDG_CONFIG_HOME", ".config", "mise/config.toml"),
    ("HOME", "", ".npmrc"),
    ("HOME", "", ".tool-versions"),
]
_UV_CACHE: _Place = ("UV_CACHE_DIR", ".cache/uv", "")
_CACHES: list[_Place] = [
    ("CARGO_HOME", ".cargo", "registry"),
    ("CARGO_HOME", ".cargo", "git"),
    ("npm_config_cache", ".npm", "_cacache"),
    ("PNPM_HOME", ".local/share/pnpm", "store"),
    ("GOMODCACHE", "go/pkg/mod", ""),
    ("HOME", "", ".m2/repository"),
]
LOCATIONS = {variable for variable, _, _ in (*_INSTALLATIONS, *_SETTINGS, _UV_CACHE, *_CACHES)} - {"HOME"}
LOCATIONS |= {
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "NVM_DIR",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
}
# What these variables name is shown.
NAME_FILES = {"PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "JAVA_HOME", "GOROOT", "DOTNET_ROOT"}
NAME_FILES |= {
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
}

_XDG = {".cache/": "XDG_CACHE_HOME", ".local/share/": "XDG_DATA_HOME"}
_SIGNS_OF_AN_INSTALLATION = ("lib", "libexec", "pyvenv.cfg", "installs")
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jar")
_WORD = re.compile(r"""[^\s'"`;|&()<>=]+""")
_QUOTED_PATH = re.compile(r"""['"](/[^'"]+)['"]""")


def lead_to(view: "View", command: Sequence[str]) -> None:
    finder, environ = _Finder(view), view.environ
    for folder in filter(os.path.isabs, environ.get("PATH", os.defpath).split(os.pathsep)):
        finder.programs_in(Path(folder))
    for prefix in (".venv", "venv", environ.get("VIRTUAL_ENV"), environ.get("CONDA_PREFIX")):
        if prefix and any(os.path.exists(view.root / prefix / sign) for sign in ("pyvenv.cfg", "conda-meta")):  # noqa: PTH110
            finder.installation(view.root / prefix)
    for word in {*command, *(word for text in command for word in _WORD.findall(text))}:
        finder.word(word)
    finder.editable_projects(_where(view, ("PYTHONUSERBASE", ".local", "")))
    finder.linked_packages()
    for variable in NAME_FILES & environ.keys():
        for path in filter(None, environ[variable].split(os.pathsep)):
            view.show(Path(path))
    for place in _INSTALLATIONS:
        view.show(_where(view, place))
    for place in _SETTINGS:
        view.show_settings(_where(view, place))
    for place in _CACHES:
        view.add_cache(_where(view, place), "packages")
    view.add_cache(_where(view, _UV_CACHE), "uv")


def _where(view: "View", place: _Place) -> Path:
    variable, usual, inside = place
    if view.environ.get(variable):
        return Path(view.environ[variable], inside)
    for start, base in _XDG.items():
        if usual.startswith(start) and view.environ.get(base):
            return Path(view.environ[base], usual.removeprefix(start), inside)
    return view.home / usual / inside


def _is_a_program(file: Path) -> bool:
    return os.path.isfile(file) and (os.access(file, os.X_OK) or file.name.endswith(_SCRIPTS))  # noqa: PTH113


class _Finder:
    def __init__(self, view: "View") -> None:
        self._view = view
        self._seen: set[tuple[str, Path]] = set()

    def programs_in(self, folder: Path) -> None:
        real = self._view.follow(folder)
        if not self._is_new("programs", real) or real.as_posix() in ("/usr/bin", "/usr/sbin", "/bin", "/sbin"):
            return
        self._folder_of_programs(real)
        if self._view.show(real):
            with suppress(OSError), os.scandir(real) as entries:
                # A link to a name beside it leads nowhere new, and some folders have hundreds.
                for link in [each.path for each in entries if each.is_symlink() and "/" in os.readlink(each)]:  # noqa: PTH115
                    self._program(Path(link))

    def word(self, word: str) -> None:
        """A word of the command may name a program or a script. Data that it names stays hidden."""
        if "\0" in word or len(word) > 1000:
            return
        if "/" not in word:
            word = shutil.which(word, path=self._view.environ.get("PATH")) or word
        place = self._view.named(re.sub(r"^\$(HOME|\{HOME\})/", "~/", word))
        if _is_a_program(place):
            self._folder_of_programs(self._view.follow(place.parent))
            self._program(place)
            with suppress(OSError), place.open("rb") as stream:
                if interpreter := re.match(rb"#! ?(/\S+)", stream.read(500)):
                    self._folder_of_programs(self._view.follow(Path(os.fsdecode(interpreter[1])).parent))
                    self._program(Path(os.fsdecode(interpreter[1])))

    def installation(self, prefix: Path) -> None:
        """A virtual environment leads to its Python, and any Python to the projects that it has as editable."""
        real = self._view.show(prefix)
        if real is None or not self._is_new("installation", real):
            return
        with suppress(OSError):
            if home := re.search(r"(?m)^home *= *(.+)", (real / "pyvenv.cfg").read_text("utf-8", "replace")):
                self._folder_of_programs(self._view.follow(Path(home[1].strip())))
                self._program(real / "bin/python")
        self.editable_projects(real)

    def editable_projects(self, prefix: Path) -> None:
        for pattern in ("lib/python3*/site-packages", "versions/*/lib/python3*/site-packages"):
            for packages in prefix.glob(pattern):
                with suppress(OSError):
                    self._named_in(packages)

    def linked_packages(self) -> None:
        """npm installs a package from a folder beside the project as a link."""
        modules = self._view.follow(Path("node_modules"))
        if modules.name != "node_modules" or not self._view.show(modules):
            return
        for link in (*modules.glob("*"), *modules.glob("@*/*")):
            if link.is_symlink() and ".pnpm/" not in os.readlink(link) and (link / "package.json").is_file():  # noqa: PTH115
                self._view.show(link)

    def _named_in(self, packages: Path) -> None:
        for name in os.listdir(packages):  # noqa: PTH208 (a Path for each name is slow)
            if name.endswith(".pth"):
                lines = (packages / name).read_text("utf-8", "replace").splitlines()
                found = [line.strip() for line in lines if line.startswith("/")]
            elif name.startswith("__editable__") and name.endswith(".py"):
                found = _QUOTED_PATH.findall((packages / name).read_text("utf-8", "replace"))
            else:
                continue
            for place in map(Path, found):
                if any(next(place.glob(pattern), None) for pattern in ("*.py", "*/*.py", "*/*/*.py", "*.so")):
                    self._view.show(place)
                else:  # a project that is one module
                    self._program(place.parent / f"{place.name}.py")

    def _program(self, file: Path) -> None:
        real = self._view.follow(file)
        if "node_modules" in real.parts:  # its own dependencies lie beside it
            self._view.show(Path(*real.parts[: real.parts.index("node_modules") + 1]))
        self._folder_of_programs(real.parent)
        if _is_a_program(real):
            self._view.show(real)

    def _folder_of_programs(self, folder: Path) -> None:
        """The folder above is shown only if it is an installation, since many a tool keeps its login beside its bin."""
        if not self._is_new("folder", folder):
            return
        has_signs = any(os.path.exists(folder.parent / sign) for sign in _SIGNS_OF_AN_INSTALLATION)  # noqa: PTH110
        if folder.name in ("shims", ".bin") or (folder.name in ("bin", "sbin", "condabin") and has_signs):
            self.installation(folder.parent)

    def _is_new(self, kind: str, place: Path) -> bool:
        is_new = (kind, place) not in self._seen
        self._seen.add((kind, place))
        return is_new
