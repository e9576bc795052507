"""novelty_score: the fixed four-part formula. A part that cannot be computed is 0."""

import numpy as np

from stream.baseline.model import Baseline
from stream.events.outputs import Source
from stream.scoring.arrays import Floats
from stream.scoring.observations import Observations

SOURCES: tuple[Source, ...] = ("semantic", "emotional", "pattern", "contextual")
WEIGHTS = np.array([0.30, 0.25, 0.25, 0.20])
HIGH_NOVELTY = 0.7

_SATURATING_DISTANCE = 0.5
_LEAST_DEVIATION = 0.01
_LEAST_VALENCES = 3


def novelty_parts(seen: Observations, baseline: Baseline | None) -> Floats:
    """A row for each episode, a column for each of SOURCES, all from 0 to 1."""
    parts = np.zeros((len(seen), len(SOURCES)))
    parts[:, 1] = _emotional_surprise(seen, baseline)
    if baseline:
        likelihood = baseline.sequence.probabilities(seen.previous_types, seen.types)
        parts[:, 2] = np.where(seen.window_size > 0, 1 - likelihood, 0)
        if len(baseline.topics) and seen.has_vector.any():
            parts[:, 0], parts[:, 3] = _distances(seen, baseline)
    return parts


def novelty_scores(parts: Floats) -> Floats:
    """The weighted sum.

    >>> novelty_scores(np.array([[0.90, 0.85, 0.95, 0.78]])).round(3).tolist()
    [0.876]
    """
    scores: Floats = (parts * WEIGHTS).sum(axis=1)
    return scores


def _distances(seen: Observations, baseline: Baseline) -> tuple[Floats, Floats]:
    """The semantic and the contextual part, from one product with the topics and the contexts present."""
    place_of: dict[str, int] = {}
    places = np.array([place_of.setdefault(episode.context, len(place_of)) for episode in seen.episodes])
    blocks = [baseline.topics, *(baseline.contexts.get(name, baseline.topics[:0]) for name in place_of)]
    similarities = seen.units @ np.concatenate(blocks).T
    sizes = np.array([len(block) for block in blocks])
    nearest_topic = similarities[:, : sizes[0]].max(axis=1)
    semantic = np.clip((1 - nearest_topic) / _SATURATING_DISTANCE, 0, 1)

    first, count = (np.cumsum(sizes) - sizes)[places + 1], sizes[places + 1]
    # A context with fewer centroids than the others repeats its last one.
    columns = first[:, None] + np.minimum(np.arange(max(count.max(), 1)), count[:, None] - 1)
    best = np.take_along_axis(similarities, columns, axis=1).max(axis=1)
    contextual = np.where(count > 0, np.clip(1 - best, 0, 1), 0)
    return semantic * seen.has_vector, contextual * seen.has_vector


def _emotional_surprise(seen: Observations, baseline: Baseline | None) -> Floats:
    usual = baseline.emotion.valence if baseline else None
    usual_mean, usual_deviation = (usual.mean, usual.deviation) if usual else (np.nan, np.nan)
    known = ~np.isnan(seen.window_valences)
    count = known.sum(axis=1)
    divisor = np.maximum(count, 1)
    mean = np.where(known, seen.window_valences, 0).sum(axis=1) / divisor
    spread = np.sqrt((np.where(known, seen.window_valences - mean[:, None], 0) ** 2).sum(axis=1) / divisor)
    enough = count >= _LEAST_VALENCES
    centre = np.where(enough, mean, usual_mean)
    deviation = np.where(enough & (spread >= _LEAST_DEVIATION), spread + _LEAST_DEVIATION, usual_deviation)
    score = np.minimum(np.abs(seen.valences - centre) / np.maximum(deviation, _LEAST_DEVIATION) / 2, 1)
    return np.where(np.isnan(score), 0, score)
