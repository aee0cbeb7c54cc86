"""The content of a checkpoint file: a checksum, the run's elapsed seconds, and its state."""

import struct
import zlib
from typing import NamedTuple, Self

_FORMAT_VERSION = 2
"""The checksum's initial value, which tells the formats apart."""
_CHECKSUM = struct.Struct(">I")
_ELAPSED = struct.Struct(">d")


class CorruptCheckpointError(Exception):
    """The file is not what `Checkpoint.encode` wrote."""


class Checkpoint(NamedTuple):
    state: bytes
    """In safetensors format."""
    elapsed: float
    """The seconds that count toward `time_limit`."""

    def encode(self) -> bytes:
        payload = _ELAPSED.pack(self.elapsed) + self.state
        return _compute_checksum(payload) + payload

    @classmethod
    def decode(cls, content: bytes) -> Self:
        checksum, payload = content[: _CHECKSUM.size], content[_CHECKSUM.size :]
        if checksum == _CHECKSUM.pack(zlib.crc32(payload)):  # format 1, which has no elapsed seconds
            return cls(payload, 0.0)
        if len(payload) < _ELAPSED.size or checksum != _compute_checksum(payload):
            raise CorruptCheckpointError("checksum mismatch")
        return cls(payload[_ELAPSED.size :], *_ELAPSED.unpack_from(payload))


def _compute_checksum(payload: bytes) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(payload, _FORMAT_VERSION))
