"""Following the output topics into the sink, and knowing whether the database is whole.

It needs no consumer group. Every replica reads every partition, and the first to write a record counts it.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress

import structlog
from aiokafka import TopicPartition
from prometheus_client import Gauge

from stream.analytics.sink import AnalyticsSink, OvertakenError, Records
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.checkpoints import Positions, check_input
from stream.runtime.outages import OUTAGES, describe_outage
from stream.runtime.service import Service

_PART = "analytics"
# Under a backlog, larger batches touch each page less often.
_BACKLOG_RECORDS, _MOST_RECORDS = 2_048, 16_384
# How long a request waits for the sink, and from what delay on the sink counts as behind.
_WAIT_SECONDS, _BEHIND_SECONDS = 3, 30
_REPORT_SECONDS = 10

_DELAY = Gauge("surprise_analytics_delay_seconds", "Age of the oldest output last counted; 0 when idle.")
_UNREAD = Gauge("surprise_analytics_unread_offsets", "Offsets left until the database has filled from Kafka.")

logger = structlog.get_logger()


class SinkRunner:
    def __init__(self, service: Service, deployment: Deployment, sink: AnalyticsSink) -> None:
        self._service, self._log = service, deployment.log
        self._partitions, self._sink = set(sink.partitions), sink
        sink.on_step = self.beat
        # The next offsets that this replica will read. Everything before them is stored.
        self._offsets: dict[TopicPartition, int] = {}
        self._times: dict[TopicPartition, int] = {}  # of the last record read
        # Where each partition ended when reading began, until it has been read that far.
        self._ends: dict[TopicPartition, int] = {}
        self._problem: str | None = "the database is being opened"
        self._progress = asyncio.Condition()
        self._reported_at = 0.0
        self.delay, self._stored_at = 0.0, time.monotonic()
        _DELAY.set_function(lambda: self.delay)
        _UNREAD.set_function(lambda: self.unread)

    @property
    def unread(self) -> int:
        """Return how many offsets are left of those that were waiting when reading began."""
        return sum(max(end - self._offsets.get(each, 0), 0) for each, end in self._ends.items())

    async def run(self) -> None:
        await self._service.supervise(_PART, self._run_until_stopped)

    def beat(self) -> None:
        """Say that long work is going on. It raises StoppingError once the service stops."""
        self._service.beat(_PART)
        if self._problem:
            self._service.health.fail(_PART, self._problem)

    async def why_partial(self) -> str | None:
        """Return why the store lacks records or has erased ones, if a short wait does not mend that."""

        def problem() -> str | None:
            if self._problem or not self._sink.has_erased:
                return self._problem or "the database is applying an erasure"
            return f"the database is {self._lag:,.0f} s behind Kafka" if self._lag > _BEHIND_SECONDS else None

        await self._until(lambda: not problem())
        return problem()

    async def passed(
        self, offsets: Mapping[TopicPartition, int], times: Mapping[TopicPartition, int]
    ) -> None:
        """Wait until the records at these offsets and of these times are stored, unless that takes long."""

        def is_past() -> bool:
            return all(self._offsets.get(each, 0) > offset for each, offset in offsets.items()) and all(
                self._times.get(each, 0) >= timestamp for each, timestamp in times.items()
            )

        await self._until(lambda: is_past() or bool(self._problem) or self._lag > _BEHIND_SECONDS)

    @property
    def _lag(self) -> float:
        """Return the last batch's delay and the time since, which shows a write that hangs."""
        return self.delay + time.monotonic() - self._stored_at

    async def _until(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS), self._progress:
                await self._progress.wait_for(condition)

    async def _run_until_stopped(self) -> None:
        try:
            await self._sink.open()
            while True:
                await self._start_and_follow()
        except OUTAGES as error:
            self._problem = describe_outage(error)
            raise

    async def _start_and_follow(self) -> None:
        self._problem = "the database is being opened"
        self.beat()
        stored = await self._sink.load()
        if not await self._fits_the_topics(stored):
            logger.info("building from Kafka")
            with suppress(OvertakenError):
                await self._sink.reset()
            return
        self._offsets = {partition: position.offset for partition, position in stored.items()}
        spans = await self._log.spans(self._partitions)
        self._ends = {each: held.end for each, held in spans.items() if held.start < held.end}
        if await self._store({}):
            await self._note_filling({}, has_paused=False)
            await self._follow()

    async def _fits_the_topics(self, stored: Positions) -> bool:
        if stored.keys() != self._partitions:
            return False
        for partition, held in (await self._log.spans(stored)).items():
            position = stored[partition]
            state = await check_input(self._log, position, held)
            if state in ("recreated", "shortened"):
                logger.warning("the topic is not the one that was read", topic=partition.topic)
                return False
            # An idle partition's position rests on a transaction marker, which is no loss.
            if state == "truncated" and position.offset < held.start - 1:
                logger.error("retention removed unread input", **partition._asdict())
        return True

    async def _follow(self) -> None:
        """Store records as they arrive, and return when reading has to go on from other offsets."""
        async with (
            aclosing(self._log.follow(dict(self._offsets))) as polls,
            aclosing(_batches(polls)) as batches,
        ):
            async for records in batches:
                self.beat()
                # The consumer goes back by itself when its offset is out of range.
                if any(own[0].offset < self._offsets[partition] for partition, own in records.items()):
                    return
                if not await self._store(records):
                    return
                oldest = min((own[-1].timestamp for own in records.values()), default=None)
                self.delay = 0 if oldest is None else max(time.time() - oldest / 1000, 0)
                self._offsets |= {partition: own[-1].offset + 1 for partition, own in records.items()}
                self._times |= {partition: own[-1].timestamp for partition, own in records.items()}
                await self._note_filling(records, has_paused=_count(records) < _BACKLOG_RECORDS)

    async def _note_filling(self, records: Records, *, has_paused: bool) -> None:
        """Find out whether the records that were waiting at the start are stored, and wake the requests."""
        for partition, end in list(self._ends.items()):
            # Transactions' markers and aborted records take offsets too, and no reader is given them.
            if has_paused and self._offsets[partition] == end - 1:
                end -= 1
            elif has_paused and self._offsets[partition] < end and partition not in records:
                last = await self._log.last_record(partition)
                end = min(end, last.offset + 1 if last else 0)
            if self._offsets[partition] >= end:
                del self._ends[partition]
        self._problem = (
            f"the database is filling from Kafka, {self.unread:,} offsets to go" if self._ends else None
        )
        if self._ends and time.monotonic() > self._reported_at + _REPORT_SECONDS:
            logger.info("filling from Kafka", offsets_left=self.unread)
            self._reported_at = time.monotonic()
        self.beat()
        async with self._progress:
            self._progress.notify_all()

    async def _store(self, records: Records) -> bool:
        """Ensure that some replica stores the records. Return False if the store has lost earlier ones."""
        while True:
            try:
                await self._sink.write(records)
            except OvertakenError:
                stored = await self._sink.load()
            else:
                self._stored_at = time.monotonic()
                return True
            if any(each not in stored or stored[each].offset < at for each, at in self._offsets.items()):
                logger.warning("the database lost writes, which will be made again")
                return False
            self.beat()


async def _batches(polls: AsyncIterator[Records]) -> AsyncGenerator[Records, None]:
    """Yield batches without end. The next one is read while the caller stores this one."""
    coming = asyncio.create_task(_next_batch(polls))
    try:
        while True:
            records = await coming
            coming = asyncio.create_task(_next_batch(polls))
            yield records
    finally:
        coming.cancel()
        await asyncio.gather(coming, return_exceptions=True)


async def _next_batch(polls: AsyncIterator[Records]) -> Records:
    records: Records = {}
    while True:
        poll = await anext(polls)
        for partition, more in poll.items():
            records.setdefault(partition, []).extend(more)
        if _count(poll) < _BACKLOG_RECORDS or _count(records) >= _MOST_RECORDS:
            return records


def _count(records: Records) -> int:
    return sum(map(len, records.values()))
