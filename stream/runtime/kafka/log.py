"""Reading committed records from Kafka."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, TypeVar

import msgspec
import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from stream.runtime.compat.fetch import Record, accept_empty_control_batches
from stream.runtime.kafka.connection import TIMEOUT_SECONDS, client_options, started
from stream.schema.versions import ForeignDataError, decode_versioned
from stream.settings import Settings

_SETTLING_SECONDS = 5
_Value = TypeVar("_Value")
_YEAR_10000_MS = 253e12

logger = structlog.get_logger()

accept_empty_control_batches()


class OffsetRange(NamedTuple):
    start: int
    end: int  # one past the last offset


def merged_ranges(ranges: Iterable[OffsetRange], gap: int = 0) -> list[OffsetRange]:
    """Sort the ranges, drop the empty ones, and join those that are at most `gap` offsets apart."""
    merged: list[OffsetRange] = []
    for each in sorted(each for each in ranges if each.start < each.end):
        if merged and each.start <= merged[-1].end + gap:
            merged[-1] = OffsetRange(merged[-1].start, max(merged[-1].end, each.end))
        else:
            merged.append(each)
    return merged


class Log:
    """A log reads committed records. Its calls raise KafkaError or TimeoutError during an outage."""

    def __init__(self, settings: Settings, lookups: AIOKafkaConsumer) -> None:
        self._settings = settings
        self._lookups = lookups

    async def spans(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, OffsetRange]:
        """Return the range of offsets that each partition holds, up to its first open transaction."""
        wanted = list(partitions)
        if not wanted:
            return {}
        starts = await self._lookups.beginning_offsets(wanted)
        ends = await self._lookups.end_offsets(wanted)
        return {each: OffsetRange(starts[each], ends[each]) for each in wanted}

    async def span(self, partition: TopicPartition) -> OffsetRange:
        return (await self.spans([partition]))[partition]

    async def reaches(self, partition: TopicPartition, offset: int) -> bool:
        """Say whether the end is at `offset` or past it. It trails briefly after a commit or an election."""
        for _ in range(10 * _SETTLING_SECONDS):
            if (await self.span(partition)).end >= offset:
                return True
            await asyncio.sleep(0.1)
        return False

    async def offset_at(self, partition: TopicPartition, time: float) -> int:
        """Return the first offset published at or after `time`, or the partition's end."""
        end = (await self.span(partition)).end
        found = (await self._lookups.offsets_for_times({partition: max(int(time * 1000), 0)}))[partition]
        return min(int(found.offset), end) if found else end

    def read(
        self, partition: TopicPartition, span: OffsetRange | None = None
    ) -> AsyncGenerator[list[ConsumerRecord], None]:
        """Yield in batches the records of `span` that retention has left, or of the whole partition."""
        return self.read_spans(partition, None if span is None else [span])

    async def read_from(self, partition: TopicPartition, offset: int) -> AsyncIterator[list[ConsumerRecord]]:
        """Yield in batches the records from this offset to the partition's present end."""
        start, end = await self.span(partition)
        async for records in self.read(partition, OffsetRange(max(start, offset), end)):
            yield records

    async def latest(
        self, partition: TopicPartition, wanted: Callable[[bytes], bool], offset: int = 0
    ) -> dict[bytes, ConsumerRecord]:
        """Return what compaction would leave from this offset on: the last record of each wanted key."""
        last: dict[bytes, ConsumerRecord] = {}
        async for records in self.read_from(partition, offset):
            last |= {each.key: each for each in records if each.key and wanted(each.key)}
        return {key: record for key, record in last.items() if record.value}

    async def read_spans(
        self, partition: TopicPartition, spans: Sequence[OffsetRange] | None
    ) -> AsyncGenerator[list[ConsumerRecord], None]:
        """Read several spans in the order of their offsets, with one consumer."""
        spans = [await self.span(partition)] if spans is None else spans
        if not (spans := sorted(span for span in spans if span.start < span.end)):
            return
        async with self._reading({partition: spans[0].start}, wait_ms=100) as consumer:
            for start, end in spans:
                consumer.seek(partition, start)
                while records := await _poll(consumer, partition, end):
                    yield records

    async def record_at(self, partition: TopicPartition, offset: int) -> ConsumerRecord | None:
        """Return the committed record at `offset`, if any. The offset must be below the partition's end."""
        found = [records[0] async for records in self.read(partition, OffsetRange(offset, offset + 1))]
        return found[0] if found else None

    async def last_record(self, partition: TopicPartition, key: bytes | None = None) -> ConsumerRecord | None:
        """Return the partition's last record, or its last one with this key."""
        start, end = await self.span(partition)
        reach = 16
        while end > start:
            tail = OffsetRange(max(start, end - reach), end)
            last = None
            async for records in self.read(partition, tail):
                last = next((each for each in reversed(records) if key in (None, each.key)), last)
            if last:
                return last
            end, reach = tail.start, reach * 4
        return None

    async def follow(
        self, offsets: Mapping[TopicPartition, int]
    ) -> AsyncGenerator[dict[TopicPartition, list[ConsumerRecord]], None]:
        """Yield batches of records from these offsets on, without end. An idle second gives an empty one."""
        async with self._reading(offsets, wait_ms=500) as consumer:
            while True:
                yield await consumer.getmany(timeout_ms=1000, max_records=2048)

    @asynccontextmanager
    async def _reading(
        self, offsets: Mapping[TopicPartition, int], wait_ms: int
    ) -> AsyncIterator[AIOKafkaConsumer]:
        async with started(_consumer(self._settings, wait_ms)) as consumer:
            consumer.assign(list(offsets))
            for partition, offset in offsets.items():
                consumer.seek(partition, offset)
            yield consumer


