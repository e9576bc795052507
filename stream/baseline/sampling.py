"""A bounded sample of a tenant's history, chosen by hash so that the order of reading does not matter."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from xxhash import xxh3_64_intdigest

from stream.scoring.observations import Observations

SAMPLE_SIZE = 4_096
MAX_LABELLED = 4_096

_ROWS_PER_CONTEXT = 8

Labels = Mapping[tuple[str, str], bool]  # by agent id and episode id


class Sample:
    """A uniform sample, plus a few episodes of each context and the labelled ones."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._parts: list[Observations] = []
        self._added = 0

    def add(self, seen: Observations, contexts: set[str]) -> None:
        self._parts.append(seen)
        self._added += len(seen)
        if self._added > SAMPLE_SIZE:
            self.kept(contexts)

    def kept(self, contexts: set[str]) -> Observations:
        """All kept rows, in random order. The first SAMPLE_SIZE are the uniform sample."""
        held = Observations.joined(self._parts)
        self._parts.clear()
        draws = [xxh3_64_intdigest(f"{episode.agent_id}\0{episode.id}".encode()) for episode in held.episodes]
        rows: list[int] = []
        per_context: Counter[str] = Counter()
        labelled = 0
        for row in np.argsort(np.array(draws, dtype=np.uint64), kind="stable").tolist():
            episode = held.episodes[row]
            has_label = (episode.agent_id, episode.id) in self._labels
            labelled += has_label
            per_context[episode.context] += 1
            if (
                len(rows) < SAMPLE_SIZE
                or (has_label and labelled <= MAX_LABELLED)
                or (episode.context in contexts and per_context[episode.context] <= _ROWS_PER_CONTEXT)
            ):
                rows.append(row)
        self._parts, self._added = [held.take(np.array(rows))], 0
        return self._parts[0]
