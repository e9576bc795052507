"""Information gained: words that the tenant's history never had."""

from itertools import chain

import numpy as np

from stream.scoring.arrays import Floats
from stream.scoring.scene import Scene, Signal
from stream.scoring.words import vocabulary_places

_MOST_NAMED = 3


def measure(scene: Scene) -> Floats:
    if not scene.familiar or not len(scene.familiar.vocabulary):
        return np.full(len(scene.seen), np.nan)
    terms = list(chain.from_iterable(scene.terms))
    # Numbers and identifiers are always new, and so tell nothing.
    new = np.frombuffer(bytes(map(bytes.isalpha, terms)), np.uint8) > scene.familiar.knows(
        vocabulary_places(terms)
    )
    counts = np.bincount(
        np.repeat(np.arange(len(scene.seen)), scene.term_counts)[new], minlength=len(scene.seen)
    )
    return np.where(scene.word_counts > 0, np.sqrt(counts), np.nan)


def explain(scene: Scene, row: int) -> str:
    assert scene.familiar
    # Words outside ASCII are held in a form that cannot be shown.
    new = [term for term in scene.terms[row] if not scene.familiar.knows_word(term) and term.isalpha()]
    longest = sorted(sorted(filter(bytes.islower, new)), key=len, reverse=True)[:_MOST_NAMED]
    named = f" ({b', '.join([word[:30] for word in longest]).decode()})" if longest else ""
    return f"Expected known names and terms, but this brings new ones{named}."


SIGNAL = Signal(1.0, measure, explain)
