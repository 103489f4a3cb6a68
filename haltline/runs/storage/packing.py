"""A text is deflated against another that is much like it, so that only what differs takes room."""

import zlib

# Setting up zlib's tables is most of the work for a text this short, so they are kept small.
_LEVEL, _MEMORY = 3, 3
_LOOKAHEAD = 262  # the part of its window that zlib cannot refer back to


class Packer:
    def __init__(self, base: bytes) -> None:
        self._primed = _compressor(base)

    def pack(self, data: bytes) -> bytes:
        compressor = self._primed.copy()
        return compressor.compress(data) + compressor.flush()


def pack(data: bytes, base: bytes) -> bytes:
    compressor = _compressor(base)
    return compressor.compress(data) + compressor.flush()


def unpack(packed: bytes, base: bytes) -> bytes:
    return zlib.decompressobj(-zlib.MAX_WBITS, base).decompress(packed)


def _compressor(base: bytes) -> "zlib._Compress":
    window_bits = min((2 * len(base) + _LOOKAHEAD).bit_length(), zlib.MAX_WBITS)
    return zlib.compressobj(_LEVEL, zlib.DEFLATED, -window_bits, _MEMORY, zlib.Z_DEFAULT_STRATEGY, base)
