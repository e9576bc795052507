"""The pair model: small networks that tell whether a statement makes an earlier one untrue.

They see which words the two share and where they differ, so what they learn carries over to other subjects.
In the arrays here, side 0 is the later sentence and side 1 the earlier.
"""

from math import log1p, tanh
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream.arrays import Flags, Floats, Ints
from stream.compiled import compiled
from stream.memory.index import Sentence
from stream.memory.weights import DENIALS, PAIR_INPUTS, STEP, Weights
from stream.memory.words import (
    TERM_WEIGHT,
    VECTOR_SCALE,
    WORD,
    Shape,
    Words,
    add_word,
    product,
    unit_vectors,
)
from stream.memory.worth import kind_of, mixed

# A third each are for common words and shapes, for pairs of those, and for all words.
HASHED = 3 << 14
# The networks' inputs are whole multiples of the first. Each hashed word counts as the second.
INPUT_STEP, FOR_A_WORD = 1 / 64, 0.5
_VECTOR_PARTS, _NEAR = 24, 4
# The last of the numbers are this many parts of vectors.
MEANINGS = 3 * _VECTOR_PARTS
# Where each group of numbers starts.
_CLASSES, _NEIGHBOURS, _SWAPS, _SURROUNDINGS, _CIRCUMSTANCES, _COSINES = 33, 67, 75, 79, 86, 95
_NUMBERS = _COSINES + 4 + MEANINGS
# A word up to this weight stands for itself in a pattern.
_PATTERN_WEIGHT = 8
_SECOND_OPINION_ODDS = -0.5
_CONVERSATION_SECONDS = 3600
_SHAPES = len(Shape)
_COUNTED_SHAPES = tuple(
    map(int, (Shape.PLAIN, Shape.UNKNOWN, Shape.NAME, Shape.NUMBER, Shape.DATE, Shape.CODE))
)


class Pair(Struct, gc=False):
    later: Sentence
    earlier: Sentence
    score: float  # of the match in the index
    behind: float  # the best match's score
    rank: int
    crowd: int  # how many sentences match nearly as well, as those of a habit do
    turns: int  # between the two
    seconds: float


def pair_odds(pair: Pair, weights: Weights) -> tuple[float, float]:
    """Return two log odds: that the later changes the earlier, and that it replaces it all."""
    return _odds(pair.later.words + pair.earlier.words, _circumstances(pair), *weights.pair_model)


def pair_features(pair: Pair, weights: Weights) -> tuple[Ints, Ints]:
    """Return the pair's numbers, in steps of INPUT_STEP, and its hashed words."""
    packed = pair.later.words + pair.earlier.words
    numbers, words = _features(packed, _circumstances(pair), weights["vectors"], weights["classes"])
    return numbers[:_NUMBERS], words


def _circumstances(pair: Pair) -> tuple[float, ...]:
    later, earlier = pair.later, pair.earlier
    return (
        1.0 if later.text[-1] == "?" else 0.0,
        1.0 if earlier.text[-1] == "?" else 0.0,
        tanh(later.odds / 3),
        tanh(earlier.odds / 3),
        2.0 * pair.score,
        4.0 * pair.behind,
        log1p(pair.rank),
        log1p(pair.crowd),
        2 / max(pair.turns, 1) if pair.seconds < _CONVERSATION_SECONDS else 0.0,
    )


@compiled
def _odds(
    packed: bytes,
    circumstances: tuple[float, ...],
    vectors: Ints,
    classes: Ints,
    rows: Ints,
    tables: Ints,
    networks: NDArray[Any],
) -> tuple[float, float]:
    numbers, words = _features(packed, circumstances, vectors, classes)
    for at in range(len(words)):
        words[at] = rows[words[at]]
    changes = replaces = 0.0
    for count in range(len(networks)):
        own = _through(tables[count], networks[count], numbers, words)
        # One network's mistakes are seldom the others', so all of them judge what it might replace.
        if count == 0 and own[1] <= _SECOND_OPINION_ODDS:
            return own
        changes, replaces = changes + own[0], replaces + own[1]
    return changes / len(networks), replaces / len(networks)


@compiled
def _through(table: Ints, network: Any, numbers: Ints, words: Ints) -> tuple[float, float]:
    """Run one network. All its sums are exact, and so the same on every machine."""
    first, matrix = np.zeros(table.shape[1], np.int32), network.input
    for word in words:
        for unit in range(len(first)):
            first[unit] += table[word, unit]
    for unit in range(len(first)):
        of_words = (first[unit] * FOR_A_WORD + network.input_bias[unit]) / INPUT_STEP
        first[unit] = of_words + product(matrix, unit, numbers)
    second = _layer(first, STEP * INPUT_STEP, network.hidden, network.hidden_bias)
    odds = _layer(second, STEP, network.output, network.output_bias)
    return odds[0] * STEP, odds[1] * STEP


