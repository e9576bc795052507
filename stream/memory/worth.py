"""The sentence model: logistic regressions over words, word pairs and word vectors, in one table."""

from typing import Any, NamedTuple

import numpy as np

from stream.arrays import Floats, Ints
from stream.compiled import compiled
from stream.memory.weights import STEP, Weights
from stream.memory.words import Sentences, Shape, Vocabulary, Words

HASHED = 1 << 17
LONGEST = 48
# A word up to this weight is common enough to be learned in a pattern. A rarer one stands there by its shape.
_PATTERN_WEIGHT = 6


class Odds(NamedTuple):
    """The model's answers for one sentence, as log odds."""

    user: float  # A later task needs it, if a user says it.
    assistant: float  # The same, if the assistant says it.
    answer: float  # It is a question with a short answer, which together are needed.
    report: float  # It is a program's report of routine work, and not a person's words.
    unreal: float  # It is a wish, a doubt or make-believe, or it opens a story, a game or a draft.
    foreign: float  # It is not English.
    forget: float  # It asks to have something forgotten.
    remember: float  # It asks to have something remembered.


def sentence_odds(sentences: Sentences, weights: Weights) -> Floats:
    """Return a row for each sentence, and a column for each field of Odds."""
    features, lengths = word_features(sentences.words, weights.vocabulary), sentences.lengths
    sums = _summed(weights["sentence_words"], features, sentences.edges)
    odds: Floats = (
        sums / np.sqrt(lengths)[:, None] + weights["sentence_lengths"][np.minimum(lengths, LONGEST)]
    )
    return odds * STEP


def word_features(words: Words, vocabulary: Vocabulary) -> Ints:
    """Return each word's rows in the table: that of its vector, and then hashed ones."""
    return _features(words, len(vocabulary.vectors))


@compiled
def _features(words: Words, first_hashed: int) -> Ints:
    rows = np.empty((len(words), 6), np.int32)
    last_token = before = two_before = np.int64(Shape.END.value)
    for at in range(len(words)):
        word = words[at]
        token, kind = np.int64(word.token), kind_of(word, _PATTERN_WEIGHT)
        hashes = (
            mixed(1, (token,)),
            mixed(2, (last_token, token)),
            mixed(3, (before, kind)),
            mixed(4, (before if before == Shape.END else two_before, before, kind)),
            mixed(5, (np.int64(word.shape), np.int64(word.weight))),
        )
        rows[at, 0] = word.vector
        for column, each in enumerate(hashes, 1):
            rows[at, column] = first_hashed + each % HASHED
        last_token, before, two_before = token, kind, before
    return rows


@compiled
def _summed(table: Ints, features: Ints, edges: Ints) -> Ints:
    sums = np.zeros((len(edges) - 1, table.shape[1]), np.int32)
    for sentence in range(len(sums)):
        for at in range(edges[sentence], edges[sentence + 1]):
            for row in features[at]:
                for column in range(table.shape[1]):
                    sums[sentence, column] += table[row, column]
    return sums


@compiled
def kind_of(word: Any, heaviest: int) -> Any:
    """Return a common word's token, or any other word's shape."""
    return np.int64(word.token if word.weight <= heaviest and word.shape != Shape.NAME else word.shape)


@compiled
def mixed(seed: int, values: tuple[Any, ...]) -> int:
    """Hash some numbers of up to 32 bits to 24 bits."""
    value = seed * 0x632BE5AB & 0xFFFF_FFFF
    for each in values:
        value = (value ^ value >> 15 ^ each) * 0x9E3779B1 & 0xFFFF_FFFF
    return value >> 8
