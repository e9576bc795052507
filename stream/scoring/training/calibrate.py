"""Calibration scores a tenant's history out of fold, as if it were live, to learn what is rare in it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from stream.arrays import QUANTUM, Flags, Floats, Ints, quantized
from stream.memory.messages import KEEP_ODDS, message_features
from stream.memory.policy import Adjustment, fit_adjustment
from stream.schema.episode import AcceptedEpisode
from stream.schema.feedback import Judgement
from stream.schema.outputs import KEY_MOMENT
from stream.schema.sections import MEMORY_SECTION, encode_section
from stream.scoring import surprise
from stream.scoring.baseline import Baseline
from stream.scoring.features.batch import BatchFeatures, kind_of
from stream.scoring.features.observations import Observations
from stream.scoring.features.tenant_slices import TenantSlice
from stream.scoring.reference import NEIGHBOURS, Exemplar, ReferenceSet, seen_from
from stream.scoring.signal import TrainingSample
from stream.scoring.signals import SIGNALS
from stream.scoring.training.sample import SAMPLE_SIZE, lost_its_vector
from stream.scoring.training.weights import Measured, fit_calibration
from stream.settings.scoring import ScoringSettings
from stream.text.excerpts import excerpt

_FOLDS = 10
_LEAST_FOLD = 12
_LEAST_HISTORY = 2 * _LEAST_FOLD
MAX_EXEMPLARS = 512

_EXCERPT_LENGTH = 80
# Copies are nearer than this share of the usual distance.
_COPY_DISTANCE = 0.1
_LEAST_SPREAD_TO_CENTRE = 0.1


class ReferenceBuilder:
    """A builder makes reference sets from a shuffled sample. Only `ordinary` rows become exemplars."""

    def __init__(self, sample: Observations, ordinary: Flags) -> None:
        self._sample, self._ordinary = sample, ordinary
        self._candidates = _without_many_copies(sample.vectors, np.flatnonzero(ordinary & sample.has_vector))
        self._exemplars = {row: self._exemplar(row) for row in self._candidates.tolist()}

    def of(self, included: Flags) -> ReferenceSet:
        sample, known = self._sample, included & self._ordinary
        rows = self._candidates[included[self._candidates]][:MAX_EXEMPLARS]
        units = sample.units[known & sample.has_vector]
        centre = units.sum(axis=0) / max(len(units), 1)
        vectors, spread = sample.vectors[rows], _spread(sample.units[rows])
        origin, shrinking = None, 1.0
        if len(rows) >= _LEAST_HISTORY and spread > _LEAST_SPREAD_TO_CENTRE:
            # It goes only part of the way. From a narrow history's centre, noise is as far as a stranger.
            origin = quantized(centre * spread)
            vectors = seen_from(origin, vectors)
            shrinking = round(spread / _spread(vectors.astype(float) / QUANTUM), 6)
        return ReferenceSet(
            exemplars=[self._exemplars[row] for row in rows.tolist()],
            vectors=vectors.astype(np.int16),
            centre=quantized(centre),
            spread=spread,
            origin=origin,
            shrinking=shrinking,
        )

    def _exemplar(self, row: int) -> Exemplar:
        episode = self._sample.episodes[row]
        words = excerpt(episode.content or "", _EXCERPT_LENGTH)
        return Exemplar(episode.agent_id, episode.id, words, episode.user_id)


def _spread(units: Floats) -> float:
    """Return the mean cosine distance between two different rows, at most 1."""
    if len(units) < NEIGHBOURS:
        return 1.0
    return round(min(float(units.var(axis=0, ddof=1).sum()), 1.0), 6)


def _without_many_copies(vectors: Floats, rows: Ints) -> Ints:
    """Choose enough rows for any fold's exemplars. Near-copies are limited, to leave room for rare ones."""
    if len(rows) <= MAX_EXEMPLARS:
        return rows
    alike = (1 - _COPY_DISTANCE * _spread(vectors[rows] / QUANTUM) - 1e-3) * QUANTUM**2
    pool, copies = vectors[rows], np.zeros(len(rows), np.intp)
    kept: list[int] = []
    for place, vector in enumerate(pool):
        if copies[place] < 2 * NEIGHBOURS and len(kept) < 1.25 * MAX_EXEMPLARS:
            kept.append(place)
            copies[place:] += pool[place:] @ vector >= alike
    return rows[kept]