@compiled
def _layer(inputs: Any, scale: float, matrix: Ints, bias: Ints) -> Floats:
    outputs = np.empty(len(bias))
    for unit in range(len(bias)):
        outputs[unit] = bias[unit]
    for row, value in enumerate(inputs):
        for unit in range(len(bias) if value > 0 else 0):
            outputs[unit] += value * scale * matrix[row, unit]
    return outputs


@compiled
def _features(
    packed: bytes, circumstances: tuple[float, ...], vectors: Ints, classes: Ints
) -> tuple[Ints, Ints]:
    words, cut = np.frombuffer(packed, WORD), 1
    while words[cut - 1].shape != Shape.END:
        cut += 1
    is_shared, is_leading = np.zeros(len(words), np.bool_), np.zeros(len(words), np.bool_)
    for later in range(cut):
        for earlier in range(cut, len(words)):
            if words[later].term == words[earlier].term:
                is_shared[later] = is_shared[earlier] = True
    # A difference before the first shared term is mostly one of the subject.
    for start, end in ((0, cut), (cut, len(words))):
        for at in range(start, end):
            if is_shared[at] and words[at].weight >= TERM_WEIGHT:
                break
            is_leading[at] = not is_shared[at]

    numbers = np.zeros(_NUMBERS)
    _count(numbers, words, cut, is_shared, is_leading)
    _mark_classes(numbers[_CLASSES:], words, cut, is_shared, classes)
    _count_neighbours(numbers[_NEIGHBOURS:], words, cut, is_shared)
    _mark_swaps(numbers[_SWAPS:], words, cut, is_shared)
    _weigh_surroundings(numbers[_SURROUNDINGS:], words, cut, is_shared)
    for at, each in enumerate(circumstances):
        numbers[_CIRCUMSTANCES + at] = each
    _compare_meanings(numbers[_COSINES:], words, cut, is_shared, vectors)
    steps = np.zeros(PAIR_INPUTS, np.int16)
    for at in range(_NUMBERS):
        steps[at] = np.int32(np.rint(numbers[at] / INPUT_STEP))
    return steps, _hashed(words, cut, is_shared, is_leading, classes)


@compiled
def _hashed(words: Words, cut: int, is_shared: Flags, is_leading: Flags, classes: Ints) -> Ints:
    hashed, third, before = np.empty(3 * len(words), np.int32), HASHED // 3, 0
    for at in range(len(words)):
        word, place = words[at], 4 * (at >= cut) + 2 * is_leading[at] + is_shared[at]
        # A word of a class, such as relatives or places, stands for its class.
        kind = 8 * (np.int64(classes[word.token]) << 16 or kind_of(word, _PATTERN_WEIGHT)) + place
        hashed[3 * at] = mixed(1, (kind,)) % third
        hashed[3 * at + 1] = mixed(2, (0 if at == cut else before, kind)) % third + third
        hashed[3 * at + 2] = mixed(3, (np.int64(word.token), place & 5)) % third + 2 * third
        before = kind
    return hashed


