"""Reading a lane's ticks."""

from typing import NamedTuple

import msgspec
import structlog
from aiokafka import ConsumerRecord, TopicPartition

from stream.errors import SurpriseError
from stream.events.internal import Position
from stream.events.outputs import SCHEMA_VERSION, Tick
from stream.kafka.log import Log
from stream.kafka.progress import landmark_of, was_recreated
from stream.services.reflector import metrics

_DECODER = msgspec.json.Decoder(Tick)

logger = structlog.get_logger()


class _Versioned(msgspec.Struct):
    schema_version: int


class Received(NamedTuple):
    record: ConsumerRecord
    tick: Tick | None  # None for a record that is no tick


async def starting_position(log: Log, partition: TopicPartition, stored: Position | None) -> Position:
    held = await log.span(partition)
    if stored and (stored.topic != partition.topic or await was_recreated(log, stored, held)):
        logger.warning("the topic is a new one, and is read from its start", **partition._asdict())
        stored = None
    if stored is None:
        return Position(partition.topic, partition.partition, held.start)
    # An idle lane rests on a transaction marker, which is no loss.
    if stored.offset < held.start - 1:
        logger.error("retention removed unread ticks", **partition._asdict(), start=stored.offset)
        metrics.SKIPPED.labels("expired").inc(held.start - stored.offset)
    return msgspec.structs.replace(stored, offset=max(stored.offset, held.start))


def after(position: Position, record: ConsumerRecord) -> Position:
    is_same_topic = position.landmark is not None and record.offset >= position.offset
    landmark = position.landmark if is_same_topic else landmark_of(record)
    return Position(position.topic, position.partition, record.offset + 1, landmark)


def receive(record: ConsumerRecord) -> Received:
    """A stranger's record is passed over, so that it cannot block the lane. A newer release's is not."""
    try:
        tick = _DECODER.decode(record.value)
        if tick.schema_version <= SCHEMA_VERSION:
            return Received(record, tick)
    except (ValueError, TypeError, RecursionError):
        pass
    if _version_of(record) > SCHEMA_VERSION:
        raise SurpriseError(
            f"offset {record.offset} of {record.topic} is in a newer format; upgrade the reflector"
        )
    logger.error("passed over a record that is no tick", partition=record.partition, offset=record.offset)
    return Received(record, None)


def _version_of(record: ConsumerRecord) -> int:
    try:
        return msgspec.json.decode(record.value, type=_Versioned).schema_version
    except (ValueError, TypeError, RecursionError):
        return 0
