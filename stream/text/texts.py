"""A batch's texts as arrays of coded words, and the cue phrases among them."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from stream.arrays import Flags, Floats, Ints
from stream.compiled import compiled
from stream.text.word_table import WordTable
from stream.text.words import FILLER, SEPARATORS, VOCABULARY_BITS, abridged, vocabulary_place, words_of

_HEARTBEAT = frozenset([b"heartbeat"])
_QUIET = frozenset(b"idle nothing ok normal nominal alive healthy quiet".split())
_HEARTBEAT_WORDS = 16

# From its lowest bit up, a word's code has its place in a vocabulary, two flags, and a second hash.
_PLACE, _IS_TERM, _IS_ALPHABETIC = VOCABULARY_BITS - 1, VOCABULARY_BITS, 2 * VOCABULARY_BITS
_HASH_SHIFT, _CODE_BITS = 20, 43
_PHRASE_MIXER, _KEY_MASK, _ONLY_A_START = 0x2545F4914F6CDD1D, 2**62 - 1, -1


def _code(word: bytes) -> int:
    """Return a word's code. Baselines store weights by code, so it must not change.

    >>> _code(b"refund"), _code(b"the")
    (3207845385304, 8253389499878)
    """
    code = xxh32_intdigest(word) << _HASH_SHIFT & (1 << _CODE_BITS) - 1 | vocabulary_place(word)
    return code | _IS_TERM * (word not in FILLER) | _IS_ALPHABETIC * word.isalpha()


def _packed_codes(raw: bytes) -> bytes:
    if raw.isalnum() and b"E" not in raw:
        return _code(raw.lower()).to_bytes(8, "little")
    return b"".join([_code(word).to_bytes(8, "little") for word in words_of(raw.decode())])


@cache
def _table() -> WordTable:
    return WordTable(_packed_codes, "<i8", spaces=SEPARATORS, alone=b"?!")


@cache
def _sorted_codes(words: frozenset[bytes]) -> Ints:
    return np.array(sorted(map(_code, words)))


class FoundCues(NamedTuple):
    """Each phrase that a text has, once. They are in order of text, and then the strongest comes first."""

    numbers: Ints
    edges: Ints  # where each text's start
    strengths: Floats  # each text's


class Texts:
    """The words and terms of a batch's texts. Terms are the different words of a text that are not filler.

    >>> texts = Texts(["Ship it, ship it today", None, "Got it"])
    >>> texts.word_counts.tolist(), texts.term_counts.tolist(), texts.words(2)
    ([5, 0, 2], [2, 0, 0], [b'got', b'it'])
    """

    def __init__(self, texts: Sequence[str | None]) -> None:
        self._texts = texts
        read = _table().read([abridged(text).encode() if text else b"" for text in texts])
        self.codes, self.edges, self.rows, self.word_counts = *read, read.rows, read.lengths
        self.found_cues: dict[Cues, FoundCues] = {}

        self._rows, self._codes = _distinct(self.codes, self.edges)
        (terms,) = (self._codes & _IS_TERM).nonzero()
        self.term_rows, codes = self._rows.take(terms), self._codes.take(terms)
        self.term_places, self.term_is_alphabetic = codes & _PLACE, codes & _IS_ALPHABETIC > 0
        self.term_counts = self.tally(self.term_rows)

    def words(self, row: int) -> list[bytes]:
        return words_of(self._texts[row] or "")

    def counts(self, words: frozenset[bytes]) -> Ints:
        """Count how many of these words each text has."""
        return _counts(self._rows, self._codes, _sorted_codes(words), len(self.word_counts))

    def tally(self, rows: Ints) -> Ints:
        return np.bincount(rows, minlength=len(self.word_counts))

    def only_filler(self) -> Flags:
        """Mark the texts that are only filler, or a short heartbeat that says all is quiet."""
        empty: Flags = (self.word_counts > 0) & (self.term_counts == 0)
        if (is_heartbeat := self.counts(_HEARTBEAT) > 0).any():
            empty |= is_heartbeat & (self.tally(self._rows) <= _HEARTBEAT_WORDS) & (self.counts(_QUIET) > 0)
        return empty


@compiled
def _distinct(codes: Ints, edges: Ints) -> tuple[Ints, Ints]:
    """Return each text's different codes, as their rows and the codes."""
    rows, distinct, count = np.empty(len(codes), np.int64), np.empty(len(codes), np.int64), 0
    for row in range(len(edges) - 1):
        first = count
        for at in range(edges[row], edges[row + 1]):
            rows[count], distinct[count], copies = row, codes[at], 0
            for earlier in range(first, count):
                copies += distinct[earlier] == codes[at]
            count += copies == 0
    return rows[:count], distinct[:count]


