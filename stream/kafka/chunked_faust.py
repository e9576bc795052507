"""Faust with one event for each fetched chunk of a partition, and with offsets left to the reader.

Stock Faust costs 400 µs a record, commits past an agent's error, reads uncommitted input, skips what
retention removed, and idles after a fatal group error. Mending that takes private methods of Faust and
aiokafka. They are all touched here, and tests/kafka/test_faust_contract.py fails when they move.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError
from faust.app.base import BootStrategy as FaustBootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types.tuples import TP, ConsumerMessage

from stream.kafka.connection import PATIENCE_SECONDS, client_options
from stream.kafka.partitioning import lane_assignor
from stream.settings import Settings

_POLL_SECONDS = 0.1
_TOP_UP_SECONDS = 0.008
_MOST_RECORDS_A_POLL = 8_192

_Result = TypeVar("_Result")


class Chunk(NamedTuple):
    """All committed records from `start` up to `end`. There may be none: markers take offsets too."""

    partition: TopicPartition
    start: int
    end: int
    records: list[ConsumerRecord]


class ChunkReader(Protocol):
    """It alone knows the offsets. A chunk that Faust drops in a rebalance is simply asked for again."""

    async def wanted(self) -> dict[TopicPartition, int]:
        """Where to read next, for the partitions that it has room for. It returns within a second."""

    def receive(self, chunk: Chunk) -> None: ...

    def assigned(self, partitions: set[TopicPartition]) -> None: ...

    def out_of_range(self) -> None: ...

    def polled(self) -> None:
        """Called only while the consumer is a working member of its group."""

    def group_failed(self, error: Exception) -> None:
        """The consumer joins again by itself."""


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        app: ChunkedApp = transport.app
        return AIOKafkaConsumer(
            **client_options(app.settings) | {"request_timeout_ms": app.settings.session_timeout_ms + 10_000},
            group_id=app.conf.id,
            partition_assignment_strategy=[lane_assignor(app.lanes)],
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            session_timeout_ms=app.settings.session_timeout_ms,
            heartbeat_interval_ms=min(app.settings.session_timeout_ms // 3, 1000),
            # A worker that waits out an outage stays in the group. Readiness reports the stall.
            max_poll_interval_ms=2**31 - 1,
            # A fetch leaves out partitions whose last chunk is unread, so it must not linger.
            fetch_max_wait_ms=100,
            fetch_max_bytes=16 * 1024 * 1024,
            consumer_timeout_ms=50,
            metadata_max_age_ms=10_000,
        )

    async def perform(self, call: Coroutine[Any, Any, _Result]) -> _Result:
        """On the consumer's thread. Unlike Faust's `call_thread`, it can be cancelled."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self.thread_loop))

    async def chunks(self, wanted: Mapping[TopicPartition, int]) -> list[Chunk] | None:
        """None while it is not a member of the group."""
        consumer = self._ensure_consumer()
        consumer._coordinator.check_errors()
        subscription = consumer._subscription.subscription
        assignment = subscription and subscription.assignment
        if assignment is None or consumer._subscription.reassignment_in_progress:
            return None
        states = {each: assignment.state_value(each) for each in wanted if each in assignment.tps}
        for partition, state in states.items():
            if not state.has_valid_position or state.position != wanted[partition]:
                consumer.seek(partition, wanted[partition])
        if not states:
            return []
        fetch = consumer._fetcher.fetched_records
        records = await fetch(states, _POLL_SECONDS, _MOST_RECORDS_A_POLL)
        if records:
            # Those were fetched ahead, just after the last poll. One more fetch brings what came since.
            for partition, more in (await fetch(states, _TOP_UP_SECONDS, _MOST_RECORDS_A_POLL)).items():
                records.setdefault(partition, []).extend(more)
        return [
            Chunk(partition, wanted[partition], state.position, records.get(partition, []))
            for partition, state in states.items()
            if assignment.active and state.position != wanted[partition]
        ]

    async def report(self, offsets: Mapping[TopicPartition, int]) -> None:
        await self._ensure_consumer().commit(offsets)


class _Consumer(driver.Consumer):
    app: "ChunkedApp"
    _thread: _Thread

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Faust drops a message whose offset is under the last, which would defeat reading again.
        self._serial_numbers = count(1)

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Any]]:
        await self.app.handed_over()
        wanted = await self.app.reader.wanted()
        chunks: list[Chunk] | None = None
        try:
            chunks = await self._thread.perform(self._thread.chunks(wanted if self.flow_active else {}))
        except OffsetOutOfRangeError:
            self.app.reader.out_of_range()
        except NoOffsetForPartitionError:
            pass  # The next call seeks.
        except KafkaError as error:
            self.app.reader.group_failed(error)
            await asyncio.sleep(1)
        if chunks is not None:
            self.app.reader.polled()
        for chunk in chunks or ():
            if self.flow_active:
                self.app.in_transit += 1
                yield TP(*chunk.partition), self._as_message(chunk)

    def _as_message(self, chunk: Chunk) -> ConsumerMessage:
        tp, value = TP(*chunk.partition), chunk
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
    """No web server, no producer, no files, and no topics of its own."""

    class BootStrategy(FaustBootStrategy):
        enable_web = enable_kafka_producer = enable_sensors = False

        def kafka_consumer(self) -> list[Any]:
            return [self.app.consumer]

    def __init__(self, group: str, settings: Settings, lanes: int, reader: ChunkReader) -> None:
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
        self.settings, self.lanes, self.reader = settings, lanes, reader
        self.in_transit = 0
        self._all_received = asyncio.Event()

    def read(self, topics: Iterable[str]) -> None:
        async def receive_chunks(stream: faust.StreamT[Chunk]) -> None:
            async for chunk in stream:
                self.reader.receive(chunk)
                self.in_transit -= 1
                if self.in_transit <= 0:
                    self._all_received.set()

        async def on_assigned(_: Any, partitions: set[TP], **__: Any) -> None:
            self.reader.assigned({TopicPartition(*each) for each in partitions})

        self.agent(self.topic(*topics, schema=_Unchanged(), acks=False))(receive_chunks)
        self.on_partitions_assigned.connect(on_assigned)  # type: ignore[arg-type]

    async def handed_over(self) -> None:
        """Wait for the agent to take the last chunks, or the same ones would be fetched again."""
        if self.in_transit > 0:
            self._all_received.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._all_received.wait()
        self.in_transit = 0

    async def report_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Commit group offsets, for tools that show lag. Nothing depends on them."""
        thread: _Thread = self.consumer._thread  # type: ignore[attr-defined]
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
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
