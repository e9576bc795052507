"""An index of one speaker's kept sentences, which finds those that a new one may be about."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream.arrays import Floats, Ints
from stream.compiled import compiled
from stream.memory.words import TERM_WEIGHT, VECTOR_SCALE, WORD, Sentences, Shape, Words, product, vector_of

# A match's score adds up the likeness of the vectors, that of the terms, and a little for the last few said.
_BY_VECTOR, _BY_TERMS = 0.35, 0.9
_BY_RECENCY = 0.08, 0.05, 0.03
# A match has at least this score, and this share of the best one's.
_LEAST_SCORE, _LEAST_SHARE = 0.1, 0.55
_MOST_MATCHES, _CROWD_SHARE, _LARGEST_CROWD = 3, 0.75, 32
# A term's weight falls by this much for each e-fold of the speaker's sentences that have it.
_FAMILIARITY = 0.35
# A statement is about a topic if it has over this share of the topic's terms, or else is this like it.
_TOPIC_SHARE, _TOPIC_COSINE = 0.5, 0.6
# The postings are a hash table with chains. A link is a posting's number, or 0 for none.
_POSTING = np.dtype(
    [
        ("term", "<u4"),
        ("place", "<u2"),  # of its sentence
        ("mass", "<u2"),  # the weight of all that sentence's terms
        ("next", "<u4"),  # in its chain
        ("first", "<u4"),  # in the chain of the terms that hash to this row
    ]
)
_NO_POSTINGS, _NO_VECTORS = np.zeros(0, _POSTING), np.zeros((0, 0), np.int16)
_KEY_MIXER = 0x2545F4914F6CDD1D

# A sentence's place in its index, its score of up to about 1, and how many match nearly as well.
Match = tuple[int, float, int]


class Sentence(Struct, eq=False, gc=False):
    """A sentence as the models read it. Once it is kept, it also stands for its exact repeats."""

    text: str
    words: bytes
    key: int  # the same for an exact repeat, and 0 if it has no words
    odds: float = 0.0  # of being needed
    is_foreign: bool = False
    is_asserted: bool = True  # False for a wish or make-believe, and for what follows one in its message
    is_listed: bool = False
    turn: int = 0  # when it was last said
    time: float = 0.0
    records: tuple[Any, ...] = ()  # the stored statements that have these words, oldest first

    def read(self) -> Words:
        return np.frombuffer(self.words, WORD)

    def terms(self) -> Words:
        """Return the words that tell what it is about."""
        words = self.read()
        return words[words["weight"] >= TERM_WEIGHT]


def sentences_of(texts: Sequence[str], read: Sentences, *further: Sequence[Any]) -> list[Sentence]:
    """Return the sentences that were read. `further` may have a column for each of their next fields."""
    return list(map(Sentence, texts, read.packed(), _keys(*read).tolist(), *further))


class Index:
    """Sentences enter the arrays when the next search needs them, since many are never searched."""

    def __init__(self, word_vectors: Ints) -> None:
        self._word_vectors = word_vectors
        self.by_key: dict[int, Sentence] = {}
        self.places: list[Sentence] = []
        self._vectors: Ints = _NO_VECTORS
        self._postings = _NO_POSTINGS
        self._entered = self._used = 0

    def add(self, sentence: Sentence) -> None:
        self.places.append(sentence)
        self.by_key[sentence.key] = sentence

    def remove(self, sentences: Sequence[Sentence]) -> None:
        """Start again without these, so that the index is as one loaded from storage would be."""
        held, gone = self.places, set(sentences)
        Index.__init__(self, self._word_vectors)
        for sentence in held:
            if sentence not in gone:
                self.add(sentence)

    def search(self, sentence: Sentence) -> list[Match]:
        """Return the best few matches, the best first. Of equal ones, the newer comes first."""
        if self._entered < len(self.places):
            self._enter()
        return _search(sentence.words, self._vectors, self._entered, self._postings, self._word_vectors)

    def about(self, topic: Words) -> list[Sentence]:
        """Return the sentences that have the most of a topic's terms, or else the one most like it."""
        if not self.places:
            return []
        self._enter()
        terms, postings = _terms(topic), self._postings[1 : self._used + 1]
        postings = postings[np.isin(postings["term"], terms)]
        shared = np.bincount(postings["place"], postings["term"] & 15, len(self.places))
        if shared.max() > _TOPIC_SHARE * (terms & 15).sum():
            chosen = shared == shared.max()
        else:
            vector = vector_of(topic, self._word_vectors).astype(np.int32)
            cosines = self._vectors[: self._entered] @ vector / VECTOR_SCALE**2
            chosen = cosines >= max(cosines.max(), _TOPIC_COSINE)
        return [self.places[place] for place in chosen.nonzero()[0].tolist()]

    def said_in(self, turn: int) -> list[Sentence]:
        return [each for each in self.places if each.turn == turn]

    def _enter(self) -> None:
        words = b"".join([each.words for each in self.places[self._entered :]])
        most_used = self._used + len(words) // WORD.itemsize
        if len(self.places) > len(self._vectors) or most_used >= len(self._postings):
            self._vectors = np.empty((len(self.places) * 3 // 2 + 8, self._word_vectors.shape[1]), np.int16)
            self._postings = np.zeros(most_used * 3 // 2 + 96, _POSTING)
            words, self._entered, self._used = b"".join([each.words for each in self.places]), 0, 0
        self._used = _enter(
            words, self._vectors, self._entered, self._postings, self._used, self._word_vectors
        )
        self._entered = len(self.places)


@compiled
def _keys(words: Words, edges: Ints) -> Ints:
    keys = np.zeros(len(edges) - 1, np.int64)
    for sentence in range(len(keys)):
        for word in words[edges[sentence] : edges[sentence + 1]]:
            if word.form:
                keys[sentence] = (keys[sentence] ^ keys[sentence] >> 32 ^ word.form) * _KEY_MIXER | 1
    return keys


@compiled
def _terms(words: Words) -> Ints:
    """Return the different terms, each with its weight in the low four bits."""
    terms, count = np.empty(len(words), np.int64), 0
    for word in words:
        if word.weight >= TERM_WEIGHT:
            terms[count] = term = (word.term << 4 | word.weight) & 0xFFFF_FFFF
            first = 0
            while terms[first] != term:
                first += 1
            count += first == count
    return terms[:count]


@compiled
def _enter(
    packed: bytes, vectors: Ints, place: int, postings: NDArray[Any], used: int, word_vectors: Ints
) -> int:
    """Enter some sentences from `place` on, and return the number of postings that are then in use."""
    words, start = np.frombuffer(packed, WORD), 0
    for end in range(len(words)):
        if words[end].shape == Shape.END:
            for part, value in enumerate(vector_of(words[start:end], word_vectors)):
                vectors[place, part] = value
            terms = _terms(words[start:end])
            mass = _mass(terms)
            for term in terms:
                used += 1
                posting, chain = postings[used], postings[term % len(postings)]
                posting.term, posting.place, posting.mass, posting.next = term, place, mass, chain.first
                chain.first = used
            start, place = end + 1, place + 1
    return used


@compiled
def _mass(terms: Ints) -> int:
    mass = 0
    for term in terms:
        mass += term & 15
    return mass


@compiled
def _search(
    packed: bytes, vectors: Ints, count: int, postings: NDArray[Any], word_vectors: Ints
) -> list[Match]:
    words, scores = np.frombuffer(packed, WORD), np.empty(count)
    vector = vector_of(words, word_vectors)
    for place in range(count):
        scores[place] = product(vectors, place, vector) * (_BY_VECTOR / VECTOR_SCALE**2)
    for back in range(min(count, len(_BY_RECENCY))):
        scores[count - 1 - back] += _BY_RECENCY[back]
    _add_shared_terms(scores, _terms(words), postings)
    return _best(scores)


@compiled
def _add_shared_terms(scores: Floats, terms: Ints, postings: NDArray[Any]) -> None:
    shares, all_weights = np.zeros(len(scores)), 1.0
    places = np.empty(len(scores), np.int64)
    for term in terms:
        link, uses = postings[term % len(postings)].first, 0
        while link:
            if postings[link].term == term:
                places[uses] = link
                uses += 1
            link = postings[link].next
        weight = (term & 15) / (1 + _FAMILIARITY * np.log(max(uses, 1)))
        all_weights += weight
        for link in places[:uses]:
            shares[postings[link].place] += weight / np.sqrt(postings[link].mass + 1.0)
    scale = _BY_TERMS / np.sqrt(all_weights)
    for place in range(len(scores)):
        scores[place] += scale * shares[place]


@compiled
def _best(scores: Floats) -> list[Match]:
    matches: list[Match] = []
    best = 0.0
    for score in scores:
        best = max(best, score)
    least = max(_LEAST_SCORE, _CROWD_SHARE * _LEAST_SHARE * best)
    near = [place for place in range(len(scores)) if scores[place] >= least]
    # Each round finds the best that comes after the last one found.
    last = np.inf, 0
    for _ in range(min(len(near), _MOST_MATCHES)):
        top, crowd = (0.0, 0), 0
        for place in near:
            if top < (scores[place], place) < last:
                top = scores[place], place
        if top[0] < _LEAST_SHARE * best:
            break
        for place in near:
            crowd += scores[place] >= _CROWD_SHARE * top[0]
        matches.append((top[1], top[0], min(crowd, _LARGEST_CROWD)))
        last = top
    return matches
