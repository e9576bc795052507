"""The consolidator consolidates each day once it has ended, and again when a late episode arrives."""

import asyncio
import os
import time
from contextlib import suppress
from datetime import date

import structlog
from prometheus_client import Counter, Gauge, Histogram

from stream.consolidation.partition import Partition
from stream.consolidation.plan import last_ended_day
from stream.consolidation.run import ErasedMeanwhileError, RunResult
from stream.runtime.commit import BusyError
from stream.runtime.deployment import Deployment
from stream.runtime.outages import OUTAGES
from stream.runtime.probes import counter
from stream.runtime.service import PollBudget, Service, StoppingError, alongside

_PART = "consolidation"
# A partition pauses one second per this many episodes read, or a few late ones would keep it rereading.
_EPISODES_A_SECOND_OF_PAUSE = 5_000
_STOP_GRACE_SECONDS = 3

_DAYS = counter(
    "surprise_consolidated_days", "Tenants' days done, once for each partition.", reason=("ended", "late")
)
_EPISODES = Counter("surprise_consolidation_episodes", "Episodes in the days that were done or redone.")
_BREAKTHROUGHS = Counter("surprise_breakthroughs", "Breakthroughs in the days that were done or redone.")
_DUE = Gauge("surprise_consolidation_due_days", "Tenants' days that wait, once for each partition.")
_CHECKED = Gauge("surprise_consolidation_checked_timestamp_seconds", "When all partitions were last checked.")
_SECONDS = Histogram(
    "surprise_consolidation_seconds", "One run over one partition.", buckets=[0.25, 1, 5, 15, 60, 300, 1800]
)

logger = structlog.get_logger()


class Consolidator:
    def __init__(self, service: Service, deployment: Deployment) -> None:
        self._service = service
        self._partitions = [Partition(deployment, each, self._beat) for each in deployment.partition_numbers]
        self._due = [0] * len(self._partitions)
        self._paused_until = [0.0] * len(self._partitions)
        self._budget = PollBudget()
        self._has_failed = False

    async def step(self) -> None:
        last = last_ended_day(time.time(), self._service.settings.consolidation_delay_minutes)
        try:
            if self._budget.allows_poll:
                await self._poll(last)
            for partition in self._partitions:
                if self._due[partition.number] and time.monotonic() >= self._paused_until[partition.number]:
                    # In both cases the days stay due for the next step.
                    with suppress(BusyError, ErasedMeanwhileError):
                        await self._catch_up(partition, last)
        except OUTAGES:
            self._has_failed = True
            raise
        self._has_failed = False

    async def _poll(self, last: date) -> None:
        with self._budget.polling():
            for partition in self._partitions:
                self._set_due(partition, len(await partition.due(last)))
                self._beat()
        _CHECKED.set_to_current_time()

    async def _catch_up(self, partition: Partition, last: date) -> None:
        began, outcome = time.monotonic(), RunResult()
        await partition.catch_up(last, outcome)
        self._has_failed = False
        self._set_due(partition, outcome.days_left)
        if outcome.days:
            _record_run(partition.number, outcome, time.monotonic() - began)
        if not outcome.days_left:
            pause = outcome.episodes_read / _EPISODES_A_SECOND_OF_PAUSE
            self._paused_until[partition.number] = time.monotonic() + pause

    def _set_due(self, partition: Partition, count: int) -> None:
        self._due[partition.number] = count
        _DUE.set(sum(self._due))

    def _beat(self) -> None:
        # After a failure, being able to read is no sign of being able to publish.
        if not self._has_failed:
            self._service.health.beat(_PART)
        if self._service.stopping.is_set():
            raise StoppingError


def _record_run(partition: int, outcome: RunResult, seconds: float) -> None:
    report, dates = outcome.report, [day for _, day in outcome.days]
    for was_redone in outcome.days.values():
        _DAYS.labels("late" if was_redone else "ended").inc()
    _EPISODES.inc(report.episodes)
    _BREAKTHROUGHS.inc(report.breakthroughs)
    _SECONDS.observe(seconds)
    logger.info(
        "consolidated",
        partition=partition,
        first_day=str(min(dates)),
        last_day=str(max(dates)),
        episodes=report.episodes,
        breakthroughs=report.breakthroughs,
        high_novelty=report.high_novelty.episodes,
        high_novelty_boost=round(report.high_novelty.mean_boost, 4),
        other_boost=round(report.others.mean_boost, 4),
        published=dict(outcome.published),
        seconds=round(seconds, 1),
    )


async def _end_soon_after_stop(service: Service) -> None:
    """Raise StoppingError soon after a stop, without waiting for a server. A run may end anywhere."""
    await service.stopping.wait()
    await asyncio.sleep(_STOP_GRACE_SECONDS)
    raise StoppingError


async def run_consolidator(service: Service) -> None:
    """It does so after each UTC day."""
    # Where it shares cores with a worker, scoring comes first.
    os.nice(10)
    async with alongside(_end_soon_after_stop(service)), service.connected() as deployment:
        step = Consolidator(service, deployment).step
        await service.repeat(_PART, service.settings.consolidation_interval_seconds, step)
