"""surprise: novelty_score, calibrated against the tenant's history."""

from typing import NamedTuple

import numpy as np

from stream.baseline.model import Baseline
from stream.scoring.arrays import Floats, published
from stream.scoring.novelty import novelty_scores
from stream.scoring.observations import Observations
from stream.settings.scoring import ScoringSettings


class Appraisal(NamedTuple):
    """For each episode of a batch, in its published form."""

    surprise: list[float]
    signals: list[dict[str, float]]
    reasons: list[str]


def appraise(
    seen: Observations, parts: Floats, baseline: Baseline | None, settings: ScoringSettings
) -> Appraisal:
    novelty = surprise = novelty_scores(parts)
    if baseline:
        below = np.searchsorted(baseline.novelty_quantiles, novelty - 1e-6) / len(baseline.novelty_quantiles)
        surprise = np.interp(below, [0, 1 - settings.flagged_share, 1], [0, 0.7, 1])
    values = published(surprise).tolist()
    reasons = ["Unlike this tenant's history." if value >= 0.7 else "As expected." for value in values]
    return Appraisal(values, [{"novelty": value} for value in values], reasons)
