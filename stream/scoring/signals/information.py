"""Information gained: words that the tenant's history never had."""

from itertools import chain

import numpy as np

from stream.scoring.arrays import Floats
from stream.scoring.scene import Scene, Signal
from stream.scoring.words import vocabulary_places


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
    return "Expected known names and terms, but this brings words that history has not had."


SIGNAL = Signal(1.0, measure, explain)
