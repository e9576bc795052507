"""The commit protocol, for lanes that share their transactions: Kafka first, and Redis after it."""

import asyncio
import uuid
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import NamedTuple

import structlog
from aiokafka import TopicPartition

from stream.engine.core import Engine
from stream.kafka.chunked_faust import Chunk
from stream.kafka.writing import Transactions, open_transactions
from stream.services.deployment import Deployment
from stream.services.runtime import Service, StoppingError, together
from stream.services.worker import metrics
from stream.services.worker.inbox import Inbox
from stream.services.worker.lane import Lane, open_lane
from stream.services.worker.round import Round
from stream.state.cursor import CursorMovedError

_IDLE_CHECK_SECONDS = 2

logger = structlog.get_logger()


class Shared(NamedTuple):
    """What a worker's convoys have in common."""

    service: Service
    deployment: Deployment
    engine: Engine
    computing: Executor
    on_room: Callable[[], None]


class Convoy:
    def __init__(self, shared: Shared, partitions: dict[int, list[TopicPartition]]) -> None:
        """`partitions` are the input of each of its lanes."""
        self._shared, self._deployment, self.partitions = shared, shared.deployment, partitions
        self._name = f"partitions {', '.join(map(str, partitions))}"
        self._writer = shared.deployment.name("writer", uuid.uuid4().hex)
        self._loop, self._woken = asyncio.get_running_loop(), asyncio.Event()
        self._stopping = self._must_reopen = False
        self.inboxes: dict[TopicPartition, Inbox] = {}

    def receive(self, chunk: Chunk) -> None:
        if inbox := self.inboxes.get(chunk.partition):
            inbox.offer(chunk)

    def wake(self) -> None:
        if self._has_news():
            self._woken.set()

    def reopen(self) -> None:
        self._must_reopen, self.inboxes = True, {}
        self._woken.set()

    def stop(self) -> None:
        """`run` returns once the transaction in hand is done."""
        self._stopping = True
        self._woken.set()

    async def run(self) -> None:
        service = self._shared.service
        service.health.fail(self._name, "opening")
        with suppress(StoppingError):
            while not self._stopping:
                try:
                    await service.persist(self._name, self._own)
                except CursorMovedError:
                    logger.warning("Redis is not as it was left, and will be caught up", part=self._name)
                    service.health.fail(self._name, "catching Redis up")
                    await service.pause(0.1)
        service.health.remove(self._name)

    async def _own(self) -> None:
        """After any error nothing in memory is trusted, and this starts again."""
        if self._stopping:
            return
        deployment, self._must_reopen = self._deployment, False
        try:
            async with open_transactions(deployment.settings, self._writer) as writer:
                lanes = await together(
                    open_lane(deployment, number, partitions, self._writer)
                    for number, partitions in self.partitions.items()
                )
                self.inboxes = {each: inbox for lane in lanes for each, inbox in lane.inboxes.items()}
                self._shared.on_room()
                while await self._has_work(lanes):
                    await self._work(writer, lanes)
                    lanes.append(lanes.pop(0))  # Under a backlog, each lane gets its turn to be first.
        finally:
            self.inboxes = {}

    def _has_news(self) -> bool:
        return any(inbox.has_news for inbox in self.inboxes.values())

    async def _has_work(self, lanes: list[Lane]) -> bool:
        while not (self._stopping or self._must_reopen):
            self._shared.service.health.beat(self._name)
            if self._has_news():
                return True
            self._woken.clear()
            try:
                async with asyncio.timeout(_IDLE_CHECK_SECONDS):
                    await self._woken.wait()
            except TimeoutError:
                # So that idle lanes too notice a Redis that lost its state.
                await together(lane.store.read([]) for lane in lanes)
        return False

    async def _work(self, writer: Transactions, lanes: list[Lane]) -> None:
        deployment, computing = self._deployment, self._shared.computing
        work = Round(deployment, self._shared.engine, self._writer)
        await self._loop.run_in_executor(computing, work.take, lanes)
        self._shared.on_room()
        for states in await together(lane.store.read(each.agents) for lane, each in work.deliveries):
            work.states |= states
        tenants = {tenant for tenant, _ in work.states}
        baselines = {name: found for name in tenants if (found := await deployment.baselines.active(name))}
        records = await self._loop.run_in_executor(computing, work.score, baselines)

        written = await writer.write(records, work.began_at)
        changed = [
            (lane.store, span, delivery.outcome.history)
            for lane, delivery in work.deliveries
            if (span := written.get(TopicPartition(deployment.topics.history, lane.number)))
        ]
        if any(span.start < store.cursor.offset for store, span, _ in changed):
            raise CursorMovedError  # The history topic was recreated; opening the lane says so.
        await writer.commit()

        metrics.count_committed([delivery for _, delivery in work.deliveries])
        for inbox in self.inboxes.values():
            inbox.committed = inbox.position.offset
        await together(store.write(span, history, work.states) for store, span, history in changed)
