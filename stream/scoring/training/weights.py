"""A calibration is fitted to history's strengths. Labels then set its weights and its threshold."""

from collections import Counter
from itertools import compress
from math import log
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream.arrays import Flags, Floats, Ints, logistic
from stream.schema.outputs import KEY_MOMENT
from stream.scoring import surprise
from stream.scoring.baseline import Calibration, FlagEstimate, Scale, kind_code
from stream.scoring.signals import SIGNALS

_RARE = 3.0  # one in twenty
_MOST_KINDS, _LEAST_OF_A_KIND = 64, 12
_KIND_QUANTILES = 0.1, 0.5, 0.8, 0.95
_KIND_ERRORS = np.array([3.4, 2.5, 2.9, 4.2])  # twice the standard errors of those quantiles, for one episode

_LEAST_LABELS, _LEAST_OF_EACH_LABEL = 10, 2
# A nat of default evidence is expected to add this to the log odds of a label, give or take the second.
# The first is small, or a hundred labels could not overrule a default that is wrong for their tenant.
_SLOPE, _DEVIATION = 0.1, 0.25
# Nats by which labels must beat noise to be believed by half, for each unit of disagreement (1 less the
# correlation) between the score that they teach and the default one.
_DOUBT = 2.0
_FROM_LABELS = np.array([signal.weight_from_labels for signal in SIGNALS])
_MOST_STEPS = 50

TARGET_PRECISION = 0.75
_LEAST_FOR_ESTIMATE = 30
_LEAST_ROUTINE = 5  # Labels that are all on favourites would promise that every key moment is right.
_LEAST_SURPRISING = 5  # Fewer give an estimate, but do not move the threshold.
# The threshold rises by one of these factors, and leaves at least this share of the key moments.
_RISES, _LEAST_LEFT = np.geomspace(1, 3, 23), 0.25
# Short of the target, key moments are not given up for the last this much of precision.
_NEARLY_BEST = 0.02
# The curve runs on the log of the score, from this floor. On a steeper scale it promises too much at the top.
_CURVE_FLOOR = 0.05
_CURVE_DEVIATION = 4.0  # of its slope, before labels are seen
# The curve counts as this many labelled key moments. It rests on the same labels, so it narrows the
# interval only as the second number would.
_CURVE_WEIGHT, _CURVE_SURENESS = 10, 3


class Measured(NamedTuple):
    """A sample of history as the signals measured it out of fold."""

    strengths: Floats  # a row for each signal
    repeats: Ints
    kinds: list[str]
    labels: Floats  # 1 for surprising, 0 for routine and NaN for no label
    folds: Ints
    is_drawn: Flags  # The uniform sample, which stands for traffic.
    is_usual: Flags  # The ordinary part of that.
    flagged_share: float

    def scores(self, calibration: Calibration, rises: Floats = _RISES[:1]) -> Floats:
        """Return each episode's `surprise`, in a row for each factor by which the threshold rises."""
        share, weights = self.flagged_share, surprise.weights_of(calibration)[:, None]
        rarities = surprise.rarities_of(self.strengths, calibration)
        rarity = surprise.overall_rarity(rarities, self.kinds, calibration, share)
        rarity = surprise.with_expectations(rarity / rises[:, None], self.strengths, weights, share)
        return surprise.faded_surprise(rarity, self.repeats, share)


def fit_calibration(measured: Measured) -> Calibration:
    labels, labelled = measured.labels, ~np.isnan(measured.labels)
    unlabelled = _before_labels(measured.strengths[:, measured.is_usual])
    calibration = _weighted(unlabelled, measured, labelled)
    if labelled.sum() < _LEAST_FOR_ESTIMATE or (labels == 0).sum() < _LEAST_ROUTINE:
        return calibration
    # Weights flatter the labels that they were fitted to, so each fold is scored by those of the others.
    scores = np.zeros((len(_RISES), len(labels)))
    for fold in np.unique(measured.folds[labelled]):
        inside = measured.folds == fold
        others = _weighted(unlabelled, measured, labelled & ~inside)
        scores[:, inside] = measured.scores(others, _RISES)[:, inside]
    return _with_threshold(calibration, measured, scores[:, labelled], labels[labelled])


