"""One partition of a compacted topic, mirrored in memory."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from stream.runtime.kafka.log import Log
from stream.runtime.kafka.producer import publish
from stream.settings import Settings

Key = tuple[str | int | None, ...]


class CompactedTopic(ABC):
    """Mirrors a compacted partition. `catch_up` updates it once, and `follow` continuously."""

    def __init__(self, settings: Settings, log: Log, topic: str, partition: int = 0) -> None:
        self._settings, self._log = settings, log
        self._partition = TopicPartition(topic, partition)
        self.offset = 0

    async def catch_up(self) -> None:
        async for records in self._log.read_from(self._partition, self.offset):
            self._take(records)

    async def follow(self) -> None:
        while True:
            with suppress(KafkaError, TimeoutError):
                async with aclosing(self._log.follow({self._partition: self.offset})) as batches:
                    async for batch in batches:
                        self._take(batch.get(self._partition, []))
            await asyncio.sleep(1)

    async def write(self, entries: Iterable[tuple[Key, Any]]) -> None:
        """Write to the first partition, outside any transaction. A value of None deletes its key."""
        encode = msgspec.json.encode
        records = [(encode(key), None if value is None else encode(value)) for key, value in entries]
        if records:
            await publish(self._settings, self._partition.topic, records)
            await self.catch_up()

    def _take(self, records: list[ConsumerRecord]) -> None:
        for record in records:
            if record.offset >= self.offset:
                self._apply(record)
                self.offset = record.offset + 1

    @abstractmethod
    def _apply(self, record: ConsumerRecord) -> None: ...
