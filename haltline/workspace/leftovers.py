"""Tools leave things in a project by themselves: caches, installed packages and build products."""

import os
import re

INSTALLED = {"node_modules", ".venv", "venv", ".pnpm-store", "bower_components", "__pypackages__", ".pixi", ".eggs"}
CACHES = {
    "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".coverage", ".pytype",
    ".pyre", ".import_linter_cache", ".ipynb_checkpoints", ".eslintcache", ".parcel-cache", ".DS_Store",
}  # fmt: skip
# These are taken for leftovers only where git ignores them, since a project may mean something else by the name.
_GENERATED = {
    ".cache", ".next", ".nuxt", ".svelte-kit", ".turbo", ".vite", ".gradle", ".terraform", ".dart_tool", ".nyc_output",
    ".yarn", "htmlcov", "CMakeFiles",
}  # fmt: skip
_GENERATED_ENDINGS = (".egg-info", ".pyc", ".tsbuildinfo")
_BESIDE_A_MANIFEST = {"target", "build", "_build", "dist", "out", "coverage", "vendor", "deps"}
_MANIFESTS = {
    "package.json", "pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile", "Cargo.toml", "go.mod",
    "pom.xml", "build.gradle", "build.gradle.kts", "Gemfile", "composer.json", "mix.exs", "CMakeLists.txt",
}  # fmt: skip
# Finder, Explorer, Office and editors leave these beside a person's files.
_LITTER = re.compile(
    r"""(?: ^ | / ) (?:
        (?: __MACOSX | \.Spotlight-V100 | \.Trashes | \.fseventsd | \.TemporaryItems | \$RECYCLE\.BIN ) / .*
      | \.DS_Store | \.localized | \._[^/]+ | Icon\r
      | Thumbs\.db | ehthumbs\.db | desktop\.ini | \.directory | [^/]+:Zone\.Identifier
      | ~\$[^/]+ | ~[^/]+\.tmp | \.~lock\.[^/]+\#
      | [^/]+~ | \.[^/]+\.sw[a-p] | \#[^/]+\# | \.\#[^/]+
    ) \Z""",
    re.VERBOSE | re.IGNORECASE,
)


def is_litter(path: str) -> bool:
    return _LITTER.search(path) is not None


def lists_packages(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name in _MANIFESTS or (name.startswith("requirements") and name.endswith((".txt", ".in")))


def is_generated(name: str, *folders: os.PathLike[str]) -> bool:
    """An ignored name counts if it is well known as a tool's. `folders` are the versions of its folder."""
    if name in INSTALLED or name in _GENERATED or name.endswith(_GENERATED_ENDINGS):
        return True
    signs = [f"{name}/CACHEDIR.TAG", f"{name}/pyvenv.cfg", *(_MANIFESTS if name in _BESIDE_A_MANIFEST else ())]
    return any(os.path.isfile(f"{os.fspath(folder)}/{sign}") for folder in folders for sign in signs)  # noqa: PTH113
