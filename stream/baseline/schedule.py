"""When a tenant is due a new baseline. The trainer and `score` share this rule."""

from typing import NamedTuple

from stream.scoring.acceptance import DAY_SECONDS

FIRST_BASELINE_AFTER = 50
FIRST_BASELINE_DAYS = 30
TRAINING_DAYS = 60
RETRAIN_DAYS = 7


class LastTraining(NamedTuple):
    seen: int  # episodes that the tenant had sent by then
    size: int  # episodes that the active baseline was built from
    at: float


def episodes_until_doubled(last: LastTraining | None, seen: int) -> int:
    if last is None:
        return FIRST_BASELINE_AFTER - seen
    return max(last.size, FIRST_BASELINE_AFTER) - (seen - last.seen)


def is_due(last: LastTraining | None, seen: int, now: float, retrain_days: float = RETRAIN_DAYS) -> bool:
    """After 50 episodes, again whenever the history has doubled, and weekly if anything is new."""
    if episodes_until_doubled(last, seen) <= 0:
        return True
    return last is not None and seen > last.seen and now - last.at >= retrain_days * DAY_SECONDS


def range_start(newest: float, *, first: bool, training_days: int = TRAINING_DAYS) -> float:
    """The oldest time to train on. The range ends at the tenant's newest episode, so old data trains too."""
    return newest - DAY_SECONDS * (min(FIRST_BASELINE_DAYS, training_days) if first else training_days)
