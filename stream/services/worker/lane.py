"""One lane's commit protocol: Kafka first, in one transaction, and Redis after it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog
from aiokafka import TopicPartition

from stream.baseline.model import Baseline
from stream.engine.core import Engine
from stream.kafka.chunked_faust import Chunk
from stream.kafka.writing import Transactions, open_transactions
from stream.scoring.agent_state import AgentKey, AgentState
from stream.services.deployment import Deployment
from stream.services.runtime import Service, StoppingError
from stream.services.worker import metrics
from stream.services.worker.delivery import Delivery
from stream.services.worker.inbox import Inbox
from stream.services.worker.outputs import outgoing_records
from stream.services.worker.recovery import catch_up, find_positions
from stream.services.worker.rounds import Rounds
from stream.state.cursor import CursorMovedError
from stream.state.lane_store import LaneStore

_IDLE_CHECK_SECONDS = 2

logger = structlog.get_logger()


@dataclass
class Shared:
    """What a worker's lanes have in common."""

    service: Service
    deployment: Deployment
    engine: Engine
    rounds: Rounds
    on_room: Callable[[], None]
    records_per_commit: int = 512
    embedding: asyncio.Lock = field(default_factory=asyncio.Lock)


class Lane:
    def __init__(self, shared: Shared, number: int, partitions: list[TopicPartition]) -> None:
        self._shared, self._deployment = shared, shared.deployment
        self._number, self.partitions = number, partitions
        self._name = f"partition {number}"
        self._store = LaneStore(self._deployment.settings, self._deployment.redis, number)
        self._woken = asyncio.Event()
        self._stopping = self._must_reopen = False
        self.inboxes: dict[TopicPartition, Inbox] = {}

    def receive(self, chunk: Chunk) -> None:
        if inbox := self.inboxes.get(chunk.partition):
            inbox.offer(chunk)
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
                    logger.warning("Redis is not as it was left, and will be caught up", lane=self._number)
                    await service.pause(0.1)
        service.health.remove(self._name)

    async def _own(self) -> None:
        """After any error nothing in memory is trusted, and this starts again."""
        if self._stopping:
            return
        deployment, self._must_reopen = self._deployment, False
        try:
            async with open_transactions(
                deployment.settings, deployment.name("lane", self._number)
            ) as writer:
                # Only now that earlier owners are fenced is the last progress record really the last.
                self._positions = await find_positions(deployment, self._number, self.partitions)
                await catch_up(deployment, self._number, self._store)
                self._tenants = await self._store.tenants()
                self.inboxes = {each: Inbox(self._positions[each]) for each in self.partitions}
                self._shared.on_room()
                while await self._has_work():
                    await self._commit(writer, *await self._score())
        finally:
            self.inboxes = {}

    async def _has_work(self) -> bool:
        while not (self._stopping or self._must_reopen):
            self._shared.service.health.beat(self._name)
            if any(inbox.has_news for inbox in self.inboxes.values()):
                await self._shared.rounds.next()
                return not self._must_reopen
            self._woken.clear()
            try:
                async with asyncio.timeout(_IDLE_CHECK_SECONDS):
                    await self._woken.wait()
            except TimeoutError:
                await self._store.read([])  # So that an idle lane notices a Redis that lost its state.
        return False

    async def _score(self) -> tuple[Delivery, dict[AgentKey, AgentState]]:
        shared = self._shared
        delivery = Delivery(self._deployment, shared.engine, self._number, self._tenants)
        for inbox in self.inboxes.values():
            inbox.advance(delivery.take(inbox.records[: shared.records_per_commit]))
        shared.on_room()

        agents = list({(episode.tenant, episode.agent_id) for episode in delivery.episodes})
        baselines: dict[str, Baseline] = {}
        for tenant in {tenant for tenant, _ in agents}:
            if baseline := await self._deployment.baselines.active(tenant):
                baselines[tenant] = baseline
        if delivery.has_text_to_embed:
            # One lane at a time, so that each commits as soon as its own texts are done.
            async with shared.embedding:
                await asyncio.to_thread(shared.engine.embed, delivery.episodes, baselines)
        states = await self._store.read(agents)
        delivery.conclude(await shared.rounds.score(delivery.episodes, baselines, states))
        return delivery, states

    async def _commit(
        self, writer: Transactions, delivery: Delivery, states: dict[AgentKey, AgentState]
    ) -> None:
        topics, positions = self._deployment.topics, list(self._positions.values())
        written = await writer.write(
            outgoing_records(topics, self._number, delivery, positions), delivery.began_at
        )
        span = written.get(TopicPartition(topics.history, self._number))
        if span and span.start < self._store.cursor.offset:
            raise CursorMovedError  # The history topic was recreated; opening the lane says so.
        await writer.commit()
        metrics.count_committed(delivery)
        for inbox in self.inboxes.values():
            inbox.committed = inbox.position.offset
        if span:
            await self._store.write(span, delivery.outcome.history, states)