@compiled
def _counts(rows: Ints, codes: Ints, wanted: Ints, size: int) -> Ints:
    counts = np.zeros(size, np.int64)
    for at in range(len(codes)):
        counts[rows[at]] += _place_in(wanted, codes[at]) >= 0
    return counts


@compiled
def _place_in(ordered: Ints, value: int) -> int:
    """Return a value's place in a sorted array, or -1."""
    place, size = 0, len(ordered)
    while size > 1:
        half = size // 2
        place += half * (ordered[place + half] <= value)
        size -= half
    return place if ordered[place] == value else -1


class Cues:
    """Phrases listed by strength, with commas between them. `^` marks the start of the text.

    A phrase of strength 0 strikes out the others that share a word with it.

    >>> cues = Cues({3: "error, timed out", 0: "no error"})
    >>> cues.phrases(Texts(["No error, but it timed out"]), 0)
    [(3, 'timed out')]
    """

    def __init__(self, strengths: Mapping[float, str]) -> None:
        listed = [
            (strength, phrase.strip())
            for strength, phrases in sorted(strengths.items(), reverse=True)
            for phrase in phrases.split(",")
        ]
        self._cues = [(strength, phrase.lstrip("^")) for strength, phrase in listed]
        self._strengths = np.array([strength for strength, _ in listed], float)
        numbers: dict[int, int] = {}
        for number, (_, phrase) in reversed(list(enumerate(listed))):
            key = int(phrase[0] == "^")
            for word in words_of(phrase):
                numbers.setdefault(key := key * _PHRASE_MIXER + _code(word) & _KEY_MASK, _ONLY_A_START)
            numbers[key] = number
        # The key of each phrase and of each start of one, in order, and each one's number.
        self._keys, self._numbers = np.array(sorted(numbers.items())).T.copy()

    def phrases(self, texts: Texts, row: int) -> list[tuple[float, str]]:
        """Return the strength and the wording of each phrase in one text, strongest first."""
        numbers, edges, _ = self._found(texts)
        return [self._cues[number] for number in numbers[edges[row] : edges[row + 1]].tolist()]

    def strengths(self, texts: Texts) -> Floats:
        """Score each text as its strongest phrase, plus half of the next, and so on."""
        return self._found(texts).strengths

    def _found(self, texts: Texts) -> FoundCues:
        if self not in texts.found_cues:
            found = _find_cues(texts.codes, texts.edges, self._keys, self._numbers, self._strengths)
            texts.found_cues[self] = FoundCues(*found)
        return texts.found_cues[self]


@compiled
def _find_cues(
    codes: Ints, edges: Ints, keys: Ints, numbers: Ints, strengths: Floats
) -> tuple[Ints, Ints, Floats]:
    totals, ends = np.zeros(len(edges) - 1), np.zeros(len(edges), np.int64)
    found, is_struck = np.empty(len(totals) * len(strengths), np.int16), np.zeros(len(codes), np.bool_)
    has, count = np.zeros(len(strengths), np.bool_), 0
    for row in range(len(totals)):
        occurrences = _occurrences(codes, edges[row], edges[row + 1], keys, numbers)
        for number, start, end in occurrences:
            for at in range(start, start if strengths[number] else end):
                is_struck[at] = True
        for number, start, end in occurrences:
            struck = 0
            for at in range(start, end):
                struck += is_struck[at]
            has[number] |= not struck
        for number in range(len(has) if occurrences else 0):
            if has[number]:
                totals[row] += strengths[number] * 0.5 ** (count - ends[row])
                found[count], has[number] = number, False
                count += 1
        ends[row + 1] = count
    return found[:count], ends, totals


@compiled
def _occurrences(codes: Ints, first: int, end: int, keys: Ints, numbers: Ints) -> list[tuple[int, int, int]]:
    """Return the number, the start and the end of each phrase among these words."""
    occurrences = []
    # The first word is tried twice, since a phrase may be bound to it.
    for start in range(first - 1, end):
        key, begin = (1, first) if start < first else (0, start)
        for at in range(begin, end):
            key = key * _PHRASE_MIXER + codes[at] & _KEY_MASK
            place = _place_in(keys, key)
            if place < 0:
                break
            if numbers[place] != _ONLY_A_START:
                occurrences.append((numbers[place], begin, at + 1))
    return occurrences
