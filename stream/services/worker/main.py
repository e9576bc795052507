"""Joins Faust's chunks to the lanes that this worker owns."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import structlog
from aiokafka import TopicPartition

from stream.engine.core import Engine
from stream.kafka.chunked_faust import Chunk, ChunkedApp
from stream.services.deployment import Deployment
from stream.services.outages import describe_outage
from stream.services.runtime import Service, alongside
from stream.services.worker import metrics
from stream.services.worker.inbox import Inbox
from stream.services.worker.lane import Lane, Shared
from stream.services.worker.memory import tune_for_batches
from stream.services.worker.rounds import Rounds

# Shared among the lanes, these bound a worker's memory under any backlog.
_INBOX_BYTES = 24 * 1024 * 1024
_RECORDS_IN_HAND = 6_144

# Each poll costs about a millisecond, however few records it brings.
_POLL_INTERVAL_SECONDS = 0.008
_REPORT_SECONDS = 2
_GROUP = "consumer group"

logger = structlog.get_logger()


class Lanes:
    """The worker's ChunkReader."""

    def __init__(self, service: Service, deployment: Deployment, tasks: asyncio.TaskGroup) -> None:
        engine = Engine(service.settings)
        self._room = asyncio.Event()
        rounds = Rounds(engine, service.settings.commit_interval_ms / 1000)
        self._shared = Shared(service, deployment, engine, rounds, self._room.set)
        self._health, self._tasks, self._count = service.health, tasks, deployment.layout.lanes
        self._owned: dict[int, Lane] = {}
        self._runs: dict[int, asyncio.Task[None]] = {}
        self._next_poll = 0.0
        self._joined = False

    def assigned(self, partitions: set[TopicPartition]) -> None:
        """Every lane is opened afresh: others may have owned it in between."""
        for lane in self._owned.values():
            lane.stop()
        self._owned, self._joined = {}, True
        if self._shared.service.stopping.is_set():
            return
        for number in sorted({each.partition % self._count for each in partitions}):
            own = sorted(each for each in partitions if each.partition % self._count == number)
            lane = self._owned[number] = Lane(self._shared, number, own)
            self._runs[number] = self._tasks.create_task(_run_after(self._runs.get(number), lane))
        self._shared.records_per_commit = max(_RECORDS_IN_HAND // max(len(self._owned), 4), 32)
        metrics.LANES.set(len(self._owned))
        logger.info("assigned", lanes=list(self._owned))

    async def wanted(self) -> dict[TopicPartition, int]:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._next_poll - loop.time())
        if not self._with_room():
            self._room.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._room.wait(), 0.5)
        self._next_poll = loop.time() + _POLL_INTERVAL_SECONDS
        return self._with_room()

    def receive(self, chunk: Chunk) -> None:
        if lane := self._owned.get(chunk.partition.partition % self._count):
            lane.receive(chunk)

    def out_of_range(self, partitions: Iterable[TopicPartition]) -> None:
        for partition in partitions:
            if lane := self._owned.get(partition.partition % self._count):
                lane.reopen()

    def polled(self) -> None:
        if self._joined:
            self._health.beat(_GROUP)

    def group_failed(self, error: Exception) -> None:
        logger.warning("the consumer group failed", why=describe_outage(error))
        self._health.fail(_GROUP, describe_outage(error))

    async def report(self, app: ChunkedApp) -> None:
        deployment, inboxes = self._shared.deployment, self._inboxes()
        committed = {partition: inbox.committed for partition, inbox in inboxes.items()}
        owned = [partition for lane in self._owned.values() for partition in lane.partitions]
        if len(committed) == len(owned):
            held = await deployment.log.spans(committed)
            metrics.LAG.set(sum(max(held[each].end - offset, 0) for each, offset in committed.items()))
        metrics.UNUSABLE_BASELINES.set(len(deployment.baselines.unreadable))
        if committed:
            await app.report_offsets(committed)

    async def finish(self) -> None:
        self.assigned(set())
        await asyncio.gather(*self._runs.values())

    def _inboxes(self) -> dict[TopicPartition, Inbox]:
        return {
            partition: inbox for lane in self._owned.values() for partition, inbox in lane.inboxes.items()
        }

    def _with_room(self) -> dict[TopicPartition, int]:
        share = _INBOX_BYTES // max(len(self._owned), 4)
        return {
            partition: inbox.fetched_to for partition, inbox in self._inboxes().items() if inbox.size < share
        }


async def _run_after(earlier: asyncio.Task[None] | None, lane: Lane) -> None:
    if earlier:
        await earlier
    await lane.run()


async def run_worker(service: Service) -> None:
    service.health.fail(_GROUP, "joining")
    async with service.connected() as deployment, alongside() as tasks:
        lanes = Lanes(service, deployment, tasks)
        app = ChunkedApp(deployment.name("worker"), service.settings, deployment.layout.lanes, lanes)
        app.read(deployment.topics.inputs)
        reports = service.repeat("lag report", _REPORT_SECONDS, lambda: lanes.report(app))
        async with app.running(), alongside(app.until_crash(), reports):
            tune_for_batches()
            await service.stopping.wait()
            await lanes.finish()
