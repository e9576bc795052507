"""Records of one input partition that are fetched and not yet committed."""

from aiokafka import ConsumerRecord

from stream.events.internal import Position
from stream.kafka.chunked_faust import Chunk
from stream.kafka.progress import landmark_of

# What a ConsumerRecord costs beyond its value.
_RECORD_OVERHEAD = 400


class Inbox:
    def __init__(self, position: Position) -> None:
        self.position = position
        self.committed = self.fetched_to = position.offset
        self.records: list[ConsumerRecord] = []
        self.size = 0

    @property
    def has_news(self) -> bool:
        return self.position.offset < self.fetched_to

    def offer(self, chunk: Chunk) -> None:
        """Take it only if it follows on. One that was fetched for an earlier attempt may not."""
        if chunk.start == self.fetched_to:
            self.records += chunk.records
            self.size += _size_of(chunk.records)
            self.fetched_to = chunk.end

    def advance(self, count: int) -> None:
        """The first `count` records are part of the next transaction."""
        if count and self.position.landmark is None:
            self.position.landmark = landmark_of(self.records[0])
        self.size -= _size_of(self.records[:count])
        del self.records[:count]
        self.position.offset = self.records[0].offset if self.records else self.fetched_to


def _size_of(records: list[ConsumerRecord]) -> int:
    return sum([record.serialized_value_size for record in records]) + _RECORD_OVERHEAD * len(records)
