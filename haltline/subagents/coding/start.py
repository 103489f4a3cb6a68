"""Every adapter starts its agent from the same facts."""

from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from haltline.protocol.messages import Request

# The relay holds each request to the brief's timeout, and a request may wait long for its turn. So an agent's own
# client must never be the one that gives up. This is near the most that a JavaScript timer can hold.
PATIENCE_MS = 2_000_000_000


class Start(Struct, frozen=True):
    request: Request
    base_url: str  # the relay's
    token: str
    home: Path  # the scratch home
    prompt: Path  # a file in it


def package_folder(name: str) -> Path | None:
    """The package is found without being imported."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).resolve().parent
