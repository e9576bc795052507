"""The interface of a signal. Its subclasses are in signals/."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from xxhash import xxh3_64_hexdigest

from stream.arrays import Flags, Floats
from stream.schema.episode import AcceptedEpisode
from stream.scoring.features.batch import BatchFeatures
from stream.scoring.features.observations import Observations
from stream.text.texts import Texts

# A signal that is sure of a broken expectation gives this strength, which makes a key moment.
BROKEN = 12.0
# A section whose scope starts with this belongs to one session, and is of no use once that is idle.
RUN_SCOPE = "run:"

_Value = TypeVar("_Value")


class TrainingSample(NamedTuple):
    """A sample of one tenant's history, in random order. A section is fitted to `included` rows."""

    seen: Observations
    labels: Floats  # 1 for surprising, 0 for routine and NaN for no label
    ordinary: Flags  # the rows that show what is normal
    included: Flags
    cache: dict[Any, Any]  # It is shared by the folds of one training.

    def ordinary_rows(self) -> list[int]:
        rows: list[int] = np.flatnonzero(self.included & self.ordinary).tolist()
        return rows

    def texts(self) -> Texts:
        if Texts not in self.cache:
            self.cache[Texts] = Texts([episode.content for episode in self.seen.episodes])
        texts: Texts = self.cache[Texts]
        return texts

    def ordinary_values(self, read: Callable[[str], _Value]) -> list[tuple[AcceptedEpisode, _Value]]:
        """Return each ordinary episode with what `read` makes of its text, which is read only once."""
        if read not in self.cache:
            self.cache[read] = [read(episode.content or "") for episode in self.seen.episodes]
        return [(self.seen.episodes[row], self.cache[read][row]) for row in self.ordinary_rows()]


class Tracker:
    """A tracker keeps sections of state under its name, and makes a finding of each episode that they see."""

    name: str
    version: ClassVar[int] = 1
    state_type: ClassVar[type[Any] | None] = None
    # Whether an earlier release kept one section for the whole agent, from which `inherited` takes over.
    inherits: ClassVar[bool] = False

    def __init__(self, name: str) -> None:
        self.name = name

    def state_scopes(self, episodes: Sequence[AcceptedEpisode]) -> dict[int, tuple[str | None, str]]:
        """Map each row that needs state to the `user_id` and `scope` of the section that it needs."""
        return {}

    def update(self, seen: Observations, rows: Sequence[int], state: Any) -> Sequence[Any]:
        """Change one section of state in place, and return a finding for each of its rows.

        `measure` reads the findings in `batch.findings(self.name)`. There is no baseline here, because
        replaying history must lead to the same state.
        """
        raise NotImplementedError

    def inherited(self, stored: bytes, episode: AcceptedEpisode) -> Any:
        """Return the first state of an episode's section, from the agent's section of an earlier release."""
        raise NotImplementedError


def run_scope(episode: AcceptedEpisode) -> tuple[str | None, str]:
    """Return the scope of an episode's person and session. All without a session count as one."""
    return episode.user_id, _scope_of(episode.session_id)


@lru_cache(maxsize=4096)
def _scope_of(session_id: str | int | None) -> str:
    return RUN_SCOPE + xxh3_64_hexdigest(str(session_id).encode())


class Signal(Tracker):
    """A signal is one way in which an episode can surprise.

    A subclass gives `weight`, `measure` and `explain`. To learn from the tenant's history, it adds
    `section_type` and `fit`. To remember something about an agent, it adds `state_type`, `state_scopes`
    and `update`. Both types are msgspec structs, and the engine stores them with `version`.
    """

    weight: ClassVar[float]
    # The weight that labels are expected to add to it, before they are seen.
    weight_from_labels: ClassVar[float] = 0.0
    # The most that it can count, in nats. A low ceiling keeps a mere hint from making a key moment.
    ceiling: ClassVar[float] = np.inf
    # The most that it can count for each unit of strength, however rare that strength is.
    gain: ClassVar[float] = 1e6
    # Whether it applies to a text that is only filler, such as "Got it".
    applies_to_filler: ClassVar[bool] = False
    # From this strength on, an episode is new however much it resembles the ones before it.
    broken_from: ClassVar[float] = np.inf
    # Most signals are judged within the episode's role or tool. A failure, for one, counts alike in all.
    same_for_all_kinds: ClassVar[bool] = False
    # The share of an episode's rarity that is left where the signal can tell, and finds it ordinary.
    reassurance: ClassVar[float] = 1.0
    # Whether its incident explains a failure of the same episode, and so takes that one's place.
    names_the_cause: ClassVar[bool] = False

    section_type: ClassVar[Any] = None

    def measure(self, batch: BatchFeatures) -> Floats:
        """Return each episode's strength: 0 for none, 1 for ordinary, 3 for one in twenty, NaN if unknown."""
        raise NotImplementedError

    def explain(self, batch: BatchFeatures, row: int) -> str:
        """Return the reason for an episode in which this signal leads."""
        raise NotImplementedError

    def relevance(self, strengths: Floats) -> float:
        """Return the share of its weight that it deserves in a tenant whose history has these strengths."""
        return 1.0

    def troubles(self, batch: BatchFeatures, scores: Floats) -> Iterable[tuple[int, str]]:
        """Return the rows that are incidents, each with a title that is the same for the same trouble."""
        return ()

    def shown_title(self, batch: BatchFeatures, row: int, title: str) -> str:
        """Return a title of `troubles` without whatever may be one person's."""
        return title

    def repeats(self, batch: BatchFeatures, row: int, incident_repeats: int) -> int:
        """Return how often this same expectation has just been broken, which makes the surprise fade."""
        return incident_repeats

    def fit(self, history: TrainingSample) -> Any:
        """Return the signal's section of the baseline, or None if there is nothing to learn.

        A section that holds names of contexts or tools must be a dict by those names, for erasure to find.
        """
        return None

    def without_user(self, section: Any, user_id: str) -> Any:
        """Return the signal's section of the baseline without anything that is this person's."""
        return section

    def trackers(self) -> list[Tracker]:
        """Return whatever keeps state for this signal."""
        return [self] if self.state_type else []

    def sections(self, batch: BatchFeatures) -> Iterator[tuple[slice, Any]]:
        """Yield the rows of each tenant whose baseline has this signal's section, with that section."""
        for rows, _ in batch.slices:
            if (section := self.section(batch, rows.start)) is not None:
                yield rows, section

    def section(self, batch: BatchFeatures, row: int) -> Any:
        """Return this signal's section of the row's baseline, or None."""
        baseline = batch.baselines[row]
        return baseline and baseline.section(self.name, self.version, self.section_type)


class ExactSignal(Signal):
    """A signal with evidence that a person can check. What it finds is a key moment, however usual it is."""

    weight = 1.5
    gain = 1.0
    applies_to_filler = True
    broken_from = BROKEN
    same_for_all_kinds = True