def calibrated(
    baseline: Baseline, sample: Observations, judgements: Sequence[Judgement], settings: ScoringSettings
) -> Baseline:
    """Add the reference set, the signals' sections and the calibration to a baseline.

    The first SAMPLE_SIZE rows of `sample` must be the uniform sample.
    """
    verdicts = np.array([each.surprising for each in judgements], dtype=float)
    labelled = ~np.isnan(verdicts)
    history = TrainingSample(sample, verdicts, _ordinary(verdicts), np.ones(len(sample), np.bool_), {})
    is_drawn = (np.arange(len(sample)) < SAMPLE_SIZE) & [not lost_its_vector(it) for it in sample.episodes]
    usual = history.ordinary & is_drawn
    references = ReferenceBuilder(sample, history.ordinary)
    reference, sections = references.of(history.included), _sections(history)
    baseline = replace(baseline, reference=reference, sections=sections, label_count=int(labelled.sum()))
    baseline = replace(baseline, adjustment=_adjustment(sample, judgements))
    if usual.sum() < _LEAST_HISTORY:
        # Too few to say what is rare. The signals keep their guesses, which assume nothing of the tenant.
        exact = {each.name for each in SIGNALS if each.broken_from < np.inf}
        return replace(
            baseline,
            reference=replace(reference, centre=0 * reference.centre, spread=1.0),
            sections={name: section for name, section in sections.items() if name in exact},
        )

    folds = _folds(sample, verdicts, usual)
    strengths, repeats = _out_of_fold(baseline, history, references, folds)
    kinds = list(map(kind_of, sample.episodes))
    measured = Measured(strengths, repeats, kinds, verdicts, folds, is_drawn, usual, settings.flagged_share)
    calibration = fit_calibration(measured)
    flagged = measured.scores(calibration)[0, is_drawn] >= KEY_MOMENT
    return replace(baseline, calibration=calibration, flagged_share=float(flagged.mean()))


def _adjustment(sample: Observations, judgements: Sequence[Judgement]) -> Adjustment | None:
    decisions = sample.findings[MEMORY_SECTION].tolist()
    if not (rows := [row for row, each in enumerate(decisions) if each]):
        return None
    actions = [judgements[row].memory_action for row in rows]
    wanted = np.array([action and action != "skip" for action in actions], dtype=float)
    features = message_features([sample.episodes[row] for row in rows]) if any(actions) else None
    return fit_adjustment(features, np.array([decisions[row].odds for row in rows]), wanted, KEEP_ODDS)


def _sections(history: TrainingSample) -> dict[str, bytes]:
    fitted = [(signal, signal.fit(history)) for signal in SIGNALS]
    return {signal.name: encode_section(signal.version, section) for signal, section in fitted if section}


def _ordinary(verdicts: Floats) -> Flags:
    """Mark all rows as ordinary but those labelled surprising, unless half the labels or more say so."""
    surprising: Flags = verdicts == 1
    return ~surprising if surprising.sum() < (verdicts == 0).sum() else np.ones_like(surprising)


def _folds(sample: Observations, verdicts: Floats, usual: Flags) -> Ints:
    """Make folds of neighbours in time, since a live episode's own conversation is not in history either.

    Labelled rows and rows with vectors are split apart, so that each fold leaves most of them to learn from.
    """
    folds = np.zeros(len(sample), np.intp)
    count = min(usual.sum() // _LEAST_FOLD, _FOLDS)
    order = np.argsort(sample.times, kind="stable")
    groups = (2 * np.isnan(verdicts) + sample.has_vector)[order]
    for group in np.unique(groups):
        rows = order[groups == group]
        folds[rows] = np.arange(len(rows)) * count // len(rows)
    return folds


def _out_of_fold(
    baseline: Baseline, history: TrainingSample, references: ReferenceBuilder, folds: Ints
) -> tuple[Floats, Ints]:
    """Return the strengths and the repeats of each row, by a baseline that was fitted without its fold."""
    size = len(history.seen)
    strengths, repeats = np.zeros((len(SIGNALS), size)), np.zeros(size, np.intp)
    for fold in np.unique(folds).tolist():
        rows = np.flatnonzero(folds == fold)
        seen = history.seen.take(rows)
        others = replace(
            baseline,
            reference=references.of(folds != fold),
            sections=_sections(history._replace(included=folds != fold)),
            outcomes=_outcomes_without(baseline, seen.episodes),
        )
        batch = BatchFeatures(seen, [TenantSlice(slice(0, len(seen)), others)])
        strengths[:, rows] = surprise.measure(batch)
        repeats[rows] = surprise.repeats_of(batch, surprise.broken_in(strengths[:, rows]), {})
    return strengths, repeats


def _outcomes_without(baseline: Baseline, episodes: Sequence[AcceptedEpisode]) -> dict[str, tuple[int, int]]:
    own = Counter((each.context, each.trace.success) for each in episodes if each.trace)
    return {
        context: (max(successes - own[context, True], 0), max(failures - own[context, False], 0))
        for context, (successes, failures) in baseline.outcomes.items()
    }
