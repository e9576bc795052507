"""A batch as the signals see it. What several of them need is worked out once."""

from collections.abc import Callable
from functools import cached_property
from math import acos, pi
from typing import NamedTuple

import numpy as np

from stream.baseline.familiar import NEIGHBOURS
from stream.baseline.model import Baseline
from stream.scoring.arrays import QUANTUM, Floats, Ints
from stream.scoring.fingerprints import FINGERPRINT_BITS
from stream.scoring.observations import Observations
from stream.scoring.words import FILLER, idle_heartbeats, words_of

# Two episodes are repeats when their angle is under this share of the tenant's usual angle.
_REPEAT_ANGLE = 0.2
# Or under this share of the angle to history, so that one new error with ever new numbers fades too.
_VARIATION_ANGLE = 0.45
_LEAST_ANGLE = 0.13
_EXEMPLARS_PER_NEIGHBOUR = 50
_LEAST_SPREAD = 0.1
_FEW_ROWS = 4


class Scene:
    def __init__(self, seen: Observations, parts: Floats, baseline: Baseline | None) -> None:
        self.seen, self.parts, self.baseline = seen, parts, baseline
        self.familiar = familiar = baseline.familiar if baseline else None
        # Exemplars, where there are some and the batch has vectors to compare with them.
        self.compared = familiar if familiar and familiar.exemplars and seen.has_vector.any() else None
        # Some models keep all their vectors close together. Distances are taken relative to this.
        self.spread = max(familiar.spread, _LEAST_SPREAD) if familiar and familiar.exemplars else 1.0
        self.words = [words_of(each.content) if each.content else [] for each in seen.episodes]
        self.distinct = list(map(set, self.words))
        self.terms = [words - FILLER for words in self.distinct]
        self.word_counts = np.array(list(map(len, self.words)))
        self.term_counts = np.array(list(map(len, self.terms)))
        self.only_filler = (self.word_counts > 0) & (self.term_counts == 0)
        self.only_filler[idle_heartbeats(self.distinct)] = True

    @cached_property
    def similarities(self) -> Floats:
        """To each exemplar, times QUANTUM squared."""
        assert self.compared
        vectors, columns = self.seen.vectors, self.compared.columns
        # BLAS first copies the exemplars for a matrix product, which a few rows do not repay.
        return (vectors[:, None] @ columns)[:, 0] if len(vectors) <= _FEW_ROWS else vectors @ columns

    @cached_property
    def distances(self) -> Floats:
        """The mean cosine distance to the nearest exemplars, where there is a vector."""
        assert self.compared
        count = min(NEIGHBOURS, 1 + len(self.compared.exemplars) // _EXEMPLARS_PER_NEIGHBOUR)
        closest = np.partition(self.similarities, -count, axis=1)[:, -count:]
        distances: Floats = np.maximum(1 - closest.sum(axis=1, dtype=float) / (count * QUANTUM**2), 0)
        return distances * self.seen.has_vector

    @cached_property
    def repeats(self) -> Ints:
        """How many of its agent's last 64 episodes each one all but repeats."""
        angle: float | Floats = max(_REPEAT_ANGLE * acos(1 - self.spread), _LEAST_ANGLE)
        if self.compared:
            to_history = np.arccos(1 - np.minimum(self.distances, 1))
            angle = np.maximum(angle, _VARIATION_ANGLE * to_history)[:, None]
        counts: Ints = (self.seen.fingerprint_distances <= angle * FINGERPRINT_BITS / pi).sum(axis=1)
        return counts

    def along(self, direction: Floats, vectors: Floats | None = None) -> Floats:
        """Exact dot products with one of the baseline's vectors, on the scale of unit vectors."""
        return np.divide(
            (self.seen.vectors if vectors is None else vectors) @ direction, QUANTUM**2, dtype=float
        )


class Signal(NamedTuple):
    """One way in which an episode can surprise.

    `measure` gives each episode a strength: 0 for none, about 1 for an ordinary one, 3 for one in twenty,
    NaN where it cannot tell. `explain` gives the reason for a row in which this signal leads.
    """

    weight: float
    measure: Callable[[Scene], Floats]
    explain: Callable[[Scene, int], str]
    # The most that it can count, in nats. A low one keeps a mere hint from making a key moment.
    ceiling: float = np.inf
    # The most that it can count for each unit of strength, however rare that strength is.
    gain: float = 1e6
    # Whether it can speak of a text that is only filler, such as "Got it".
    hears_filler: bool = False
    # From its strengths in a tenant's history, the share of its weight that it deserves there.
    relevance: Callable[[Floats], float] | None = None