@compiled
def _count(out: Floats, words: Words, cut: int, is_shared: Flags, is_leading: Flags) -> None:
    """Count what only the later has, what they share and what only the earlier has, by shape and weight."""
    by_shape, totals = np.zeros((4, _SHAPES)), np.zeros((4, 4))
    sizes, mass, rare, leading = totals[0], totals[1], totals[2], totals[3]
    for at in range(len(words)):
        part, weight = 2 * (at >= cut) + is_shared[at], float(words[at].weight)
        by_shape[part, words[at].shape] += weight >= TERM_WEIGHT
        sizes[part] += 1
        mass[part] += weight
        rare[part] += weight**4
        leading[part // 2] += weight * is_leading[at]
    for part in range(3):
        for column, shape in enumerate(_COUNTED_SHAPES):
            out[6 * part + column] = log1p(by_shape[part, shape])
        out[18 + part], out[21 + part] = log1p(sizes[part] / 2), log1p(mass[part] / 8)
        out[26 + part] = np.sqrt(np.sqrt(rare[part])) / 8
    for side in range(2):
        out[24 + side] = log1p(leading[side] / 8)
        for start, each in ((29, sizes), (31, mass)):
            out[start + side] = 3 * (each[2 * side + 1] / (each[2 * side] + each[2 * side + 1] + 1))


@compiled
def _mark_classes(out: Floats, words: Words, cut: int, is_shared: Flags, classes: Ints) -> None:
    """Mark the classes of each side's own words, and whether a denial is all that sets the two apart."""
    size, mark = DENIALS + 1, 1.5
    rest = out[2 * size :]
    rest[1] = rest[2] = mark  # The side has no terms of its own.
    for at in range(len(words)):
        own, side = classes[words[at].token], int(at >= cut)
        if not is_shared[at] and (words[at].weight >= TERM_WEIGHT or own == DENIALS):
            out[side * size + own] = mark
            rest[1 + side] *= own == DENIALS
    if out[DENIALS] != out[size + DENIALS]:
        rest[0], rest[3], rest[4] = mark, rest[1], rest[2]
    for own in range(1, size):
        rest[4 + own] = min(out[own], out[size + own])


@compiled
def _count_neighbours(out: Floats, words: Words, cut: int, is_shared: Flags) -> None:
    """Count the differing terms that stand where one of the other sentence does: after or before one word."""
    rows = [at for at in range(len(words)) if not is_shared[at] and words[at].weight >= TERM_WEIGHT]
    for at in rows:
        kind = is_value = int(words[at].shape >= Shape.NUMBER)
        for step, bit in ((-1, 2), (1, 4)):
            for other in rows:
                if not is_shared[at + step]:
                    break
                is_alike = (other < cut) != (at < cut) and (words[other].shape >= Shape.NUMBER) == is_value
                if is_alike and words[other + step].term >> 1 == words[at + step].term >> 1:
                    kind |= bit
        # Of the later sentence those with such a neighbour count, and of the earlier those without.
        if (at < cut) == (kind >= 2):
            out[(kind - 2) % 8] += 1
    for kind in range(8):
        out[kind] = log1p(out[kind])


@compiled
def _mark_swaps(out: Floats, words: Words, cut: int, is_shared: Flags) -> None:
    """Mark a word that is swapped for another between the same two words, and a difference after it.

    The first of two such differences mostly says which thing is meant, as in a flight to or from a town.
    """
    # Each sentence ends with an END, which is shared. So the first word of all has one before it too.
    rows = [
        at
        for at in range(len(words))
        if not is_shared[at] and is_shared[at - 1] and is_shared[at + 1] and words[at].form
    ]
    found = np.zeros((2, 4))
    for at in rows:
        for other in rows:
            between = words[other - 1].term, words[other + 1].term
            if (other < cut) != (at < cut) and between == (words[at - 1].term, words[at + 1].term):
                is_followed = False
                for after in range(at + 1, cut if at < cut else len(words)):
                    is_followed |= not is_shared[after] and words[after].weight >= TERM_WEIGHT
                found[int(at >= cut), 2 * is_followed + (words[at].shape >= Shape.NUMBER)] = 3
                break
    for kind in range(4):
        out[kind] = min(found[0, kind], found[1, kind])


@compiled
def _weigh_surroundings(out: Floats, words: Words, cut: int, is_shared: Flags) -> None:
    """Weigh the shared words around a differing word, name or value, and in runs."""
    found = np.zeros((2, 4))
    for side, (start, end) in enumerate(((0, cut), (cut, len(words)))):
        for at in range(start, end):
            word = words[at]
            if is_shared[at]:
                found[side, 3] += word.weight * (at > start and is_shared[at - 1])
            elif word.weight >= TERM_WEIGHT:
                around, kind = 0, int(word.shape >= Shape.NAME) + int(word.shape >= Shape.NUMBER)
                for near in range(max(at - _NEAR, start), min(at + _NEAR + 1, end)):
                    around += words[near].weight * is_shared[near]
                found[side, kind] = max(found[side, kind], around)
    for kind in range(4):
        out[kind] = log1p(min(found[0, kind], found[1, kind]) / 6)
    for kind in range(3):
        out[4 + kind] = log1p(max(found[0, kind], found[1, kind]) / 6)


@compiled
def _compare_meanings(out: Floats, words: Words, cut: int, is_shared: Flags, vectors: Ints) -> None:
    """Give how alike the parts of the pair are, and roughly what each part is about."""
    sums = np.zeros((5, vectors.shape[1]), np.int32)
    new, old, shared, later, earlier = 0, 1, 2, 3, 4
    for at in range(len(words)):
        if words[at].weight:
            own = (shared if at < cut else earlier) if is_shared[at] else new if at < cut else old
            add_word(sums, own, words[at], vectors)
    for part in range(sums.shape[1]):
        sums[later, part] = sums[new, part] + sums[shared, part]
        sums[earlier, part] += sums[old, part]
    units = unit_vectors(sums)
    for at, (one, other) in enumerate(((new, old), (later, earlier), (new, shared), (old, shared))):
        out[at] = product(units, one, units[other]) * (2 / VECTOR_SCALE**2)
    for row in range(3):
        for part in range(_VECTOR_PARTS):
            out[4 + row * _VECTOR_PARTS + part] = units[row, part] * (2 / VECTOR_SCALE)
