"""Records of one input partition that are fetched and not yet committed."""

from collections import deque

from aiokafka import ConsumerRecord

from stream.events.internal import Position
from stream.kafka.chunked_faust import Chunk
from stream.kafka.progress import landmark_of

# What a ConsumerRecord costs beyond its value.
_RECORD_OVERHEAD = 400


class Inbox:
    """One thread may offer while another takes."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.committed = self.fetched_to = position.offset
        self._chunks: deque[Chunk] = deque()
        self._bytes_in = self._bytes_out = 0

    @property
    def has_news(self) -> bool:
        return bool(self._chunks)

    @property
    def size(self) -> int:
        return self._bytes_in - self._bytes_out

    @property
    def next_records(self) -> list[ConsumerRecord]:
        return self._chunks[0].records

    def offer(self, chunk: Chunk) -> None:
        """Take it only if it follows on. One that was fetched for an earlier attempt may not."""
        if chunk.start == self.fetched_to:
            self.fetched_to = chunk.end
            self._bytes_in += _size_of(chunk.records)
            self._chunks.append(chunk)

    def advance(self, count: int) -> None:
        """The first `count` of `next_records` are part of the next transaction."""
        records = self.next_records
        if count and self.position.landmark is None:
            self.position.landmark = landmark_of(records[0])
        self._bytes_out += _size_of(records[:count])
        del records[:count]
        self.position.offset = records[0].offset if records else self._chunks.popleft().end


def _size_of(records: list[ConsumerRecord]) -> int:
    return sum([record.serialized_value_size for record in records]) + _RECORD_OVERHEAD * len(records)
