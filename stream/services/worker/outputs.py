"""The records of one transaction."""

import msgspec
from aiokafka import TopicPartition

from stream.events.internal import Position
from stream.kafka.progress import progress_record
from stream.kafka.topics import Topics
from stream.kafka.writing import NO_HEADERS, Outgoing
from stream.services.worker.delivery import Delivery

_encode = msgspec.json.Encoder().encode


def outgoing_records(
    topics: Topics, lane: int, delivery: Delivery, positions: list[Position]
) -> dict[TopicPartition, list[Outgoing]]:
    outcome = delivery.outcome
    keys = [episode.agent_id.encode() for episode in outcome.history]
    records: dict[TopicPartition, list[Outgoing]] = {
        TopicPartition(topic, lane): [
            (key, _encode(value), NO_HEADERS) for key, value in zip(keys, values, strict=True)
        ]
        for topic, values in (
            (topics.scored, outcome.scored),
            (topics.ticks, outcome.ticks),
            (topics.history, outcome.history),
        )
    }
    records[TopicPartition(topics.rejected, lane)] = [
        (each.agent_id.encode() if each.agent_id else None, _encode(each), NO_HEADERS)
        for each in delivery.rejections
    ]
    records[TopicPartition(topics.progress, lane)] = [progress_record(positions)]
    return records | {
        TopicPartition(topics.forwarded, home): each for home, each in delivery.forwards.items()
    }
