"""State is stored in named sections, each under a key of its own and with its version."""

from collections.abc import MutableMapping
from functools import cache
from typing import Any

import msgspec
import numpy as np

from stream.errors import SurpriseError

# Every episode reads and writes these two. Any other but the memory belongs to the signal of that name.
WINDOW_SECTION, TRAITS_SECTION = "window", "traits"
# A person's statements. These sections never expire.
MEMORY_SECTION = "memory"


class StateKey(msgspec.Struct, frozen=True, order=True, cache_hash=True, gc=False):
    """A key names one stored section. A section that holds a person's words must name that person."""

    tenant: str
    agent_id: str
    section: str
    user_id: str | None = None
    scope: str = ""  # It tells apart several sections of one signal, agent and person.


# A section that is absent or None starts empty. Setting one to None deletes it.
States = MutableMapping[StateKey, bytes | None]


_VERSION_BYTES = 2


def encode_section(version: int, section: Any) -> bytes:
    return version.to_bytes(_VERSION_BYTES, "little") + pack(section)


def decode_section(name: str, version: int, kind: Any, stored: bytes) -> Any:
    """Read a section of this version or an earlier one. A field that it lacks gets its default."""
    if (found := int.from_bytes(stored[:_VERSION_BYTES], "little")) > version:
        raise SurpriseError(f"The stored section {name!r} is in format {found}. Upgrade surprise-stream.")
    return unpack(memoryview(stored)[_VERSION_BYTES:], kind)


def pack(value: Any) -> bytes:
    """Write structs and numpy arrays as MessagePack."""
    return msgspec.msgpack.encode(value, enc_hook=_from_array)


def unpack(raw: bytes | memoryview, kind: Any) -> Any:
    return _decoder(kind).decode(raw)


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_to_array)


def _from_array(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _to_array(_: type, stored: Any) -> Any:
    dtype, shape, raw = stored
    return np.frombuffer(raw, dtype).reshape(shape)
