"""Polling a group's consumer for one chunk of records a partition.

It reaches into aiokafka, and tests/runtime/kafka/test_faust_contract.py exercises what it uses there.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

# A fetch that leaves out partitions whose buffer is full must not linger. One of them all may.
_POLL_SECONDS, _POLL_SECONDS_IF_ALL = 0.1, 0.5
_TOP_UP_SECONDS = 0.008
_MOST_RECORDS_A_POLL = 8_192


# KAFKA-7467: compaction may leave a transaction marker's batch empty, which aiokafka takes for an error.
def accept_empty_control_batches() -> None:
    """Make every consumer of this process step over such a batch, as Kafka's own client does."""
    PartitionRecords._contains_abort_marker = _contains_abort_marker


def _contains_abort_marker(_: PartitionRecords, batch: Any) -> bool:
    marker = next(batch, None)
    return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)


class Record(Protocol):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]]


class Chunk(NamedTuple):
    """A chunk holds the committed records from `start` up to `end`.

    It may be empty, because transaction markers take up offsets too.
    """

    partition: TopicPartition
    start: int
    end: int
    records: list[Record]


async def fetch_chunks(
    consumer: AIOKafkaConsumer, wanted: Mapping[TopicPartition, int]
) -> list[Chunk] | None:
    """Fetch from these offsets on. Return None while the consumer is not a member of its group."""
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
    seconds = _POLL_SECONDS_IF_ALL if len(states) == len(assignment.tps) else _POLL_SECONDS
    records = await _fetch_once(consumer, states, seconds)
    return [
        Chunk(partition, wanted[partition], state.position, records.get(partition, []))
        for partition, state in states.items()
        if assignment.active and state.position != wanted[partition]
    ]


def leave_records_bare(consumer: AIOKafkaConsumer) -> None:
    """Have a started consumer give its parser's own records, which cost half of a ConsumerRecord."""
    consumer._fetcher._records = _BareResults()


class _BareResults(OrderedDict[TopicPartition, Any]):
    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if isinstance(result, FetchResult):
            result._partition_records._consumer_record = lambda _, record: record
        super().__setitem__(partition, result)


async def _fetch_once(
    consumer: AIOKafkaConsumer, states: Mapping[TopicPartition, Any], seconds: float
) -> dict[TopicPartition, list[Record]]:
    """Fetch, then pause the partitions. Prefetching would bring only a few records, at full cost."""
    fetch, consumer._fetcher._fetch_max_wait_ms = consumer._fetcher.fetched_records, int(seconds * 1000)
    for state in states.values():
        state.resume()
    # First take what another broker answered too late for the last poll.
    records: dict[TopicPartition, list[Record]] = await fetch(states, 0, _MOST_RECORDS_A_POLL)
    timeout = _TOP_UP_SECONDS if records else seconds
    for partition, more in (await fetch(states, timeout, _MOST_RECORDS_A_POLL)).items():
        records.setdefault(partition, []).extend(more)
    if records:
        for state in states.values():
            state.pause()
    return records
