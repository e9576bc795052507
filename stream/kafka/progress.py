"""How far each lane has read its input. Group offsets only report lag: they expire, and get reset."""

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from xxhash import xxh3_64_hexdigest

from stream.events.internal import Position, Progress
from stream.kafka.compacted import decode_stored
from stream.kafka.log import Log, Span
from stream.kafka.writing import NO_HEADERS, Outgoing

_DECODER = msgspec.json.Decoder(Progress)


async def read_progress(log: Log, partition: TopicPartition) -> dict[TopicPartition, Position]:
    """Call it only while holding the lane's transactional id, or a commit may still be on its way."""
    record = await log.last_record(partition)
    positions = decode_stored(_DECODER, record).positions if record else []
    return {TopicPartition(position.topic, position.partition): position for position in positions}


def progress_record(positions: list[Position]) -> Outgoing:
    return b"progress", msgspec.json.encode(Progress(positions=positions)), NO_HEADERS


def landmark_of(record: ConsumerRecord) -> tuple[int, str]:
    return record.offset, xxh3_64_hexdigest(record.value or b"", seed=max(record.timestamp, 0))


async def was_recreated(log: Log, position: Position, held: Span) -> bool:
    """Whether the topic has been deleted and made again since `position`. aiokafka has no topic ids."""
    if position.landmark is None or position.landmark[0] < held.start:
        return False
    if position.landmark[0] >= held.end:
        return True
    record = await log.record_at(TopicPartition(position.topic, position.partition), position.landmark[0])
    return record is not None and landmark_of(record) != position.landmark
