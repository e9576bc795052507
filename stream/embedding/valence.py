"""Valence from text, for episodes that bring none."""

from bisect import bisect_right
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

# VADER's time grows with the square of the number of words.
MAX_CHARACTERS = 2000


def estimate_valence(text: str) -> float:
    """VADER's compound score, in -1..1, of the first 2,000 characters. An emoji counts as its name."""
    return _compound(text[:MAX_CHARACTERS])


@lru_cache(maxsize=4096)
def _compound(text: str) -> float:
    analyzer = _analyzer()
    if not text.isascii():
        # VADER spells each emoji out, which would multiply the words past the bound.
        spelled_lengths = list(accumulate(len(analyzer.emojis.get(each, each)) for each in text))
        text = text[: bisect_right(spelled_lengths, MAX_CHARACTERS)]
    return float(analyzer.polarity_scores(text)["compound"])


@cache
def _analyzer() -> Any:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer()
