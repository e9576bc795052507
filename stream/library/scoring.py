"""Scoring with no server, which trains baselines on the way by the trainer's rules."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from stream.ingest.files import FileRecord
from stream.library.intake import BadRecord, Intake, take_in
from stream.library.spool import Spool
from stream.schema.episode import AcceptedEpisode
from stream.schema.memories import Memory, MemoryChange
from stream.schema.outputs import KEY_MOMENT, Scored, Tick
from stream.schema.sections import States
from stream.scoring.baseline import Baseline, with_version
from stream.scoring.engine import Engine
from stream.scoring.score import Outcome, by_tenant
from stream.scoring.training.erasure import without
from stream.scoring.training.schedule import (
    LastTraining,
    has_drifted,
    is_due,
    is_far_poorer,
    range_start,
)
from stream.scoring.training.train import Training
from stream.settings import Settings

# Drift is checked at fixed counts, so that the size of the batches does not matter.
_DRIFT_CHECK_EVERY = 200
# The clock is the median time of this many episodes, so that a few stray dates cannot move it.
_CLOCK_EPISODES = 25


@dataclass
class LearningProgress:
    """Where one tenant stands in the schedule of trainings. A scorer's file stores these fields."""

    seen: int = 0
    now: float = -inf
    recent_times: list[float] = field(default_factory=list)
    last: LastTraining | None = None
    flagged: int = 0  # since `last`

    @property
    def scored(self) -> int:
        return self.seen - (self.last.seen if self.last else 0)

    def clock_after_each(self, episodes: Sequence[AcceptedEpisode]) -> Iterator[tuple[float, list[float]]]:
        """Yield `now` and `recent_times` as each of these episodes would leave them."""
        now, times = self.now, self.recent_times
        for episode in episodes:
            times = [*times[1 - _CLOCK_EPISODES :], episode.created_at.timestamp()]
            if len(times) == _CLOCK_EPISODES:
                now = max(now, sorted(times)[_CLOCK_EPISODES // 2])
            yield now, times


class Learner:
    """A learner keeps each tenant's history, and trains its next baseline when that is due."""

    def __init__(self, settings: Settings, history: Spool | None = None) -> None:
        self.baselines: dict[str, Baseline] = {}
        self._settings, self._history = settings, history or Spool()
        self._training_days, self._retrain_days = settings.training_days, settings.retrain_days
        self.progress: dict[str, LearningProgress] = {}

    def room(self, upcoming: Sequence[AcceptedEpisode]) -> int:
        """Return how many of one tenant's next episodes can be scored before a baseline may be due."""
        progress = self.progress.setdefault(upcoming[0].tenant, LearningProgress())
        upcoming = upcoming[: _DRIFT_CHECK_EVERY - progress.scored % _DRIFT_CHECK_EVERY]
        for count, (now, _) in enumerate(progress.clock_after_each(upcoming), 1):
            if is_due(progress.last, progress.seen + count, now, self._retrain_days):
                return count
        return len(upcoming)

    def learn(self, tenant: str, history: Sequence[AcceptedEpisode]) -> None:
        """Add scored episodes to the tenant's history, and train a baseline if one is due."""
        progress = self.progress[tenant]
        for episode, clock in zip(history, progress.clock_after_each(history), strict=True):
            self._history.add(episode)
            progress.now, progress.recent_times = clock
            progress.flagged += episode.surprise >= KEY_MOMENT
        progress.seen += len(history)
        if is_due(progress.last, progress.seen, progress.now, self._retrain_days) or self._drifted(tenant):
            self._retrain(tenant)
            progress.last = LastTraining(progress.seen, self.baselines[tenant].episode_count, progress.now)
            progress.flagged = 0

    def drop_outdated(self, tenant: str) -> None:
        """Remove the history that no later training of the tenant reads."""
        self._history.remove_before(tenant, range_start(self._history.days(tenant), self._training_days))

    def erase(self, tenant: str, agent_id: str | None, user_id: str) -> None:
        """Take a person out of the history and the baseline, with one agent or with all."""
        self._history.remove(
            tenant, lambda each: each.user_id == user_id and agent_id in (None, each.agent_id)
        )
        if tenant in self.baselines:
            self.baselines[tenant] = without(self.baselines[tenant], agent_id, user_id)

    def forget(self, memory: Memory) -> None:
        """Drop the text of all of its owner's episodes, since any of them may repeat the memory."""
        tenant, speaker = memory.tenant, (memory.agent_id, memory.user_id)

        def is_owners(episode: AcceptedEpisode) -> bool:
            session_id = None if episode.session_id in (None, "") else str(episode.session_id)
            is_speaker = (episode.agent_id, episode.user_id) == speaker
            return is_speaker and (memory.user_id is not None or session_id == memory.session_id)

        self._history.remove(tenant, is_owners)
        if (baseline := self.baselines.get(tenant)) and (reference := baseline.reference):
            exemplars = [
                replace(each, excerpt="") if (each.agent_id, each.user_id) == speaker else each
                for each in reference.exemplars
            ]
            reference = replace(reference, exemplars=exemplars)
            self.baselines[tenant] = with_version(replace(baseline, reference=reference))

    def _drifted(self, tenant: str) -> bool:
        progress, baseline = self.progress[tenant], self.baselines.get(tenant)
        if baseline is None or progress.scored % _DRIFT_CHECK_EVERY:
            return False
        target = self._settings.flagged_share
        return has_drifted(
            progress.flagged, progress.scored, target, baseline.flagged_share, baseline.episode_count
        )

    def _retrain(self, tenant: str) -> None:
        current = self.baselines.get(tenant)
        space = (current and current.space) or self._history.commonest_space(tenant)
        training = Training(tenant, space, self._settings)
        since = range_start(self._history.days(tenant), self._training_days, first=current is None)
        for batch in self._history.read(tenant, since):
            training.add(list(batch.values()))
        if current is None or not is_far_poorer(training.episode_count, current.episode_count):
            self.baselines[tenant] = training.fit()


@dataclass
class OfflineResults:
    """One batch's results. Each list is in the order of the input."""

    scored: list[Scored] = field(default_factory=list)
    ticks: list[Tick] = field(default_factory=list)
    bad: list[BadRecord] = field(default_factory=list)
    repeats: int = 0
    memories: list[MemoryChange] = field(default_factory=list)


class OfflineScoring:
    """A scoring of records that keeps agents' state between calls, with fixed or learned baselines."""

    def __init__(
        self, engine: Engine, baselines: Mapping[str, Baseline] | Learner, states: States | None = None
    ) -> None:
        self._engine = engine
        self._learner = baselines if isinstance(baselines, Learner) else None
        self.baselines = baselines.baselines if isinstance(baselines, Learner) else baselines
        self._states: States = {} if states is None else states

    def score(self, records: Iterable[FileRecord]) -> Iterator[OfflineResults]:
        for intake in take_in(self._engine, records):
            yield self._score_intake(intake)

    def _score_intake(self, intake: Intake) -> OfflineResults:
        results: dict[int, tuple[Scored, Tick]] = {}
        batch = OfflineResults()
        for tenant, episodes in by_tenant(intake.episodes).items():
            for outcome in self._outcomes(tenant, episodes):
                pairs = zip(outcome.scored, outcome.ticks, strict=True)
                results.update(zip(map(id, outcome.history), pairs, strict=True))
                intake.refuse(outcome.refused)
                batch.repeats += outcome.repeats
                batch.memories += outcome.memories
        for episode in intake.episodes:
            if id(episode) in results:
                batch.scored.append(results[id(episode)][0])
                batch.ticks.append(results[id(episode)][1])
        batch.bad = intake.bad
        return batch

    def _outcomes(self, tenant: str, episodes: Sequence[AcceptedEpisode]) -> Iterator[Outcome]:
        while episodes:
            room = self._learner.room(episodes) if self._learner else len(episodes)
            part, episodes = episodes[:room], episodes[room:]
            self._engine.embed(part, self.baselines)
            outcome = self._engine.score(part, self.baselines, self._states)
            if self._learner:
                self._learner.learn(tenant, outcome.history)
            yield outcome