def _before_labels(strengths: Floats) -> Calibration:
    scales, weights = {}, {}
    for signal, row in zip(SIGNALS, strengths, strict=True):
        if len(known := row[~np.isnan(row)]):
            scales[signal.name] = Scale.fit(known).stretched(_RARE)
            weights[signal.name] = signal.weight * signal.relevance(known)
    return Calibration(scales, weights)


def _weighted(unlabelled: Calibration, measured: Measured, labelled: Flags) -> Calibration:
    """Fit the weights to the `labelled` rows, and then the kinds' levels and the overall scale to history."""
    rarities, default = surprise.rarities_of(measured.strengths, unlabelled), surprise.weights_of(unlabelled)
    usual, kinds = rarities[:, measured.is_usual], list(compress(measured.kinds, measured.is_usual))
    weights, offset = _refit(rarities.T[labelled], measured.labels[labelled], default, usual.T)
    calibration = replace(
        unlabelled,
        weights=_by_signal(weights),
        unlabelled_weights={} if weights is default else _by_signal(default),
        offset=round(offset, 6),
        kinds=_levels_by_kind(surprise.evidence_by_kind(usual, weights.round(6)), kinds),
    )
    evidence = surprise.total_evidence(usual, kinds, calibration)
    return replace(calibration, overall=Scale.fit(surprise.guessed_rarity(evidence)))


def _by_signal(weights: Floats) -> dict[str, float]:
    return dict(zip([signal.name for signal in SIGNALS], weights.round(6).tolist(), strict=True))


def _levels_by_kind(evidence: Floats, kinds: list[str]) -> dict[int, Floats]:
    """Match each common kind's quantiles to the tenant's, as far as its number of episodes bears out."""
    names, whole, levels = np.array(kinds), np.quantile(evidence, _KIND_QUANTILES), {}
    for kind, count in Counter(sorted(kinds)).most_common(_MOST_KINDS):
        if _LEAST_OF_A_KIND <= count < len(kinds):
            own = np.quantile(evidence[names == kind], _KIND_QUANTILES)
            # A difference that chance could make is left alone.
            chance = _KIND_ERRORS * evidence[names == kind].std() / np.sqrt(count)
            moves = whole - own - np.clip(whole - own, -chance, chance)
            levels[kind_code(kind)] = np.array([own, moves]).round(6)
    return levels


def _refit(rarities: Floats, labels: Floats, default: Floats, history: Floats) -> tuple[Floats, float]:
    """Return weights and an offset, scaled so that the evidence of `history` keeps its mean and deviation.

    `rarities` and `history` have a row for each episode. The labels, 1 or 0, are those of `rarities`.
    """
    if len(labels) < _LEAST_LABELS or min(labels.sum(), (1 - labels).sum()) < _LEAST_OF_EACH_LABEL:
        return default, 0.0
    centred = rarities - rarities.mean(axis=0)
    if labels.mean() > 0.5 and labels @ centred @ default < 0:
        # They call the usual surprising and the rare routine: true and false were most likely swapped.
        return default, 0.0
    fit = _regress(centred, labels, _SLOPE * (default + _FROM_LABELS), _DEVIATION)
    # A signal that only labels can switch on has no meaning in reverse.
    learned = np.where(default == 0, np.maximum(fit.weights[:-1], 0), fit.weights[:-1])
    chance = _regress(centred[:, :0], labels, default[:0], _DEVIATION)
    usual, taught = history @ default, history @ learned
    agreement = np.cov(usual, taught, ddof=0)[0, 1] / (usual.std() * taught.std() + 1e-9)
    trust = logistic(fit.support - chance.support - _DOUBT * (1 - agreement))
    weights = trust * _stretched(learned, history, usual) + (1 - trust) * default
    weights = _stretched(weights, history, usual)
    return weights, float(usual.mean() - (history @ weights).mean())


def _stretched(weights: Floats, history: Floats, usual: Floats) -> Floats:
    stretched: Floats = weights * (usual.std() + 0.1) / ((history @ weights).std() + 0.1)
    return stretched


