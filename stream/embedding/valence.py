"""Valence from text, for episodes that have none.

The values are exactly VADER's compound scores. Its own code applies every rule to every word in Python.
Here its lexicon and constants are used, and the common rules are compiled loops over a whole batch.
"""

import struct
from collections.abc import Sequence
from functools import cache
from string import punctuation
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vaderSentiment import vaderSentiment as vader

from stream.arrays import Floats, Ints
from stream.compiled import compiled
from stream.text.word_table import WordTable

MAX_CHARACTERS = 2000
# Only the names of emojis can make more words of that many characters.
_MOST_WORDS = MAX_CHARACTERS // 2

_WORD = np.dtype([("number", "<u2"), ("is_upper", "<u2"), ("exclamations", "<u2"), ("questions", "<u2")])
_pack = struct.Struct("<4H").pack
# The first stands for any word that VADER does not know, and the second for any such word with "n't".
_RULE_WORDS = "_ n't no or nor but kind of never so this without doubt least at very"
_OTHER, _CONTRACTION, _NO, _OR, _NOR, _BUT, _KIND, _OF, _NEVER, _SO, _THIS = range(11)
_WITHOUT, _DOUBT, _LEAST, _AT, _VERY = range(11, 16)
# What the lexicon has for a word. One without a valence has NaN.
_ENTRY = np.dtype(
    [("valence", "f8"), ("boost", "f8"), ("negates", "?"), ("hints_at_phrase", "?")], align=True
)
_NEGATION, _EMPHASIS = vader.N_SCALAR, vader.C_INCR
_BOOST_SHARES = 1.0, 0.95, 0.9  # by distance
_FOR_AN_EXCLAMATION, _FOR_QUESTIONS = 0.292, (0.0, 0.0, 2 * 0.18, 3 * 0.18, 0.96)


def estimate_valences(texts: Sequence[str]) -> list[float]:
    """Return VADER's compound score, in -1..1, of each text's first 2,000 characters.

    >>> estimate_valences(["It is not VERY good!", "The build ran."])
    [-0.5357, 0.0]
    """
    return _estimator().compounds(texts)


class _Estimator:
    def __init__(self) -> None:
        analyzer = self._analyzer = vader.SentimentIntensityAnalyzer()
        self._emojis = {ord(each): f" {name}" for each, name in analyzer.emojis.items() if len(each) == 1}
        phrases = [each.split() for each in (*vader.BOOSTER_DICT, *vader.SPECIAL_CASES)]
        known = [*_RULE_WORDS.split(), *vader.NEGATE, *(word for phrase in phrases for word in phrase)]
        self._words = list(dict.fromkeys([*known, *analyzer.lexicon]))
        self._numbers = {word: number for number, word in enumerate(self._words)}
        # A phrase cannot occur without its longest word.
        hints = {max(each, key=len) for each in phrases if len(each) > 1}
        valences, boosts, negations = analyzer.lexicon, vader.BOOSTER_DICT, set(vader.NEGATE)
        entries = [
            (
                valences.get(word, np.nan),
                boosts.get(word, 0),
                word in negations or "n't" in word,
                word in hints,
            )
            for word in self._words
        ]
        self._lexicon, self._table = np.array(entries, _ENTRY), WordTable(self._describe, _WORD)

    def compounds(self, texts: Sequence[str]) -> list[float]:
        heads = [text[:MAX_CHARACTERS].encode("utf-8", "replace") for text in texts]
        words, edges = self._table.read(heads).first(_MOST_WORDS)
        valences, near_phrases = _in_context(words, edges, self._lexicon)
        for at, end in near_phrases:
            spelled = [self._words[number] for number in words["number"][at - 3 : min(at + 3, end)].tolist()]
            valences[at] = self._analyzer._special_idioms_check(valences[at], spelled, 3)
        compounds: list[float] = _compounds(valences, words, edges).round(4).tolist()
        return compounds

    def _describe(self, raw: bytes) -> bytes:
        if raw.isalpha():
            return _pack(self._numbers.get(raw.decode().lower(), _OTHER), raw.isupper(), 0, 0)
        text, records = raw.decode(), b""
        for token in (text if raw.isascii() else text.translate(self._emojis)).split():
            # A token with little more than punctuation is probably an emoticon.
            word = stripped if len(stripped := token.strip(punctuation)) > 2 else token
            lowered = word.lower()
            number = self._numbers.get(lowered) or (_CONTRACTION if "n't" in lowered else _OTHER)
            records += _pack(number, word.isupper(), token.count("!"), token.count("?"))
        return records


