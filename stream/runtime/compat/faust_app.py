"""Faust, adapted to deliver one event for each poll and to leave offsets to the reader.

Stock Faust costs 400 µs a record, commits past an agent's error, reads uncommitted input, skips what
retention removed, and idles after a fatal group error. Fixing that takes private methods of Faust.
They are all touched here, and tests/runtime/kafka/test_faust_contract.py exercises each.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any, Protocol, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError
from faust.app.base import BootStrategy as FaustBootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types.tuples import TP, ConsumerMessage

from stream.runtime.compat.fetch import Chunk, fetch_chunks, leave_records_bare
from stream.runtime.kafka.connection import TIMEOUT_SECONDS, client_options
from stream.runtime.kafka.partitioning import partition_assignor
from stream.settings import Settings

_Result = TypeVar("_Result")


class ChunkReader(Protocol):
    """A chunk reader owns the offsets, so it asks again for a chunk that Faust drops in a rebalance."""

    async def wanted(self, is_delivering: bool) -> dict[TopicPartition, int]:
        """Say where to read next. `is_delivering` means that the last poll was sent on to the agent."""

    def assigned(self, partitions: set[TopicPartition]) -> None: ...

    def out_of_range(self, partitions: set[TopicPartition]) -> None: ...

    def polled(self) -> None:
        """Note a poll. This is called only while the consumer is a working member of its group."""

    def group_failed(self, error: Exception) -> None:
        """Note a consumer group error. The consumer joins again by itself."""


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        app: ChunkedApp = transport.app
        return AIOKafkaConsumer(
            **client_options(app.settings) | {"request_timeout_ms": app.settings.session_timeout_ms + 10_000},
            group_id=app.conf.id,
            partition_assignment_strategy=[partition_assignor(app.partitions)],
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            session_timeout_ms=app.settings.session_timeout_ms,
            heartbeat_interval_ms=min(app.settings.session_timeout_ms // 3, 1000),
            # A worker that waits out an outage stays in the group. Readiness reports the stall.
            max_poll_interval_ms=2**31 - 1,
            fetch_max_wait_ms=100,
            fetch_max_bytes=8 * 1024 * 1024,
            max_partition_fetch_bytes=2 * 1024 * 1024,
            consumer_timeout_ms=50,
            metadata_max_age_ms=10_000,
        )

    async def on_start(self) -> None:
        await super().on_start()
        leave_records_bare(self._ensure_consumer())

    async def perform(self, call: Coroutine[Any, Any, _Result]) -> _Result:
        """Run a call on the consumer's thread. Unlike Faust's `call_thread`, this can be cancelled."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self.thread_loop))

    async def report(self, offsets: Mapping[TopicPartition, int]) -> None:
        await self._ensure_consumer().commit(offsets)


class _Consumer(driver.Consumer):
    app: "ChunkedApp"
    _thread: _Thread

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Faust drops a message whose offset is under the last, which would defeat reading again.
        self._serial_numbers = count(1)
        self._is_delivering = False

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Any]]:
        wanted = await self.app.reader.wanted(self._is_delivering)
        self._is_delivering = False
        chunks: list[Chunk] | None = None
        try:
            chunks = await self._thread.perform(
                fetch_chunks(self._thread._ensure_consumer(), wanted if self.flow_active else {})
            )
        except OffsetOutOfRangeError as error:
            self.app.reader.out_of_range(set(error.args[0]))
        except NoOffsetForPartitionError:
            pass  # The next call seeks.
        except KafkaError as error:
            self.app.reader.group_failed(error)
            await asyncio.sleep(1)
        if chunks is not None:
            self.app.reader.polled()
        if chunks and self.flow_active:
            # Faust routes by partition, and any of ours leads to the one agent.
            route = TP(*chunks[0].partition)
            self._is_delivering = True
            yield route, self._as_message(route, chunks)

    def _as_message(self, tp: TP, value: list[Chunk]) -> ConsumerMessage:
        return ConsumerMessage(
            *(tp.topic, tp.partition, next(self._serial_numbers), 0, 0, None, None, value, None, 0, 0, tp),  # type: ignore[arg-type]
            generation_id=self.app.consumer_generation_id,
        )

    def track_message(self, message: Any) -> None:
        pass

    def highwater(self, tp: TP) -> int:
        return 0

    async def perform_seek(self) -> None:
        pass

    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        return False

    async def verify_all_partitions_active(self) -> None:
        pass


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Unchanged(faust.Schema):  # type: ignore[type-arg]
    def loads_key(self, app: Any, message: Any, **_: Any) -> Any:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class ChunkedApp(faust.App):
    """A Faust app that only consumes. It has no web server, producer, files or topics of its own."""

    class BootStrategy(FaustBootStrategy):
        enable_web = enable_kafka_producer = enable_sensors = False

        def kafka_consumer(self) -> list[Any]:
            return [self.app.consumer]

    def __init__(self, group: str, settings: Settings, partitions: int, reader: ChunkReader) -> None:
        super().__init__(
            group,
            loop=asyncio.get_running_loop(),
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            broker_session_timeout=settings.session_timeout_ms / 1000,
        )
        self.settings, self.partitions, self.reader = settings, partitions, reader
        self.on_partitions_assigned.connect(self._tell_reader)  # type: ignore[arg-type]

    def chunks_of(self, topics: Iterable[str]) -> Any:
        """Return a channel for an agent, in which each event is the list of one poll's chunks."""
        return self.topic(*topics, schema=_Unchanged(), acks=False)

    async def _tell_reader(self, _: Any, partitions: set[TP], **__: Any) -> None:
        self.reader.assigned({TopicPartition(*each) for each in partitions})

    async def report_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Commit group offsets, for tools that show lag. Nothing depends on them."""
        thread: _Thread = self.consumer._thread  # type: ignore[attr-defined]
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await thread.perform(thread.report(offsets))

    async def until_crash(self) -> None:
        await self._crashed.wait()
        raise RuntimeError("Faust stopped") from self.crash_reason

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            await self.start()
            yield
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(5):
                    await self.stop()

    async def on_started(self) -> None:
        # Faust would wait for the first assignment, and so never see the error that prevents it.
        await self._fetcher.maybe_start()

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        pass
