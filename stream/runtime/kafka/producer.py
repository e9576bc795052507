"""Writing records to Kafka: plainly, episodes to their home partitions, or in a transaction."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import zip_longest
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka import errors as kafka

from stream.errors import SurpriseError
from stream.runtime.compat.outbox import Outbox, Outgoing
from stream.runtime.kafka.connection import TIMEOUT_SECONDS, client_options, started
from stream.runtime.kafka.log import OffsetRange
from stream.runtime.kafka.partitioning import home_partition
from stream.settings import Settings

# Under a broker's default limit of 1 MiB, which applies to a whole batch.
_BATCH_BYTES = 1_000_000
# Lower limits, by topic, that this process has learned from refusals. Asking would need another permission.
_batch_limits: dict[str, int] = {}

_TOO_LARGE = (kafka.MessageSizeTooLargeError, kafka.RecordListTooLargeError)
_FIXES = {
    kafka.MessageSizeTooLargeError: "raise that topic's max.message.bytes to Kafka's default, 1048588",
    kafka.RecordListTooLargeError: "raise that topic's segment.bytes",
    # aiokafka has no name for INVALID_RECORD, which a compacted topic answers to a record without a key.
    kafka.UnknownError: "see the broker's log, and check that topic's cleanup.policy and schema validation",
    kafka.InvalidTimestampError: "check this machine's clock, and that topic's message.timestamp settings",
    kafka.PolicyViolationError: "ask the cluster's operator which policy forbids it",
}

_MOST_UNCONFIRMED = 5_000


class RefusedError(SurpriseError):
    """Kafka refuses a record until somebody changes a setting, so retrying does not help."""


def open_producer(settings: Settings, **options: Any) -> AbstractAsyncContextManager[AIOKafkaProducer]:
    """Open an idempotent producer, which waits for all replicas."""
    return started(
        AIOKafkaProducer(
            **client_options(settings),
            enable_idempotence=True,
            max_batch_size=_BATCH_BYTES,
            retry_backoff_ms=10,
            **options,
        )
    )


async def publish(
    settings: Settings, topic: str, records: Iterable[tuple[bytes | None, bytes | None]], partition: int = 0
) -> list[int]:
    """Write keys and values to one partition, and return their offsets."""
    async with open_producer(settings) as producer, asyncio.timeout(4 * TIMEOUT_SECONDS):
        sent = [await producer.send(topic, value, key, partition) for key, value in records]
        return [written.offset for written in await asyncio.gather(*sent)]


class Transactions:
    """Wraps a transactional producer.

    After any error, leave its context and open another. The next producer with the same transactional id
    completes or aborts the open transaction.
    """

    def __init__(self, producer: AIOKafkaProducer) -> None:
        self._producer = producer

    def outbox(self, published_at: float | None = None) -> Outbox:
        return Outbox(self._producer.create_batch, published_at or time.time(), _batch_limits)

    async def transact(
        self, records: Mapping[TopicPartition, Sequence[Outgoing]], published_at: float | None = None
    ) -> dict[TopicPartition, OffsetRange]:
        """Write and commit one whole transaction, and return the offsets of its records."""
        outbox = self.outbox(published_at)
        for partition, own in records.items():
            outbox.add(partition, own)
        written = await self.send(outbox)
        await self.commit()
        return written

    async def send(self, outbox: Outbox) -> dict[TopicPartition, OffsetRange]:
        """Begin a transaction, and return once the broker has taken every record."""
        batches = [[(partition, batch) for batch in own] for partition, own in outbox.batches.items()]
        # A partition's second batch waits for its first, so every partition's first goes ahead.
        queue = [batch for rank in zip_longest(*batches) for batch in rank if batch]
        sent: list[asyncio.Future[Any]] = []
        try:
            async with _step():
                await self._producer.begin_transaction()
                for (topic, number), batch in queue:
                    sent.append(await self._producer.send_batch(batch, topic, partition=number))
                # aiokafka would commit even where the broker refused a batch.
                receipts = await asyncio.gather(*sent)
        except (kafka.KafkaError, TimeoutError):
            for (partition, batch), receipt in zip(queue, sent, strict=False):
                if receipt.done() and not receipt.cancelled():
                    _raise_if_refused(partition.topic, batch, receipt.exception())
            raise
        spans: dict[TopicPartition, OffsetRange] = {}
        for (partition, batch), receipt in zip(queue, receipts, strict=True):
            start = spans[partition].start if partition in spans else receipt.offset
            spans[partition] = OffsetRange(start, receipt.offset + batch.record_count())
        return spans

    async def commit(self) -> None:
        async with _step():
            await self._producer.commit_transaction()


def _raise_if_refused(topic: str, batch: Any, error: BaseException | None) -> None:
    if isinstance(error, _TOO_LARGE) and batch.record_count() > 1:
        # The records may fit one by one. The retry packs smaller batches.
        _batch_limits[topic] = min(batch.size(), _batch_limits.get(topic, _BATCH_BYTES)) // 2
        raise error
    if fix := _FIXES.get(type(error)):
        raise RefusedError(
            f"Kafka refuses {batch.size():,} bytes for the topic {topic} ({type(error).__name__}); {fix}"
        )


@asynccontextmanager
async def open_transactions(settings: Settings, transactional_id: str) -> AsyncIterator[Transactions]:
    """Fence every earlier holder of the id, and settle its open transaction."""
    # The time-out is how long a dead writer's transaction can hold up readers if nobody takes over.
    options = {"transactional_id": transactional_id, "transaction_timeout_ms": TIMEOUT_SECONDS * 1000}
    async with open_producer(settings, **options) as producer:
        yield Transactions(producer)


@asynccontextmanager
async def _step() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except (
        AssertionError,
        kafka.IllegalOperation,
    ) as error:  # How aiokafka says that the producer had already failed.
        raise kafka.IllegalStateError(str(error)) from error


class EpisodeSender:
    """A sender publishes episodes. It raises KafkaError or TimeoutError while the broker is down."""

    def __init__(self, producer: AIOKafkaProducer, topic: str, partitions: int) -> None:
        self._producer, self._topic, self._partitions = producer, topic, partitions
        self._unconfirmed: deque[asyncio.Future[Any]] = deque()

    async def send(self, agent_id: str, plain_json: bytes | None) -> asyncio.Future[Any]:
        """Queue an episode. The returned future, or `flush`, says when the broker has it."""
        partition = home_partition(agent_id, self._partitions)
        return await self.send_to(self._topic, partition, agent_id.encode(), plain_json)

    async def send_to(
        self, topic: str, partition: int, key: bytes | None, value: bytes | None
    ) -> asyncio.Future[Any]:
        """Queue a record for any topic, as `send` does."""
        while self._unconfirmed and (
            self._unconfirmed[0].done() or len(self._unconfirmed) >= _MOST_UNCONFIRMED
        ):
            await self._confirm_oldest()
        receipt: asyncio.Future[Any] = await self._producer.send(topic, value, key, partition)
        self._unconfirmed.append(receipt)
        return receipt

    async def flush(self) -> None:
        while self._unconfirmed:
            await self._confirm_oldest()

    async def _confirm_oldest(self) -> None:
        receipt = self._unconfirmed.popleft()
        if not receipt.done():
            await asyncio.wait_for(asyncio.shield(receipt), 2 * TIMEOUT_SECONDS)
        receipt.result()


@asynccontextmanager
async def open_sender(settings: Settings, most_partitions: int) -> AsyncIterator[EpisodeSender]:
    """Open an episode sender, and flush it on leaving."""
    async with open_producer(settings) as producer:
        # An input topic that was made again may have fewer partitions than the layout.
        partitions = min(most_partitions, len(await producer.partitions_for(settings.topic)))
        sender = EpisodeSender(producer, settings.topic, partitions)
        yield sender
        await sender.flush()