@compiled
def _in_context(
    words: NDArray[Any], edges: Ints, lexicon: NDArray[Any]
) -> tuple[Floats, list[tuple[int, int]]]:
    """Rate each word by those before it. Also return the places near a phrase, each with its text's end."""
    valences, near_phrases = np.zeros(len(words)), []
    for text in range(len(edges) - 1):
        start, end = edges[text], edges[text + 1]
        # Capitals add emphasis unless the whole text is in capitals.
        emphasis = 0.0
        for at in range(start, end):
            emphasis = emphasis if words[at].is_upper else _EMPHASIS
        for at in range(start, end):
            entry = lexicon[words[at].number]
            if np.isnan(entry.valence) or entry.boost:
                continue
            valences[at] = _rated(words, at, start, end, emphasis, lexicon)
            if at - start >= 3 and np.isnan(lexicon[words[at - 3].number].valence):
                for near in range(at - 3, min(at + 3, end)):
                    if lexicon[words[near].number].hints_at_phrase:
                        near_phrases.append((at, end))
                        break
    return valences, near_phrases


@compiled
def _rated(
    words: NDArray[Any], at: int, start: int, end: int, emphasis: float, lexicon: NDArray[Any]
) -> float:
    first, second, third = (
        _number(words, at - 1, start, end),
        _number(words, at - 2, start, end),
        _number(words, at - 3, start, end),
    )
    valence: float = lexicon[words[at].number].valence
    if first == _NO or second == _NO or (third == _NO and first in (_OR, _NOR)):
        valence *= _NEGATION
    elif words[at].number == _NO and not np.isnan(lexicon[_number(words, at + 1, start, end)].valence):
        valence = 0.0
    if words[at].is_upper:
        valence += emphasis if valence > 0 else -emphasis
    for distance in range(1, min(at - start, 3) + 1):
        word = words[at - distance]
        if not np.isnan(lexicon[word.number].valence):
            continue
        boost = lexicon[word.number].boost * (-1 if valence < 0 else 1)
        if boost and word.is_upper:
            boost += emphasis if valence > 0 else -emphasis
        valence += boost * _BOOST_SHARES[distance - 1]
        is_stressed = first in (_SO, _THIS) and (distance == 3 or (distance == 2 and second == _NEVER))
        is_certain = word.number == _WITHOUT and distance > 1 and _DOUBT in (first, second)
        if is_stressed or (distance == 3 and third == _NEVER and second in (_SO, _THIS)):
            valence *= 1.25
        elif lexicon[word.number].negates and not is_certain:
            valence *= _NEGATION
    return valence


@compiled
def _number(words: NDArray[Any], at: int, start: int, end: int) -> Any:
    return np.int64(words[at].number if start <= at < end else _OTHER)


@compiled
def _compounds(valences: Floats, words: NDArray[Any], edges: Ints) -> Floats:
    compounds = np.empty(len(edges) - 1)
    for text in range(len(compounds)):
        start, end = edges[text], edges[text + 1]
        but, exclamations, questions, total = -1, 0, 0, 0.0
        for at in range(start, end):
            word = words[at]
            exclamations, questions = exclamations + word.exclamations, questions + word.questions
            but = at if but < 0 and word.number == _BUT else but
            if _number(words, at - 1, start, end) == _LEAST:
                valences[at] *= 1 if _number(words, at - 2, start, end) in (_AT, _VERY) else _NEGATION
            if word.number == _KIND and _number(words, at + 1, start, end) == _OF:
                valences[at] = 0
        for at in range(start, end if but >= 0 else start):
            # VADER weighs the first word that has this valence, which matters where two are equal.
            same = start
            while valences[same] != valences[at]:
                same += 1
            valences[same] *= 0.5 if same < but else 1.5
        for at in range(start, end):
            total += valences[at]
        total += np.sign(total) * (
            _FOR_AN_EXCLAMATION * min(exclamations, 4) + _FOR_QUESTIONS[min(questions, 4)]
        )
        compounds[text] = total / np.sqrt(total * total + 15)
    return compounds


_estimator = cache(_Estimator)
