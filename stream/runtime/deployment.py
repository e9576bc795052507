"""A deployment holds the connections, topic names and catalog that a service or a command works with."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TypeVar

from aiokafka import TopicPartition
from redis.asyncio import Redis

from stream.runtime.kafka.baselines import BaselineStore
from stream.runtime.kafka.catalog import Catalog, establish_layout
from stream.runtime.kafka.history import History
from stream.runtime.kafka.log import Log, open_log
from stream.runtime.kafka.topics import Topics
from stream.runtime.outages import run_command
from stream.runtime.redis.connection import open_redis
from stream.runtime.redis.history_index import HistoryIndex
from stream.schema.internal import Layout
from stream.settings import Settings

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Deployment:
    settings: Settings
    topics: Topics
    layout: Layout
    log: Log
    catalog: Catalog
    baselines: BaselineStore
    history: History
    redis: Redis
    index: HistoryIndex

    @property
    def partition_numbers(self) -> range:
        return range(self.layout.partitions)

    def partitions(self, topic: str) -> list[TopicPartition]:
        """Return the partitions of a topic that is written by home partition."""
        return [TopicPartition(topic, number) for number in self.partition_numbers]

    def name(self, *parts: str | int) -> str:
        """Name a consumer group or a transactional id."""
        return ".".join(map(str, (self.settings.deployment_name, *parts)))


@asynccontextmanager
async def open_deployment(settings: Settings) -> AsyncIterator[Deployment]:
    """Connect, and create missing topics. The catalog is current on entry; `catalog.follow()` keeps it so."""
    async with open_log(settings) as log, open_redis(settings) as redis:
        topics, catalog = Topics.of(settings), Catalog(settings, log)
        layout = await establish_layout(settings, catalog)
        yield Deployment(
            settings=settings,
            topics=topics,
            layout=layout,
            log=log,
            catalog=catalog,
            baselines=BaselineStore(settings, log, catalog),
            history=History(log, catalog, topics.history),
            redis=redis,
            index=HistoryIndex(settings, redis, layout.partitions),
        )


def operate(settings: Settings, action: Callable[[Deployment], Awaitable[_Result]]) -> _Result:
    """Connect, act and disconnect, for a command. An outage becomes a message."""

    async def act() -> _Result:
        async with open_deployment(settings) as deployment:
            return await action(deployment)

    return run_command(act())
