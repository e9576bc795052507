"""The baselines that a process has loaded from Kafka, in memory and then on local disk."""

import mmap
import os
import random
import tempfile
import weakref
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy as np
import structlog
from msgspec.structs import force_setattr, replace

from stream.arrays import Ints
from stream.schema.internal import StoredBaseline
from stream.scoring.baseline import Baseline
from stream.scoring.reference import Exemplar

_ALIGNMENT = 64
# Python's objects take about this many times the bytes of their MessagePack.
_DECODED_FACTOR = 6
_FILE_BYTES = 128 * 1024 * 1024

logger = structlog.get_logger()

_decode_exemplar = msgspec.msgpack.Decoder(Exemplar).decode


class _Spilled(msgspec.Struct, array_like=True):
    baseline: Baseline  # The exemplars are left out.
    exemplars: Ints  # They are encoded one by one, and joined.
    edges: Ints  # Each exemplar lies between two of these offsets.


class _MappedExemplars(Sequence[Exemplar]):
    """Decodes exemplars on demand.

    Scoring reads one at most, and decoding them all would cost as much as the score.
    """

    def __init__(self, spilled: _Spilled) -> None:
        self._encoded, self._edges = spilled.exemplars, spilled.edges

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, row: Any) -> Any:
        return _decode_exemplar(self._encoded[self._edges[row] : self._edges[row + 1]].data)


class Place(NamedTuple):
    """A place locates a baseline in a spill file, and gives its size on disk and in memory."""

    fields: slice
    disk_bytes: int
    memory_bytes: int


