"""Sentences as arrays of words. Numbers, dates and times are known by their form, and all else is fitted."""

import re
import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from text_to_num import alpha2digit
from xxhash import xxh32_intdigest

from stream.arrays import Ints
from stream.compiled import compiled
from stream.text.word_table import WordTable


class Shape(IntEnum):
    """A word's form. A word that the vocabulary lacks is known by its shape alone."""

    PLAIN = 0
    END = 1  # It follows each sentence.
    MARK = 2
    UNKNOWN = 3
    ACCENTED = 4
    OTHER_SCRIPT = 5
    NAME = 6
    NUMBER = 7
    DATE = 8
    CODE = 9


WORD = np.dtype(
    [
        ("form", "<u4"),  # the same for the same word or value, and 0 for punctuation that says nothing
        ("term", "<u4"),  # the same for all forms of one stem
        ("token", "<u2"),  # its row in the vocabulary, or else its shape
        ("vector", "<u2"),  # the row whose vector stands for it
        ("shape", "u1"),
        ("weight", "u1"),  # how rare it is
    ],
    align=True,
)
Words = NDArray[Any]
MOST_WEIGHT = 14
# A lighter word is so common that it does not tell what a sentence is about.
TERM_WEIGHT = 3
# Vectors are scaled to this length and rounded, so that their products are exact.
VECTOR_SCALE = 1000

_pack = struct.Struct("<IIHHBBxx").pack
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(
    r"https?://\S*[^\s).,]|[\w.+-]{1,64}@\w[\w.-]*\w|(?:(?<!\S)-)?\d(?:[\d,.:/-]*\d)?(?:(?![ap]\.?m\b)[a-z]\w*)?"
    rf"|[^\W{_UNSPACED}]+?(?=n't\b)|n't\b|'(?:s|m|re|ve|ll|d)\b|[^\W{_UNSPACED}]+|\S",
    re.IGNORECASE,
)
_SPELLINGS = {"\u2019": "'", "\uff1f": "?", "a.m.": "am", "p.m.": "pm", "cannot": "can not"}
_SPELLINGS |= {"an't": "an not", "won't": "will not", "Won't": "Will not"}
_has_spelling = re.compile("|".join(map(re.escape, _SPELLINGS))).search
_CONTRACTED = {"n't": "not", "'m": "am", "'re": "are", "'ve": "have", "'ll": "will", "'d": "would"}
_SILENT = frozenset(".,!;'\"“”…。\uff0c\uff01*")
_NUMBER = re.compile(r"(-?(?:\d{1,3}(?:,\d{3})+|\d+))(?:\.00|(\.\d+))?(k)?")
_CLOCK = re.compile(r"(\d\d?):(\d\d)")
_DATE = re.compile(r"(\d\d?)(?:st|nd|rd|th)|\d{1,4}[-/.]\d\d?(?:[-/.]\d{1,4})?")
# Asking text2num about every word is slow. "One" is left a word, as it is mostly no number.
_may_be_a_number = re.compile(
    "zero|nought|o$|t[we]|th[iro]|fo[ur]|fi[fv]|six|seven|eight|nine|eleven|hundred|[mb]illion"
).match
_LAST_LATIN, _LEAST_PREFIX, _LONGEST_PREFIX = "\u024f", 4, 16
_VALUE_WEIGHT, _FIRST_HASH = 8, 1 << 16
_END_CHUNK = b"\xff"  # UTF-8 never has this byte.


def tokens_of(chunk: str) -> list[str]:
    """Cut a run of characters without spaces into words, values and marks.

    >>> tokens_of("(don't"), tokens_of("$1,200."), tokens_of("4:30pm")
    (['(', 'do', 'not'], ['$', '1,200', '.'], ['4:30', 'pm'])
    """
    if chunk.isalpha() and chunk.isascii() and chunk != "cannot":
        return [chunk]
    if chunk[-1] in ".,!?" and chunk[:-1].isalpha() and chunk.isascii() and "cannot" not in chunk:
        return [chunk[:-1], chunk[-1]]
    if _has_spelling(chunk):
        for spelling, plain in _SPELLINGS.items():
            chunk = chunk.replace(spelling, plain)
    return [_CONTRACTED.get(token.lower(), token) for token in _TOKEN.findall(chunk)]


class Sentences(NamedTuple):
    """Some sentences' words in one array. Each sentence ends with an END."""

    words: Words
    edges: Ints  # where each sentence starts, and where the last one ends

    @property
    def lengths(self) -> Ints:
        return self.edges[1:] - self.edges[:-1]

    def packed(self) -> Iterator[bytes]:
        """Return each sentence's words as bytes."""
        ends = (self.edges * WORD.itemsize).tolist()
        return map(self.words.tobytes().__getitem__, map(slice, ends, ends[1:]))