async def _poll(consumer: AIOKafkaConsumer, partition: TopicPartition, end: int) -> list[ConsumerRecord]:
    records: list[ConsumerRecord] = []
    async with asyncio.timeout(TIMEOUT_SECONDS):
        # Transaction markers move the position and give no record.
        while not records and await consumer.position(partition) < end:
            records = (await consumer.getmany(timeout_ms=20, max_records=2048)).get(partition, [])
    return [record for record in records if record.offset < end]


@asynccontextmanager
async def open_log(settings: Settings) -> AsyncIterator[Log]:
    async with started(_consumer(settings, 0)) as lookups:
        yield Log(settings, lookups)


async def read_as_group(
    settings: Settings, topic: str, group: str
) -> AsyncGenerator[dict[TopicPartition, list[ConsumerRecord]], None]:
    """Yield batches without end. Asking for a batch commits the one before it."""
    async with started(_consumer(settings, 500, group)) as consumer:
        consumer.subscribe([topic])
        while True:
            if batch := await consumer.getmany(timeout_ms=1000, max_records=64):
                yield batch
                # After a rebalance the partition's new owner reads the batch again.
                with suppress(CommitFailedError, IllegalStateError):
                    await consumer.commit({each: records[-1].offset + 1 for each, records in batch.items()})


def _consumer(settings: Settings, wait_ms: int, group: str | None = None) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        **client_options(settings),
        group_id=group,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        fetch_max_wait_ms=wait_ms,
        fetch_max_bytes=16 * 1024 * 1024,
        retry_backoff_ms=50,
    )


def decode_stored(decoder: msgspec.json.Decoder[_Value], record: ConsumerRecord) -> _Value:
    """Decode a record of an internal topic. It is never skipped, because what it says may matter."""
    return decode_versioned(decoder, record.value, place(record.topic, record.partition, record.offset))


def decode_or_skip(
    decoder: msgspec.json.Decoder[_Value], record: Record, partition: TopicPartition
) -> _Value | None:
    """Decode a record of a public topic. Log one from another program, and return None for it."""
    try:
        return decode_versioned(
            decoder, record.value, place(partition.topic, partition.partition, record.offset)
        )
    except ForeignDataError as error:
        logger.warning("skipped a record that is not ours", why=str(error))
        return None


def place(topic: str, partition: int, offset: int) -> str:
    """Name a record as the subject of a sentence."""
    return f"offset {offset} of {topic}, partition {partition},"


def is_time(timestamp_ms: int) -> bool:
    """Say whether a Kafka timestamp is usable. A producer may give none, or one that no calendar holds."""
    return 0 <= timestamp_ms < _YEAR_10000_MS