# Arrays and exemplars are mapped and not copied, so the operating system decides which stay in memory,
# and reading a baseline back costs the same at any dimension.
class SpillFile:
    """A spill file is an unnamed temporary file, which is deleted once no baseline refers to it."""

    def __init__(self, size: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        self._mapped = mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        self._decoder = msgspec.msgpack.Decoder(
            _Spilled, dec_hook=lambda _, array: np.ndarray(array[0], array[1], mapped, array[2])
        )
        self.size, self.written = size, 0

    def write(self, baseline: Baseline) -> Place:
        """Append a baseline and return its place. Raise OSError if the disk is full."""
        start, reference = self.written, baseline.reference
        encoded = [msgspec.msgpack.encode(each) for each in reference.exemplars] if reference else []
        spilled = _Spilled(
            replace(baseline, reference=reference and replace(reference, exemplars=[])),
            np.frombuffer(b"".join(encoded), np.uint8),
            np.array([0, *accumulate(map(len, encoded))]),
        )
        fields = msgspec.msgpack.encode(
            spilled, enc_hook=lambda array: (array.shape, array.dtype.str, self._append(array.tobytes()))
        )
        offset = self._append(fields)
        # A section is held as bytes, and once more as the arrays that they decode to.
        sections = sum(map(len, baseline.sections.values()))
        memory_bytes = _DECODED_FACTOR * (len(fields) - sections) + 2 * sections
        return Place(slice(offset, offset + len(fields)), self.written - start, memory_bytes)

    def read(self, place: Place) -> Baseline:
        """Return a baseline for scoring. Pass it through `with_exemplars` to change or store it."""
        spilled = self._decoder.decode(self._mapped[place.fields])
        if spilled.baseline.reference:
            force_setattr(spilled.baseline.reference, "exemplars", _MappedExemplars(spilled))
        return spilled.baseline

    def _append(self, raw: bytes) -> int:
        # A full disk fails this write, where a write through the map would kill the process.
        offset = self.written
        if os.pwrite(self._file.fileno(), raw, offset) < len(raw):
            raise OSError("the disk is full")
        self.written += len(raw) + -len(raw) % _ALIGNMENT
        return offset


def with_exemplars(baseline: Baseline) -> Baseline:
    """Return the baseline with its exemplars as a plain list."""
    reference = baseline.reference
    if reference is None or type(reference.exemplars) is list:
        return baseline
    return replace(baseline, reference=replace(reference, exemplars=list(reference.exemplars)))


class _OnDisk(NamedTuple):
    stored: StoredBaseline
    file: SpillFile
    place: Place


class _InMemory(NamedTuple):
    stored: StoredBaseline
    baseline: Baseline
    size: int


class BaselineCache:
    """The cache holds one version for each tenant. It uses the disk only when memory is full."""

    def __init__(self, memory_bytes: int, disk_bytes: int) -> None:
        self._memory_left, self._disk_left = memory_bytes, disk_bytes
        self._in_memory: dict[str, _InMemory] = {}
        self._evictable: list[str] = []
        self._on_disk: dict[str, _OnDisk] = {}
        self._file: SpillFile | None = None
        self._bytes_in_use: Counter[SpillFile] = Counter()
        self._random = random.Random(0)

    def get(self, stored: StoredBaseline) -> Baseline | None:
        if (held := self._in_memory.get(stored.tenant)) and held.stored == stored:
            return held.baseline
        if (written := self._on_disk.get(stored.tenant)) and written.stored == stored:
            baseline = written.file.read(written.place)
            self._keep(_InMemory(stored, baseline, written.place.memory_bytes))
            return baseline
        return None

    def put(self, stored: StoredBaseline, baseline: Baseline, size: int) -> Baseline:
        """Keep a baseline of `size` encoded bytes. Return the copy to use, which may take less memory."""
        self.remove(stored.tenant)
        loaded = _InMemory(stored, baseline, size)
        if size > self._memory_left and self._write(loaded):
            return self.get(stored) or baseline
        self._keep(loaded)
        return baseline

    def remove(self, tenant: str) -> None:
        if held := self._in_memory.pop(tenant, None):
            self._memory_left += held.size
            self._evictable.remove(tenant)
        if written := self._on_disk.pop(tenant, None):
            self._bytes_in_use[written.file] -= written.place.disk_bytes
            if 2 * self._bytes_in_use[written.file] < written.file.written:
                self._discard(written.file)

    def _keep(self, held: _InMemory) -> None:
        while self._evictable and held.size > self._memory_left:
            self._evict_one()
        self._in_memory[held.stored.tenant] = held
        self._evictable.append(held.stored.tenant)
        self._memory_left -= held.size

    def _evict_one(self) -> None:
        # Evicting the least recently used would miss every time when tenants take turns.
        tenants, place = self._evictable, self._random.randrange(len(self._evictable))
        tenants[place], tenants[-1] = tenants[-1], tenants[place]
        held = self._in_memory.pop(tenants.pop())
        self._memory_left += held.size
        if held.stored.tenant not in self._on_disk:
            self._write(held)

    def _write(self, held: _InMemory) -> bool:
        """Write a baseline to disk, and say whether it fitted. If not, it is read from Kafka again later."""
        if held.size > self._disk_left:
            return False
        try:
            # Padding and offsets make it a little larger than it is in Kafka.
            file = self._file_with_room(2 * held.size + 65_536)
            place = file.write(held.baseline)
        except OSError as error:
            logger.warning("cannot keep baselines on disk", why=f"{error}; set TMPDIR to a folder with room")
            self._disk_left = 0
            return False
        self._on_disk[held.stored.tenant] = _OnDisk(held.stored, file, place)
        self._bytes_in_use[file] += place.disk_bytes
        self._disk_left -= place.disk_bytes
        return True

    def _file_with_room(self, size: int) -> SpillFile:
        if self._file is None or self._file.written + size > self._file.size:
            self._file = SpillFile(max(size, _FILE_BYTES))
        return self._file

    def _discard(self, file: SpillFile) -> None:
        """Free a file that is mostly old versions. The rest of it is read from Kafka when it is needed."""
        for tenant in [tenant for tenant, written in self._on_disk.items() if written.file is file]:
            del self._on_disk[tenant]
            self.remove(tenant)
        del self._bytes_in_use[file]
        self._disk_left += file.written
        if self._file is file:
            self._file = None