class Vocabulary:
    """The words that the models know, with each one's stem, rarity and vector. The shapes come first."""

    def __init__(self, words: Sequence[str], stems: Ints, weights: Ints, vectors: Ints) -> None:
        self.rows = {word: row for row, word in enumerate(words)}
        self.weights, self.vectors = weights, vectors
        self._stems, self._weights = stems.tolist(), weights.tolist()
        self._table = WordTable(self._pack_chunk, WORD)
        # One token stands in many chunks, with different marks around it.
        self._of_token = lru_cache(maxsize=2**15)(self._pack_token)

    def read(self, sentences: Sequence[str]) -> Sentences:
        ending = b" " + _END_CHUNK
        read = Sentences(*self._table.read([_in_digits(each).encode() + ending for each in sentences]))
        # A capital at the start of a sentence makes no name of a known word.
        first = read.edges[:-1]
        is_plain = (read.words["shape"][first] == Shape.NAME) & (read.words["token"][first] >= len(Shape))
        read.words["shape"][first[is_plain]] = Shape.PLAIN
        return read

    def _pack_chunk(self, raw: bytes) -> bytes:
        if raw == _END_CHUNK:
            return _pack(0, 0, Shape.END, 0, Shape.END, 0)
        text = raw.decode()
        if raw.isalpha() and raw != b"cannot":
            return self._of_token(text)
        return b"".join([self._of_token(token) for chunk in text.split() for token in tokens_of(chunk)])

    def _pack_token(self, token: str) -> bytes:
        word = token.lower()
        row = self.rows.get(word, 0)
        if row and _may_be_a_number(word) and (digits := alpha2digit(word, "en", 0)).isdecimal():
            word, row = digits, 0
        if not word.isalpha() and (value := _value_of(word)):
            shape, term = value
            form = _hash(word if shape == Shape.DATE else term)
            return _pack(form, _hash(term), shape, shape, shape, _VALUE_WEIGHT + 4 * (shape == Shape.CODE))
        if (not word[0].isalpha() and word[0] < "\u0300") or word in _SILENT:
            form = 0 if word in _SILENT else row or _hash(word)
            return _pack(form, form, row or Shape.MARK, 0, Shape.MARK, 0)
        is_name = token[0].isupper() and (not row or self._weights[row] >= TERM_WEIGHT)
        if row:
            return _pack(row, self._stems[row], row, row, Shape.NAME * is_name, self._weights[row])
        shape = Shape.UNKNOWN if word.isascii() else Shape.ACCENTED
        if word[0] > _LAST_LATIN:
            shape = Shape.OTHER_SCRIPT if word[0].isalpha() else Shape.MARK
        elif is_name:
            shape = Shape.NAME
        if row := self.rows.get(singular := word.removesuffix("s"), 0):
            return _pack(_hash(word), self._stems[row], shape, row, shape, self._weights[row])
        like = next(filter(None, map(self.rows.get, _prefixes(word))), 0)
        return _pack(_hash(word), _hash(singular), shape, like, shape, MOST_WEIGHT * (shape != Shape.MARK))


@compiled
def add_word(sums: Ints, row: int, word: Any, vectors: Ints) -> None:
    """Add a word's vector to a row of sums, in which rare words count most."""
    vector, weight = word.vector, np.int16(word.weight)
    for part in range(vectors.shape[1]):
        sums[row, part] += np.int16(weight * vectors[vector, part])


@compiled
def unit_vectors(sums: Ints) -> Ints:
    """Scale rows to the length VECTOR_SCALE. Zero rows stay zero."""
    units = np.empty(sums.shape, np.int16)
    for row in range(len(sums)):
        squares = 0
        for part in range(sums.shape[1]):
            squares += sums[row, part] * sums[row, part]
        scale = VECTOR_SCALE / np.sqrt(max(squares, 1))
        for part in range(sums.shape[1]):
            units[row, part] = np.int32(np.rint(sums[row, part] * scale))
    return units


@compiled
def product(rows: Ints, row: int, vector: Ints) -> Any:
    """Multiply a row by a vector. With both of 16 bits and a sum of 32, a CPU does 16 parts at once."""
    total = np.int32(0)
    for part in range(len(vector)):
        total = np.int32(total + rows[row, part] * vector[part])
    return total


@compiled
def vector_of(words: Words, vectors: Ints) -> Ints:
    sums = np.zeros((1, vectors.shape[1]), np.int32)
    for at in range(len(words)):
        add_word(sums, 0, words[at], vectors)
    vector: Ints = unit_vectors(sums)[0]
    return vector


def _in_digits(sentence: str) -> str:
    """Write a number of several words in digits. One of a single word is left to the cache of words."""
    is_spelled = "hundred" in sentence or "thousand" in sentence or "ty-" in sentence
    return str(alpha2digit(sentence, "en")) if is_spelled else sentence


def _value_of(word: str) -> tuple[Shape, str] | None:
    """Return a value's shape and its one spelling, or None for a word that is no value.

    >>> [_value_of(word)[1] for word in ("5,000.00", "2.5k", "3.10", "21st", "15:30", "3:00")]
    ['5000', '2500', '3.10', '21', '3:30', '3']
    """
    if number := _NUMBER.fullmatch(word):
        digits = number[1].replace(",", "") + (number[2] or "")
        return Shape.NUMBER, f"{float(digits) * 1000:.0f}" if number[3] else digits
    if clock := _CLOCK.fullmatch(word):
        return Shape.DATE, f"{(int(clock[1]) - 1) % 12 + 1}:{clock[2]}".removesuffix(":00")
    if date := _DATE.fullmatch(word):
        return Shape.DATE, date[1] or word
    return (Shape.CODE, word) if len(word) > 2 or any(map(str.isdigit, word)) else None


def _prefixes(word: str) -> Iterator[str]:
    return (word[:end] for end in range(min(len(word) - 1, _LONGEST_PREFIX), _LEAST_PREFIX - 1, -1))


def _hash(word: str) -> int:
    return xxh32_intdigest(word.encode(errors="replace")) | _FIRST_HASH
