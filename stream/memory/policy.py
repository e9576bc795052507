"""A tenant's own part of the gate: what its labels change, and its optional budget."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream.arrays import Floats
from stream.memory.index import Sentence
from stream.memory.weights import shipped_weights
from stream.memory.words import VECTOR_SCALE, vector_of
from stream.schema.episode import Role

_QUANTILES = np.linspace(0, 1, 101)
# A label asks for odds this far on its side of the threshold. A smaller shift than the second is ignored,
# so that messages unlike the labelled ones keep their answers.
_MARGIN, _LEAST_SHIFT = 1.5, 1.0
# All of the unlabelled history counts as this many labels that ask for no change.
_HISTORY_WEIGHT, _RIDGE = 4.0, 0.15


class Adjustment(Struct, frozen=True, eq=False):
    """The gate's section of a baseline."""

    quantiles: Floats  # the percentiles of the history's odds
    direction: Floats | None = None  # what each of `features_of` adds to a message's odds


class Policy(NamedTuple):
    direction: Floats | None
    budget: float | None  # the odds from which a message is within it

    @classmethod
    def of(cls, adjustment: Adjustment | None, remembered_share: float | None) -> "Policy | None":
        if adjustment is None or (adjustment.direction is None and remembered_share is None):
            return None
        budget = remembered_share and float(np.interp(1 - remembered_share, _QUANTILES, adjustment.quantiles))
        return cls(adjustment.direction, budget)

    def shift(self, sentences: Sequence[Sentence], role: Role | None) -> float:
        if self.direction is None:
            return 0.0
        return float(_shifts(features_of(sentences, role)[None], self.direction)[0])


def features_of(sentences: Sequence[Sentence], role: Role | None) -> Floats:
    """Describe a message by its mean vector, apart for the assistant and for all others."""
    vectors = shipped_weights().vocabulary.vectors
    total = np.array([vector_of(each.read(), vectors) for each in sentences], np.float64).sum(axis=0)
    unit = total / max(float(np.sqrt(total @ total)), VECTOR_SCALE)
    return np.concatenate([unit * (role == "assistant"), unit * (role != "assistant")])


def fit_adjustment(features: Floats | None, odds: Floats, wanted: Floats, threshold: float) -> Adjustment:
    """Fit by ridge regression the shift that puts labelled messages right and leaves the others alone.

    `wanted` is 1 for a message to keep, 0 for one to skip, and NaN where there is no label.
    """
    labelled, direction = ~np.isnan(wanted), None
    is_wrong = labelled & ((odds >= threshold) != (wanted == 1))
    if features is not None and is_wrong.any():
        needed = is_wrong * (threshold - odds + np.where(wanted == 1, 1, -1) * (_MARGIN + _LEAST_SHIFT))
        weights = np.where(labelled, 1, _HISTORY_WEIGHT / max((~labelled).sum(), _HISTORY_WEIGHT))
        weighted = features.T * weights
        direction = np.linalg.solve(weighted @ features + _RIDGE * np.eye(len(weighted)), weighted @ needed)
        odds = odds + _shifts(features, direction := direction.round(4))
    return Adjustment(np.quantile(odds, _QUANTILES, method="higher").round(3), direction)


def _shifts(features: Floats, direction: Floats) -> Floats:
    raw = (features * direction).sum(axis=1)
    return np.asarray(raw - np.clip(raw, -_LEAST_SHIFT, _LEAST_SHIFT)).round(3)
