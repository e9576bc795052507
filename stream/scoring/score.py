"""One batch of accepted episodes becomes scored episodes, ticks and history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from msgspec import defstruct
from msgspec.structs import asdict

from stream.arrays import Floats, published
from stream.schema.episode import AcceptedEpisode
from stream.schema.memories import MemoryChange
from stream.schema.outputs import KEY_MOMENT, NoveltyBreakdown, Scored, Tick
from stream.schema.sections import States
from stream.scoring.advance import advance
from stream.scoring.baseline import Baseline
from stream.scoring.features.batch import BatchFeatures
from stream.scoring.features.novelty import SOURCES, novelty_scores
from stream.scoring.features.observations import Run
from stream.scoring.features.tenant_slices import tenant_slices
from stream.scoring.incidents import Occurrence, count_incidents, name_incidents
from stream.scoring.memory_gate import fill_memory_fields, policies_of
from stream.scoring.signals import SIGNALS
from stream.scoring.surprise import ROUTINE, Evidence, explain, repeats_of
from stream.scoring.ticks import advance_levels, make_tick, spend_budget
from stream.scoring.vector_checks import Refusal, check_vectors
from stream.settings.scoring import ScoringSettings

# A dict is made from a struct in half the time that it takes from pairs.
_SignalScores = defstruct("SignalScores", [signal.name for signal in SIGNALS], gc=False)
# FSRS 6's default stability after a first rating of Good: the days until the chance of recall is 90%.
_GOOD_STABILITY_DAYS = 2.3065


@dataclass
class Outcome:
    """An outcome holds a batch's results. The first three lists line up, in order within each tenant."""

    history: list[AcceptedEpisode] = field(default_factory=list)
    scored: list[Scored] = field(default_factory=list)
    ticks: list[Tick] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    repeats: int = 0
    memories: list[MemoryChange] = field(default_factory=list)
    dropped_statements: int = 0


def score_batch(
    episodes: Sequence[AcceptedEpisode],
    baselines: Mapping[str, Baseline],
    states: States,
    settings: ScoringSettings,
) -> Outcome:
    """Score the episodes, fill in their scores for history, and advance `states`."""
    outcome = Outcome()
    # Tenants go together by their widest vector, to which any row without one is padded.
    fit: dict[int, list[AcceptedEpisode]] = {}
    for tenant, group in by_tenant(episodes).items():
        passed, refused = check_vectors(group, baselines.get(tenant))
        width = max([len(episode.embedding or b"") for episode in passed], default=0)
        fit.setdefault(width, []).extend(passed)
        outcome.refused += refused
    policies = policies_of(baselines, settings.remembered_share)
    for run in chain.from_iterable(advance(alike, states, policies=policies) for alike in fit.values()):
        batch = BatchFeatures(run.seen, tenant_slices(run.seen.episodes, baselines))
        evidence = Evidence(batch, settings.flagged_share)
        titles = name_incidents(batch, evidence.scores)
        occurrences = count_incidents(run)
        repeats = repeats_of(
            batch, evidence.broken, {row: each.in_a_row for row, each in occurrences.items()}
        )
        surprise = evidence.surprise(repeats)
        scored = _scored(batch, evidence, surprise, settings)
        explain(batch, evidence, repeats, surprise, scored)
        for row, title in titles.items():
            scored[row].incident, scored[row].incident_title = run.seen.episodes[row].incident, title
        for decision in fill_memory_fields(batch, repeats, scored):
            outcome.memories += decision.memories
            outcome.dropped_statements += decision.dropped
        outcome.history += run.seen.episodes
        outcome.scored += scored
        outcome.ticks += _ticks(run, scored, batch.baselines, occurrences, settings)
    outcome.repeats = len(episodes) - len(outcome.scored) - len(outcome.refused)
    return outcome


def replay_history(history: Sequence[AcceptedEpisode], states: States) -> None:
    """Advance `states` exactly as scoring these history records did."""
    for group in by_tenant(history).values():
        for run in advance(group, states, all_new=True):
            count_incidents(run)
            spend_budget(run, None)
            advance_levels(run)


def by_tenant(episodes: Sequence[AcceptedEpisode]) -> dict[str, list[AcceptedEpisode]]:
    groups: dict[str, list[AcceptedEpisode]] = {}
    for episode in episodes:
        groups.setdefault(episode.tenant, []).append(episode)
    return groups


def _scored(
    batch: BatchFeatures, evidence: Evidence, surprises: Floats, settings: ScoringSettings
) -> list[Scored]:
    seen = batch.seen
    signal_scores = map(asdict, map(_SignalScores, *evidence.scores.round(3).tolist()))
    shown_parts = published(batch.parts)
    scored = [
        # In the order of its fields: this many keywords would cost more than the formula.
        Scored(
            episode.id,
            episode.tenant,
            episode.agent_id,
            episode.created_at,
            episode.content,
            episode.context,
            episode.session_id,
            episode.tags,
            episode.metadata,
            episode.somatic_7d,
            episode.type,
            novelty,
            breakdown,
            SOURCES[source],
            surprise,
            signals,
            ROUTINE,
            surprise >= KEY_MOMENT,
            days,
            episode.salience_score,
            baseline is None or baseline.provisional,
            baseline.version if baseline else None,
            role=episode.role,
            user_id=episode.user_id,
        )
        for episode, baseline, novelty, breakdown, source, surprise, signals, days in zip(
            seen.episodes,
            batch.baselines,
            published(novelty_scores(batch.parts)).tolist(),
            map(NoveltyBreakdown, *shown_parts.T.tolist()),
            shown_parts.argmax(axis=1).tolist(),
            surprises.tolist(),
            signal_scores,
            published(_GOOD_STABILITY_DAYS * (1 + 0.5 * surprises)).tolist(),
            strict=True,
        )
    ]
    if settings.include_embedding:
        for episode, result in zip(seen.episodes, scored, strict=True):
            if episode.embedding:
                result.embedding, result.embedding_model = episode.embedding, episode.embedding_model
    return scored


def _ticks(
    run: Run,
    scored: list[Scored],
    baselines: list[Baseline | None],
    occurrences: Mapping[int, Occurrence],
    settings: ScoringSettings,
) -> list[Tick]:
    ticks = []
    for episode, result, baseline in zip(run.seen.episodes, scored, baselines, strict=True):
        expectation = baseline.expected_success(episode.context) if baseline and episode.trace else None
        tick = make_tick(episode, result, expectation)
        episode.novelty_score, episode.surprise = result.novelty_score, result.surprise
        episode.tick_rate, episode.reflected_deeply = tick.tick_rate, tick.reflection_depth == "deep"
        ticks.append(tick)
    for row, occurrence in occurrences.items():
        if occurrence.this_hour >= settings.incident_reflections_per_hour:
            _cap(run.seen.episodes[row], ticks[row])
    for row in spend_budget(run, settings.deep_reflections_per_hour):
        _cap(run.seen.episodes[row], ticks[row])
    for tick, level in zip(ticks, advance_levels(run), strict=True):
        tick.novelty_level = level
    return ticks


def _cap(episode: AcceptedEpisode, tick: Tick) -> None:
    if tick.reflection_depth != "none":
        episode.reflected_deeply, tick.reflection_depth, tick.capped = False, "none", "budget"
