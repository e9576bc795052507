"""The schedule says when a baseline is due, which days it is trained on, and if it may replace the old one.

The trainer, `train`, `score`, `evaluate` and `send --backfill` all follow it.
"""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate
from math import inf, log
from typing import NamedTuple

from stream.scoring.acceptance import DAY_SECONDS
from stream.scoring.baseline import PROVISIONAL_BELOW
from stream.scoring.training.sample import SAMPLE_SIZE

FIRST_BASELINE_AFTER = 50
FIRST_BASELINE_DAYS = 30
RETRAIN_DAYS = 7

_DRIFT_FACTOR = 3
# In nats. It is about one in a million, since the test is made again and again and flags come in bursts.
_DRIFT_EVIDENCE = 14
_LEAST_SCORED = 200
_LEAST_NEW_LABELS = 10
_FAR_POORER_FACTOR = 4

DayCounts = Mapping[int, int]  # A tenant's episodes on each UTC day, by days since 1970.


class LastTraining(NamedTuple):
    seen: int  # episodes that the tenant had sent by then
    size: int  # episodes that the active baseline was built from
    at: float


def is_due(last: LastTraining | None, seen: int, now: float, retrain_days: float = RETRAIN_DAYS) -> bool:
    """Return whether a baseline is due: after 50 episodes, when history doubles, or weekly if it grew."""
    if last is None:
        return seen >= FIRST_BASELINE_AFTER
    if seen - last.seen >= max(last.size, FIRST_BASELINE_AFTER):
        return True
    return seen > last.seen and now - last.at >= retrain_days * DAY_SECONDS


def labels_needed(total: int) -> int:
    """Return the number of new labels that make a baseline due, for a tenant with `total` labels."""
    return max(_LEAST_NEW_LABELS, total // 5)


def labels_are_due(new: int, total: int, age: float, retrain_days: float) -> bool:
    """Return whether `new` labels call for a baseline, `age` seconds after the last. Few wait a week."""
    return new >= (1 if age >= retrain_days * DAY_SECONDS else labels_needed(total))


def has_drifted(
    flagged: int, scored: int, target_share: float, trained_share: float, trained_on: int
) -> bool:
    """Return whether the flagged share is over three times its target or under a third of it, beyond chance.

    The counts are of episodes scored with the active baseline. `trained_share` is what that flags of its own
    history: repeats or labels may rightly put it far from the target. `trained_on` is the size of that
    history: training again cannot move the threshold before the new episodes are `target_share` of it.
    """
    if trained_on < PROVISIONAL_BELOW or scored < max(_LEAST_SCORED, target_share * trained_on):
        return False
    share = flagged / scored
    low, high = sorted((target_share, trained_share))
    if low / _DRIFT_FACTOR <= share <= min(_DRIFT_FACTOR * high, (1 + high) / 2):
        return False
    usual = high if share > high else low
    pairs = ((share, usual), (1 - share, 1 - usual))
    return scored * sum(seen * log(seen / due) for seen, due in pairs if seen) >= _DRIFT_EVIDENCE


def is_far_poorer(episodes: int, than: int) -> bool:
    """Return whether a baseline of this many episodes would be far worse than one of `than` episodes.

    Training samples the history, so episodes beyond the size of the sample add little.
    """
    return episodes < PROVISIONAL_BELOW <= than or _FAR_POORER_FACTOR * episodes < min(than, SAMPLE_SIZE)


def day_number(timestamp: float) -> int:
    return int(timestamp // DAY_SECONDS)


def range_start(counts: DayCounts, training_days: int, *, first: bool = False) -> float:
    """Return the oldest time to train on, which is `training_days` before the day on which the range ends.

    The range moves on to a later day unless the episodes that it gains are far fewer than those that it
    loses. So it follows steady traffic, a stray date does not move it, and after a long pause it keeps the
    old history until there is enough new. Episodes dated after its end are trained on too.

    >>> range_start({100: 1500, 190: 1}, 60) / DAY_SECONDS
    40.0
    >>> range_start({100: 1500, 190: 400}, 60) / DAY_SECONDS
    130.0
    """
    if not counts:
        return -inf
    length = min(FIRST_BASELINE_DAYS, training_days) if first else training_days
    days = sorted(counts)
    before = [0, *accumulate(counts[day] for day in days)]
    start = end = 0
    for new_end, day in enumerate(days):
        new_start = bisect_left(days, day - length)
        gained, lost = before[new_end + 1] - before[end + 1], before[new_start] - before[start]
        if not is_far_poorer(gained, lost):
            start, end = new_start, new_end
    return (days[end] - length) * DAY_SECONDS
