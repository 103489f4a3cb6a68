"""Digests name stored contents and fingerprint requests. They are part of the ledger's format."""

from hashlib import sha256

import msgspec

_canonical = msgspec.json.Encoder(order="sorted").encode


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def digest_of(*values: object) -> str:
    """The order of the keys in these JSON values does not matter."""
    return digest(_canonical(values))
