"""A table of what is known about each word, which reads a whole batch of texts in compiled loops.

Splitting texts in Python makes an object for each word, and a dict then follows three pointers to find it.
Here only a word that is new, long or displaced ever becomes an object.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import filterfalse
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
        if len(self.values) <= most or self.lengths.max() <= most:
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
        self._lock, self._is_sound = threading.Lock(), False

    def read(self, texts: Sequence[bytes]) -> Records:
        line = b" ".join([*texts, b""])
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        with self._lock:
            # The slots are unsound until a read has ended, so one that fails leaves the table to be cleared.
            if not self._is_sound or self._size > _MOST_BYTES:
                self._clear()
            self._is_sound = False
            places, edges, missed = _look_up(line, lengths, self._classes, self._slots)
            starts, ends, _ = missed.T.tolist()
            words = list(map(line.__getitem__, map(slice, starts, ends)))
            if new := list(filterfalse(self._places.__contains__, dict.fromkeys(words))):
                self._add(new)
            found = np.fromiter(map(self._places.__getitem__, words), np.int64, len(words))
            rows = _record_rows(places, edges, missed, found, self._slots)
            self._is_sound = True
            return Records(np.frombuffer(self._records, self._dtype).take(rows), edges)

    def _clear(self) -> None:
        self._records, self._size = bytearray(), 0
        # A place is the offset of a word's records in its upper half, and their number in its lower.
        self._places: dict[bytes, int] = {}
        # A slot holds the key and the place of the last word that hashed to it.
        self._slots = np.zeros((1 << _SLOT_BITS, 3), np.int64)

    def _add(self, words: list[bytes]) -> None:
        records = list(map(self._describe, words))
        counts = np.fromiter(map(len, records), np.int64, len(records)) // self._dtype.itemsize
        offsets = counts.cumsum() - counts + len(self._records) // self._dtype.itemsize
        self._records += (joined := b"".join(records))
        self._places.update(zip(words, (offsets << 32 | counts).tolist(), strict=True))
        self._size += sum(map(len, words)) + len(joined) + _BYTES_FOR_A_WORD * len(words)


@compiled
def _look_up(line: bytes, lengths: Ints, classes: bytes, slots: Ints) -> tuple[Ints, Ints, Ints]:
    """Return each word's place, each text's first word, and the start, end and slot of each missed word.

    Until `_record_rows` has its place, the nth missed word stands as -n, in its slot too.
    """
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
            first, second, slot = _key(line, start, min(at, start + _LONGEST_KEY), len(slots))
            if at - start > _LONGEST_KEY:
                slot = len(slots) - 1  # This one never counts as holding a word.
            if slot == len(slots) - 1 or slots[slot, 0] != first or slots[slot, 1] != second:
                missed[misses, 0], missed[misses, 1], missed[misses, 2] = start, at, slot
                misses += 1
                slots[slot, 0], slots[slot, 1], slots[slot, 2] = first, second, -misses
            places[count] = slots[slot, 2]
            count += 1
        edges[row + 1] = count
    return places[:count], edges, missed[:misses]


@compiled
def _key(line: bytes, start: int, end: int, slots: int) -> tuple[int, int, Any]:
    first, second = 0, end - start << 56
    for at in range(start, min(end, start + 8)):
        first = first << 8 | line[at]
    for at in range(start + 8, end):
        second |= line[at] << 8 * (at - start - 8)
    mixed = (np.uint64(first) * _MIXERS[0] + np.uint64(second)) * _MIXERS[1]
    return first, second, np.int64(mixed >> np.uint64(40)) & slots - 1


@compiled
def _record_rows(places: Ints, edges: Ints, missed: Ints, found: Ints, slots: Ints) -> Ints:
    """Return the rows of all the words' records, and turn `edges` from words into records."""
    for miss in range(len(found)):
        slots[missed[miss, 2], 2] = found[miss]
    count = 0
    for word, place in enumerate(places):
        places[word] = place if place >= 0 else found[-1 - place]
        count += places[word] & 0xFFFF_FFFF
    rows, count, word = np.empty(count, np.int64), 0, 0
    for text in range(1, len(edges)):
        for place in places[word : edges[text]]:
            for each in range(place & 0xFFFF_FFFF):
                rows[count] = (place >> 32) + each
                count += 1
        word, edges[text] = edges[text], count
    return rows
