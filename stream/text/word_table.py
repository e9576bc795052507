"""A table of what is known about each word, which reads a whole batch of texts in compiled loops.

Splitting texts in Python makes an object for each word, and a dict then follows three pointers to find it.
Here only a word that is new, long or displaced ever becomes an object.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream.arrays import Ints
from stream.compiled import compiled

_SPACE, _LETTER, _ALONE = range(3)
# A word of up to 15 bytes is its own key: two 64-bit numbers, with its length in the last byte.
_LONGEST_KEY = 15
_SLOT_BITS = 17
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_MISSED = -1
# A table starts again when it has outgrown this.
_MOST_BYTES, _BYTES_FOR_A_WORD = 24 * 2**20, 150


class Records(NamedTuple):
    """Some texts' records in one array."""

    values: NDArray[Any]
    edges: Ints  # where each text's start, and where the last one's end

    @property
    def lengths(self) -> Ints:
        return self.edges[1:] - self.edges[:-1]

    @property
    def rows(self) -> Ints:
        """Return the text of each record."""
        return np.repeat(np.arange(len(self.edges) - 1), self.lengths)

    def first(self, most: int) -> "Records":
        """Keep the first records of each text."""
        if (self.lengths <= most).all():
            return self
        is_kept = np.arange(len(self.values)) - self.edges[self.rows] < most
        return Records(self.values[is_kept], np.append(0, np.minimum(self.lengths, most).cumsum()))


class WordTable:
    """Turns texts into the records that `describe` gives for each word. It is thread-safe.

    `describe` returns any number of records of `dtype`, as bytes. Words end at the bytes of `spaces`,
    and each byte of `alone` is a word by itself.

    >>> table = WordTable(lambda word: bytes([len(word)]), "u1", alone=b",")
    >>> [column.tolist() for column in table.read([b"one, three", b"", b"seven"])]
    [[3, 1, 5, 5], [0, 3, 3, 4]]
    """

    def __init__(
        self,
        describe: Callable[[bytes], bytes],
        dtype: DTypeLike,
        spaces: bytes = b" \t\n\r",
        alone: bytes = b"",
    ) -> None:
        self._describe, self._dtype = describe, np.dtype(dtype)
        self._classes = bytes(
            _SPACE if byte in spaces else _ALONE if byte in alone else _LETTER for byte in range(256)
        )
        self._lock = threading.Lock()
        self._clear()

    def read(self, texts: Sequence[bytes]) -> Records:
        line = b" ".join([*texts, b""])
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        with self._lock:
            if self._size > _MOST_BYTES:
                self._clear()
            places, edges, missed = _look_up(line, lengths, self._classes, self._slots)
            if len(missed):
                starts, ends, _ = missed.T.tolist()
                words = map(line.__getitem__, map(slice, starts, ends))
                found = np.fromiter(map(self._places.__getitem__, words), np.int64, len(missed))
                _hold(line, missed, found, places, self._slots)
            rows = _record_rows(places, edges)
            return Records(np.frombuffer(self._records, self._dtype).take(rows), edges)

    def _clear(self) -> None:
        self._records, self._size = bytearray(), 0
        # A place is the offset of a word's records in its upper half, and their number in its lower.
        self._places = _Known(self._add)
        # A slot holds the key and the place of the last word that hashed to it.
        self._slots = np.zeros((1 << _SLOT_BITS, 3), np.int64)

    def _add(self, word: bytes) -> int:
        records, offset, size = self._describe(word), len(self._records), self._dtype.itemsize
        self._records += records
        self._size += len(word) + len(records) + _BYTES_FOR_A_WORD
        return offset // size << 32 | len(records) // size


class _Known(dict[bytes, int]):
    def __init__(self, add: Callable[[bytes], int]) -> None:
        self._add = add

    def __missing__(self, word: bytes) -> int:
        place = self[word] = self._add(word)
        return place


@compiled
def _look_up(line: bytes, lengths: Ints, classes: bytes, slots: Ints) -> tuple[Ints, Ints, Ints]:
    """Return each word's place, each text's first word, and the start, end and number of each missed one."""
    places, edges = np.empty(len(line), np.int64), np.empty(len(lengths) + 1, np.int64)
    missed = np.empty((len(line), 3), np.int32)
    at = count = misses = edges[0] = 0
    for row in range(len(lengths)):
        text_end = at + lengths[row] + 1
        while at < text_end:
            start, kind = at, classes[line[at]]
            at += 1
            if kind == _SPACE:
                continue
            while kind == _LETTER and classes[line[at]] == _LETTER:
                at += 1
            places[count] = _MISSED
            if at - start <= _LONGEST_KEY:
                first, second, slot = _key(line, start, at, len(slots))
                if slots[slot, 0] == first and slots[slot, 1] == second:
                    places[count] = slots[slot, 2]
            if places[count] == _MISSED:
                missed[misses, 0], missed[misses, 1], missed[misses, 2] = start, at, count
                misses += 1
            count += 1
        edges[row + 1] = count
    return places[:count], edges, missed[:misses]


@compiled
def _hold(line: bytes, missed: Ints, found: Ints, places: Ints, slots: Ints) -> None:
    for row in range(len(missed)):
        start, end = np.int64(missed[row, 0]), np.int64(missed[row, 1])
        places[missed[row, 2]] = found[row]
        if end - start <= _LONGEST_KEY:
            first, second, slot = _key(line, start, end, len(slots))
            slots[slot, 0], slots[slot, 1], slots[slot, 2] = first, second, found[row]


@compiled
def _key(line: bytes, start: Any, end: Any, slots: int) -> tuple[int, int, Any]:
    first, second = 0, end - start << 56
    for at in range(start, min(end, start + 8)):
        first = first << 8 | line[at]
    for at in range(start + 8, end):
        second |= line[at] << 8 * (at - start - 8)
    mixed = (np.uint64(first) * _MIXERS[0] + np.uint64(second)) * _MIXERS[1]
    return first, second, np.int64(mixed >> np.uint64(40)) & slots - 1


@compiled
def _record_rows(places: Ints, edges: Ints) -> Ints:
    """Return the rows of all the words' records, and turn `edges` from words into records."""
    count = 0
    for place in places:
        count += place & 0xFFFF_FFFF
    rows, count, word = np.empty(count, np.int64), 0, 0
    for text in range(1, len(edges)):
        for place in places[word : edges[text]]:
            for each in range(place & 0xFFFF_FFFF):
                rows[count] = (place >> 32) + each
                count += 1
        word, edges[text] = edges[text], count
    return rows