def _with_threshold(
    calibration: Calibration, measured: Measured, scores: Floats, labels: Floats
) -> Calibration:
    """Raise the threshold until key moments have the target's precision, or nearly the best that they can.

    `scores` has the labelled episodes' out-of-fold scores, in a row for each of _RISES. Few of them are key
    moments, so their count is eked out by a logistic curve through all the labels. The curve also holds where
    the episodes to label were chosen by their score.
    """
    traffic = measured.scores(calibration, _RISES)[:, measured.is_drawn]
    # One made-up key moment, half right, gives a curve even where no label says surprising.
    logs = np.log(np.append(scores[0], KEY_MOMENT) + _CURVE_FLOOR)
    curve = _regress(logs[:, None] - logs.mean(), np.append(labels, 0.5), np.zeros(1), _CURVE_DEVIATION)
    slope, intercept = curve.weights
    chances = logistic(slope * (np.log(traffic[0] + _CURVE_FLOOR) - logs.mean()) + intercept)
    counts = (traffic >= KEY_MOMENT).sum(axis=1)
    if not counts[0]:
        return calibration
    rises_surely = labels.sum() >= _LEAST_SURPRISING and slope > 2 * np.sqrt(curve.covariance[0, 0])
    estimates = [
        _estimate(chances, traffic[step] >= KEY_MOMENT, labels[scores[step] >= KEY_MOMENT], len(labels))
        for step in range((counts >= _LEAST_LEFT * counts[0]).sum() if rises_surely else 1)
    ]
    precisions = np.array([each.precision for each in estimates])
    step = int(np.argmax(precisions >= min(TARGET_PRECISION, precisions.max() - _NEARLY_BEST)))
    threshold = round(-log(measured.flagged_share) * float(_RISES[step]), 6) if step else 0.0
    return replace(calibration, threshold=threshold, estimate=estimates[step])


def _estimate(chances: Floats, flagged: Flags, flagged_labels: Floats, labels: int) -> FlagEstimate:
    """Update the curve's precision, as a beta prior, by the labels of the flagged episodes."""
    from scipy.special import betaincinv  # A worker never trains, and need not load it.

    right = _CURVE_WEIGHT * chances[flagged].mean() + flagged_labels.sum()
    precision, count = right / (_CURVE_WEIGHT + len(flagged_labels)), _CURVE_SURENESS + len(flagged_labels)
    low, high = betaincinv(precision * count + 0.5, (1 - precision) * count + 0.5, [0.05, 0.95])
    found = precision * flagged.sum()
    shares = precision, low, high, found / (found + chances[~flagged].sum()), flagged.mean()
    precision, low, high, recall, share = np.round(shares, 4).tolist()
    return FlagEstimate(
        precision, min(low, precision), max(high, precision), recall, share, labels, TARGET_PRECISION
    )


class _Fit(NamedTuple):
    weights: Floats  # The last is the intercept.
    covariance: Floats
    support: float  # Laplace's estimate of the labels' log likelihood


def _regress(features: Floats, labels: Floats, prior: Floats, deviation: float) -> _Fit:
    """Fit a logistic regression by Newton's method. Each weight has a normal prior around `prior`."""
    design = np.column_stack([features, np.ones(len(labels))])
    start = np.append(prior, np.log(labels.mean() / (1 - labels.mean())))
    precision = np.append(np.full(len(prior), deviation**-2), 0.01)
    weights = start.copy()
    for _ in range(_MOST_STEPS):
        chances = logistic(design @ weights)
        curvature = (design.T * chances * (1 - chances)) @ design + np.diag(precision)
        step = np.linalg.solve(curvature, design.T @ (labels - chances) - precision * (weights - start))
        # No step moves any log odds by more than 2, or it could overshoot for ever.
        weights += step / max(1, (largest := np.abs(design @ step).max()) / 2)
        if largest < 1e-9:
            break
    odds = design @ weights
    fit = labels @ odds - np.logaddexp(0, odds).sum() - precision @ (weights - start) ** 2 / 2
    support = fit + (np.log(precision).sum() - np.linalg.slogdet(curvature)[1]) / 2
    return _Fit(weights, np.linalg.inv(curvature), float(support))
