"""The signals that compare an episode's subject with the tenant's history and with its conversation."""

import numpy as np

from stream.arrays import Floats, cosines
from stream.scoring.features.agent_table import WINDOW_SIZE
from stream.scoring.features.batch import BatchFeatures
from stream.scoring.features.fingerprints import FINGERPRINT_BITS, NO_FINGERPRINT
from stream.scoring.signal import Signal

_RARE_FROM_HISTORY = 0.75
_LEAST_SEEN = 3
_OPEN, _OPEN_WIDTH, _LEAST_IF_OPEN = 2.0, 0.8, 0.3
_DISTANCE_OF_BITS = 1 - np.cos(np.pi * np.minimum(np.arange(256) / FINGERPRINT_BITS, 0.5))


class Unfamiliar(Signal):
    """Rises for content far from the tenant's exemplars and the conversation's recent episodes."""

    name = "unfamiliar"
    weight = 1.25

    def measure(self, batch: BatchFeatures) -> Floats:
        bits = batch.seen.fingerprint_distances
        to_history, recent = batch.neighbours.distances, _DISTANCE_OF_BITS[bits.min(axis=1)]
        # Fingerprints are rough: one counts only where it is clearly nearer, and at most halves the distance.
        with_history = np.maximum(np.minimum(to_history, 3 * recent), to_history / 2)
        without = np.where(bits[:, -_LEAST_SEEN] == NO_FINGERPRINT, np.nan, recent)
        distance = np.where(batch.is_compared, with_history, without)
        return np.where(
            batch.seen.has_vector, 3 * (distance / batch.spread / _RARE_FROM_HISTORY) ** 2, np.nan
        )

    def relevance(self, strengths: Floats) -> float:
        """Lower the weight if most episodes are far from all of history, as in open conversation."""
        return float(np.clip((_OPEN - strengths.mean()) / _OPEN_WIDTH, _LEAST_IF_OPEN, 1))

    def explain(self, batch: BatchFeatures, row: int) -> str:
        if not batch.is_compared[row]:
            return "Expected something like the recent episodes, but this resembles none of them."
        nearest = batch.reference_of(row).exemplars[batch.neighbours.nearest[row]]
        episode = batch.seen.episodes[row]
        # Nothing of one agent or person goes out in another's results, where erasure would not reach it.
        # Without a user_id, each session may be another person's.
        is_own = (nearest.agent_id, nearest.user_id) == (episode.agent_id, episode.user_id)
        if nearest.excerpt and is_own and (episode.user_id is not None or episode.session_id is None):
            words = nearest.excerpt.rstrip(".")
            return f"Expected familiar content, but history has nothing closer than “{words}”."
        return "Expected familiar content, but history has nothing close."


_RARE_FROM_WINDOW, _POWER = 1.1, 4
_COHERENT, _LEAST_IF_INCOHERENT = 0.15, 0.2
# Keeps a stream that never leaves the centre from having a direction made of noise.
_STEADYING = 0.005
# A question tends to open a subject, and an answer stays on it even in other words.
_QUESTION_STEP = 0.1


class Shift(Signal):
    """Rises when an episode turns away from the subject of its conversation's window."""

    name = "shift"
    weight = 1.0

    def measure(self, batch: BatchFeatures) -> Floats:
        seen = batch.seen
        recent = seen.recent_vectors.astype(np.float32)
        along_centre = np.zeros((3, len(seen)))
        for rows, familiar in batch.compared:
            centre = familiar.centre
            along_centre[0, rows], along_centre[1, rows] = seen.vectors[rows] @ centre, recent[rows] @ centre
            along_centre[2, rows] = centre @ centre
        # The cosine with history's centre taken from both sides, expanded so that every product is exact.
        here, there, middle = cosines(along_centre)
        product = cosines(np.vecdot(seen.vectors, recent)) + _STEADYING + (middle - here - there)
        own = 1 + _STEADYING + (middle - 2 * here)
        theirs = cosines(np.vecdot(recent, recent)) + _STEADYING + (middle - 2 * there)
        distance = np.maximum(1 - product / np.sqrt(own * theirs), 0)
        distance *= 1 + _QUESTION_STEP * (seen.asks.astype(float) - seen.answers)
        return np.where(seen.has_recent, 3 * (distance / _RARE_FROM_WINDOW) ** _POWER, np.nan)

    def relevance(self, strengths: Floats) -> float:
        """Lower the weight if episodes are no nearer to their window than to others, so all are shifts."""
        closeness = 1 - _RARE_FROM_WINDOW * np.mean((strengths / 3) ** (1 / _POWER))
        return float(np.clip(closeness / _COHERENT, _LEAST_IF_INCOHERENT, 1))

    def explain(self, batch: BatchFeatures, row: int) -> str:
        return "Expected more on the subject of the last few episodes, but this turns to another."


class Opening(Signal):
    """Marks the first episodes after a pause, which set the subject for the rest."""

    name = "opening"
    weight = 0.4
    ceiling = 2

    def measure(self, batch: BatchFeatures) -> Floats:
        return 1 - batch.seen.window_size / WINDOW_SIZE

    def explain(self, batch: BatchFeatures, row: int) -> str:
        return "There was little to expect yet, as this comes early after a pause."
