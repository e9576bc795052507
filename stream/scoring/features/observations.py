"""Observations pair each episode with its conversation's state just before it, and depend on no baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.arrays import QUANTUM, Flags, Floats, Ints
from stream.compiled import compiled
from stream.schema.episode import AcceptedEpisode
from stream.scoring.acceptance import type_code
from stream.scoring.features.agent_table import AgentTable
from stream.scoring.features.fingerprints import advance_fingerprints, fingerprints_of
from stream.scoring.features.windows import advance_means, advance_windows
from stream.scoring.spaces import Space
from stream.text.words import asks_question

_CLOCK_SKEW_SECONDS = 300


@dataclass(frozen=True)
class Observations:
    """Each array has a row for each episode. A missing vector is all zeros, and an unknown number is NaN."""

    episodes: Sequence[AcceptedEpisode]
    findings: dict[str, NDArray[Any]]  # what each signal with state of its own found
    times: Floats
    valences: Floats
    types: Ints  # see type_code
    has_vector: Flags
    units: Floats  # length 1, float64
    vectors: Floats  # length QUANTUM, whole numbers in float32
    window_size: Ints
    window_valences: Floats  # six a row, oldest first
    has_previous: Flags  # an episode just before this one, even where that is outside the window
    previous_types: Ints
    previous_valences: Floats
    has_recent: Flags
    recent_vectors: Ints  # the mean of the agent's `vectors` so far, their weights halving at each step
    fingerprints: Ints  # two words a row
    fingerprint_distances: Ints  # bits, to the agent's last 64 episodes, oldest first; or NO_FINGERPRINT
    asks: Flags  # it puts a question
    answers: Flags  # it follows one

    def __len__(self) -> int:
        return len(self.episodes)

    def take(self, rows: Ints) -> "Observations":
        arrays = [getattr(self, field.name)[rows] for field in fields(self)[2:]]
        findings = {name: column[rows] for name, column in self.findings.items()}
        return Observations([self.episodes[row] for row in rows.tolist()], findings, *arrays)

    def without_vectors(self) -> "Observations":
        """Return a copy without vectors, at a third of the size. `with_vectors` restores them."""
        return replace(self, units=np.zeros((len(self), 0)), vectors=np.zeros((len(self), 0)))

    def with_vectors(self, space: Space | None) -> "Observations":
        units, vectors = _vectors(self.episodes, int(self.has_vector.sum()), space)
        return replace(self, units=_spread(units, self.has_vector), vectors=_spread(vectors, self.has_vector))

    @classmethod
    def joined(cls, parts: Sequence["Observations"]) -> "Observations":
        arrays: list[Any] = [
            np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)[2:]
        ]
        findings = {
            name: np.concatenate([part.findings[name] for part in parts]) for name in parts[0].findings
        }
        return cls([episode for part in parts for episode in part.episodes], findings, *arrays)


@dataclass(frozen=True)
class Run:
    """A run holds consecutive episodes of one embedding space, and their agents' state, not yet stored."""

    seen: Observations
    table: AgentTable
    slots: list[int]  # for each episode, the row of `table.traits` that is its agent's


def observe(
    episodes: Sequence[AcceptedEpisode], table: AgentTable, slots: Ints, space: Space | None
) -> Observations:
    """Step the conversations' records through episodes of one space, whose vectors must be valid."""
    times = np.array([episode.created_at.timestamp() for episode in episodes])
    valences = np.array([episode.valence for episode in episodes], dtype=np.float64)
    types = np.array([type_code(episode.type) for episode in episodes], dtype=np.uint64)
    asks = np.array([asks_question(episode.content) for episode in episodes])
    before = advance_windows(table.windows, slots, times, valences, types, asks, horizons_of(episodes, times))
    has_vector = np.array([episode.embedding is not None for episode in episodes])
    units, vectors = _vectors(episodes, int(has_vector.sum()), space)
    recent: Ints = np.zeros(vectors.shape, np.int16)
    has_recent: Flags = np.zeros(0, np.bool_)
    if space and len(vectors):
        recent, has_recent = advance_means(table, slots[has_vector], space, vectors, times[has_vector])
    fingerprints = fingerprints_of(episodes, vectors, space)
    return Observations(
        episodes=episodes,
        findings={},
        times=times,
        valences=valences,
        types=types,
        has_vector=has_vector,
        units=_spread(units, has_vector),
        vectors=_spread(vectors, has_vector),
        has_recent=_spread(has_recent, has_vector) & (before["window_size"] > 0),
        recent_vectors=_spread(recent, has_vector),
        fingerprints=fingerprints,
        fingerprint_distances=advance_fingerprints(table.traits, slots, fingerprints),
        asks=asks,
        **{name: before[name] for name in before.dtype.names or ()},
    )


def horizons_of(episodes: Sequence[AcceptedEpisode], times: Floats) -> Floats:
    """Return each episode's horizon, which is the latest time that an earlier episode can truly have.

    It is the time of receipt plus the allowed clock skew, or infinity if the episode is dated after that.
    """
    horizons = np.array([episode.received_at for episode in episodes], dtype=np.float64) + _CLOCK_SKEW_SECONDS
    return np.where(times <= horizons, horizons, np.inf)


def _vectors(episodes: Sequence[AcceptedEpisode], count: int, space: Space | None) -> tuple[Floats, Floats]:
    raw = b"".join([episode.embedding for episode in episodes if episode.embedding])
    return _scaled(
        np.frombuffer(raw, "<f4").reshape(count, space.dimension if space else 0), np.float32(QUANTUM)
    )


@compiled
def _scaled(given: Floats, quantum: np.float32) -> tuple[Floats, Floats]:
    units, vectors = np.empty(given.shape), np.empty(given.shape, np.float32)
    for row in range(len(given)):
        squares = 0.0
        for part in range(given.shape[1]):
            squares += np.float64(given[row, part]) ** 2
        scale = 1 / np.sqrt(squares)
        for part in range(given.shape[1]):
            units[row, part] = given[row, part] * scale
            vectors[row, part] = np.rint(np.float32(units[row, part]) * quantum)
    return units, vectors


def _spread(column: Any, present: Flags) -> Any:
    if len(column) == len(present):
        return column
    full = np.zeros((len(present), *column.shape[1:]), column.dtype)
    full[present] = column
    return full
