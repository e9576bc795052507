"""A table of what is known about each word, which reads a whole batch of texts in compiled loops.

Splitting texts in Python makes an object for each word, and a dict then follows three pointers to find it.
Here only a new word ever becomes an object.
"""

import secrets
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream.arrays import Ints
from stream.compiled import compiled

_SPACE, _LETTER, _ALONE = range(3)
_SPACE_BYTE = ord(" ")
# A word of up to 15 bytes is its own key: two 64-bit numbers, with its length in the last byte.
# A longer one's key is a hash. The seeds are secret, so nobody can choose words that share a key or slot.
_LONGEST_KEY = 15
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
# A table starts again when it has outgrown one of these.
_SLOTS, _MOST_WORDS, _MOST_BYTES = 2**18, 160_000, 12 * 2**20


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
        self._seeds = np.frombuffer(secrets.token_bytes(16), np.uint64)
        self._lock = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._records, self._count, self._is_sound = bytearray(), 0, True
        # A slot holds a word's key and place: the offset of its records, and in the lower half their number.
        self._slots = np.zeros((_SLOTS, 3), np.int64)

    def read(self, texts: Sequence[bytes]) -> Records:
        line = b" ".join([*texts, b""])
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        with self._lock:
            # The slots are unsound until a read has ended, so one that fails leaves the table to be cleared.
            if not self._is_sound or self._count >= _MOST_WORDS or len(self._records) > _MOST_BYTES:
                self._clear()
            self._is_sound, room = False, _MOST_WORDS - self._count
            places, edges, new, taken = _look_up(line, lengths, self._classes, self._slots, self._seeds, room)
            records = list(map(self._describe, new.tobytes().split(b" ")[:-1]))
            counts = np.fromiter(map(len, records), np.int64, len(records)) // self._dtype.itemsize
            first = len(self._records) // self._dtype.itemsize
            rows = _record_rows(places, edges, taken, counts, first, self._slots)
            self._records += b"".join(records)
            self._is_sound, self._count = True, self._count + len(records)
            return Records(np.frombuffer(self._records, self._dtype).take(rows), edges)


@compiled
def _look_up(
    line: bytes, lengths: Ints, classes: bytes, slots: Ints, seeds: Ints, room: int
) -> tuple[Ints, Ints, Ints, Ints]:
    """Return each word's place, each text's first word, the new words between spaces, and their slots.

    Until `_record_rows` has its place, the nth new word stands as -n. Only the first `room` get a slot.
    """
    places, edges = np.empty(len(line), np.int64), np.empty(len(lengths) + 1, np.int64)
    new, taken = np.empty(2 * len(line), np.uint8), np.empty(min(len(line), room), np.int64)
    at = count = misses = written = edges[0] = 0
    for row in range(len(lengths)):
        text_end = at + lengths[row] + 1
        while at < text_end:
            start, kind = at, classes[line[at]]
            at += 1
            if kind == _SPACE:
                continue
            while kind == _LETTER and classes[line[at]] == _LETTER:
                at += 1
            first, second = _key(line, start, at, seeds)
            mixed = (np.uint64(first) ^ seeds[0]) * _MIXERS[0] + (np.uint64(second) ^ seeds[1]) * _MIXERS[1]
            mixed = (mixed ^ mixed >> np.uint64(32)) * _MIXERS[0]
            slot = np.int64(mixed >> np.uint64(40)) & len(slots) - 1
            while slots[slot, 1] and (slots[slot, 0] != first or slots[slot, 1] != second):
                slot = slot + 1 & len(slots) - 1
            places[count] = slots[slot, 2]
            if not slots[slot, 1]:
                places[count] = -1 - misses
                if misses < room:
                    slots[slot, 0], slots[slot, 1], slots[slot, 2] = first, second, -1 - misses
                    taken[misses] = slot
                for each in range(start, at):
                    new[written + each - start] = line[each]
                written += at - start + 1
                new[written - 1], misses = _SPACE_BYTE, misses + 1
            count += 1
        edges[row + 1] = count
    return places[:count], edges, new[:written], taken[:misses]


@compiled
def _key(line: bytes, start: int, end: int, seeds: Ints) -> tuple[Any, Any]:
    """Return two numbers, of which the second is never 0."""
    if end - start > _LONGEST_KEY:
        one, other = seeds[0], seeds[1]
        for at in range(start, end):
            one, other = (one ^ np.uint64(line[at])) * _MIXERS[0], (other + one) * _MIXERS[1]
            one, other = one ^ one >> np.uint64(32), other ^ other >> np.uint64(29)
        return np.int64(one), np.int64(other) | 1 << 62
    first, second = 0, end - start << 56
    for at in range(start, min(end, start + 8)):
        first = first << 8 | line[at]
    for at in range(start + 8, end):
        second |= line[at] << 8 * (at - start - 8)
    return first, second


@compiled
def _record_rows(places: Ints, edges: Ints, taken: Ints, counts: Ints, first: int, slots: Ints) -> Ints:
    """Return the rows of all the words' records, and turn `edges` from words into records.

    The new words have `counts` records each, from the row `first` on.
    """
    found = np.empty(len(counts), np.int64)
    for miss in range(len(counts)):
        found[miss], first = first << 32 | counts[miss], first + counts[miss]
        if miss < len(taken):
            slots[taken[miss], 2] = found[miss]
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
