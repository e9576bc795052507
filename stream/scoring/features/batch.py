"""A batch is the signals' view of some episodes. It computes once what several signals need."""

from collections.abc import Sequence
from functools import cached_property
from math import pi
from typing import Any

import numpy as np

from stream.arrays import Ints
from stream.schema.episode import AcceptedEpisode
from stream.scoring.baseline import Baseline
from stream.scoring.features.fingerprints import FINGERPRINT_BITS
from stream.scoring.features.novelty import novelty_parts
from stream.scoring.features.observations import Observations
from stream.scoring.features.tenant_slices import TenantSlice
from stream.scoring.reference import Neighbours, ReferenceSet
from stream.text.texts import Texts

# Two episodes are repeats when their angle is under this share of the tenant's usual angle.
_REPEAT_ANGLE = 0.2
# Or under this share of the angle to history, so that one new error with ever new numbers fades too.
_VARIATION_ANGLE = 0.45
_LEAST_ANGLE = 0.13
_LEAST_SPREAD = 0.1


class BatchFeatures:
    def __init__(self, seen: Observations, slices: Sequence[TenantSlice]) -> None:
        self.seen, self.slices = seen, slices
        self.baselines: list[Baseline | None] = []  # for each row
        # The tenants that have exemplars, and vectors in this batch to compare with them.
        self.compared: list[tuple[slice, ReferenceSet]] = []
        self.is_compared = np.zeros(len(seen), np.bool_)
        # Some models keep all their vectors close together. Distances are taken relative to this.
        self.spread = np.ones(len(seen))
        for tenant in slices:
            rows, baseline = tenant
            self.baselines += [baseline] * tenant.size
            if baseline and baseline.reference and baseline.reference.exemplars:
                self.spread[rows] = max(baseline.reference.spread, _LEAST_SPREAD)
                if seen.has_vector[rows].any():
                    self.compared.append((rows, baseline.reference))
                    self.is_compared[rows] = True
        self.parts = novelty_parts(seen, slices)
        self.texts = Texts([episode.content for episode in seen.episodes])

    @cached_property
    def neighbours(self) -> Neighbours:
        """Return each row's distance to its tenant's exemplars, or 0 without a vector or exemplars."""
        distances, nearest = np.zeros(len(self.seen)), np.zeros(len(self.seen), np.intp)
        for rows, reference in self.compared:
            distances[rows], nearest[rows] = reference.neighbours(self.seen.vectors[rows])
        return Neighbours(distances * self.seen.has_vector, nearest)

    @cached_property
    def kinds(self) -> list[str]:
        return list(map(kind_of, self.seen.episodes))

    def findings(self, signal: str) -> list[tuple[int, Any]]:
        """Return each row for which the signal's `update` found something, with what it found."""
        return [(row, found) for row, found in enumerate(self.seen.findings[signal].tolist()) if found]

    def finding(self, signal: str, row: int) -> Any:
        return self.seen.findings[signal][row]

    def reference_of(self, row: int) -> ReferenceSet:
        """Return the reference set of a row's tenant, which must have one."""
        baseline = self.baselines[row]
        assert baseline and baseline.reference
        return baseline.reference

    @cached_property
    def repeats(self) -> Ints:
        """Count, for each episode, the near-duplicates among its conversation's last 64 episodes."""
        angle = np.maximum(_REPEAT_ANGLE * np.arccos(1 - self.spread), _LEAST_ANGLE)
        to_history = np.arccos(1 - np.minimum(self.neighbours.distances, 1))
        angle = np.maximum(angle, _VARIATION_ANGLE * to_history)
        most_bits = (angle * FINGERPRINT_BITS / pi).astype(np.uint8)
        counts: Ints = (self.seen.fingerprint_distances <= most_bits[:, None]).sum(axis=1)
        return counts


def kind_of(episode: AcceptedEpisode) -> str:
    """Name the group that an episode is compared within: its role or, for a tool or no role, its context."""
    return episode.context if episode.role is None or episode.role == "tool" else f"role {episode.role}"
