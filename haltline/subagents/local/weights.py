"""A model's name leads to a GGUF file on this computer, which is downloaded if need be."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, hf_hub_download
from huggingface_hub.utils.tqdm import tqdm

from haltline.subagents.local.convert import convert

ALIASES = {
    "smollm2": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
Progress = Callable[[str, int], None]


def obtain(name: str, progress: Progress) -> Path:
    """`name` is a GGUF file, an alias, `owner/repository` or `owner/repository/file.gguf`."""
    if (file := Path(name).expanduser()).is_file():
        return file
    owner, _, rest = ALIASES.get(name, name).partition("/")
    repository, _, wanted = rest.partition("/")
    if not owner or not repository or repository.endswith(".gguf") or owner in (".", "..", "~"):
        raise ValueError(f"it is not a file, a hub repository (owner/name), or one of: {', '.join(ALIASES)}")
    repository = f"{owner}/{repository}"
    if wanted:
        return _download(repository, wanted, progress)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "haltline")
    converted = cache / f"{repository.replace('/', '--')}.q8_0.gguf"
    if converted.exists():
        return converted
    if repository not in ALIASES.values():
        ready = sorted(file for file in HfApi().list_repo_files(repository) if file.endswith(".gguf"))
        if ready:
            usual = [file for kind in ("q4_k_m", "q8_0") for file in ready if kind in file.lower()]
            return _download(repository, (usual or ready)[0], progress)
    cache.mkdir(parents=True, exist_ok=True)
    convert(lambda file: _download(repository, file, progress), converted, progress)
    return converted


def _download(repository: str, file: str, progress: Progress) -> Path:
    class Reporting(tqdm):
        """The hub's progress bar is turned into reports."""

        def __init__(self, *args: Any, **keys: Any) -> None:
            super().__init__(*args, **{**keys, "disable": True})  # type: ignore[no-untyped-call,unused-ignore]
            self.size = keys.get("total") or 0
            self.received = keys.get("initial") or 0
            self.percent = -1

        def update(self, n: float | None = 1) -> None:
            self.received += n or 0
            if self.size <= 10**7:
                return
            percent = int(100 * self.received / self.size)
            if percent != self.percent:
                self.percent = percent
                progress(f"downloading {repository} ({self.size / 10**6:,.0f} MB, once)", percent)

    return Path(hf_hub_download(repository, file, tqdm_class=Reporting))
