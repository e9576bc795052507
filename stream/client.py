"""A small Kafka client that publishes episodes, and reads scored episodes and ticks."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from typing import Self, TypeVar

import msgspec
from aiokafka import TopicPartition

from stream.errors import SurpriseError
from stream.runtime.kafka.catalog import Catalog, establish_layout
from stream.runtime.kafka.log import open_log, read_as_group
from stream.runtime.kafka.producer import EpisodeSender, open_sender
from stream.runtime.kafka.topics import Topics
from stream.schema.decoding import EpisodeLike, decode_episode, encode_episode
from stream.schema.episode import name_or_default
from stream.schema.outputs import Scored, Tick
from stream.settings import Settings, load_settings

_Output = TypeVar("_Output", Scored, Tick)


class Client:
    """A client sends episodes and reads the results. Use it with `async with`.

    It needs only Kafka, and raises aiokafka's errors while Kafka is unreachable.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings or load_settings()
        self._topics = Topics.of(self._settings)
        self._stack = AsyncExitStack()
        self._sender: EpisodeSender | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            log = await stack.enter_async_context(open_log(self._settings))
            layout = await establish_layout(self._settings, Catalog(self._settings, log))
            self._opened_at = await log.spans(
                TopicPartition(topic, number)
                for topic in (self._topics.scored, self._topics.ticks)
                for number in range(layout.partitions)
            )
            self._sender = await stack.enter_async_context(open_sender(self._settings, layout.partitions))
            self._log, self._stack = log, stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._sender = None
        await self._stack.aclose()

    async def send(self, episode: EpisodeLike) -> None:
        """Queue one episode, or raise RejectedError. `flush`, or leaving the client, waits for the broker."""
        raw = encode_episode(episode)
        await self._open_sender().send(name_or_default(decode_episode(raw).agent_id), raw)

    async def flush(self) -> None:
        await self._open_sender().flush()

    def scored(self, *, group: str | None = None, from_start: bool = False) -> AsyncGenerator[Scored, None]:
        """Yield scored episodes without end, in order for each agent, from when the client was opened.

        With `group`, its consumers share the work and go on where they left off, or from the start. A
        batch is marked as read when you ask for the item after it, so a crash repeats some and loses none.
        """
        return self._read(self._topics.scored, Scored, group, from_start)

    def ticks(self, *, group: str | None = None, from_start: bool = False) -> AsyncGenerator[Tick, None]:
        """Yield ticks in the way that `scored` yields scored episodes."""
        return self._read(self._topics.ticks, Tick, group, from_start)

    async def _read(
        self, topic: str, kind: type[_Output], group: str | None, from_start: bool
    ) -> AsyncGenerator[_Output, None]:
        self._open_sender()
        spans = {partition: span for partition, span in self._opened_at.items() if partition.topic == topic}
        offsets = {partition: span.start if from_start else span.end for partition, span in spans.items()}
        decode = msgspec.json.Decoder(kind).decode
        batches = read_as_group(self._settings, topic, group) if group else self._log.follow(offsets)
        async with aclosing(batches):
            async for batch in batches:
                for records in batch.values():
                    for record in records:
                        yield decode(record.value)

    def _open_sender(self) -> EpisodeSender:
        if self._sender is None:
            raise SurpriseError("the client is not open; use it as `async with Client() as client:`")
        return self._sender
