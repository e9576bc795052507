"""The history topic: every accepted episode with its scores, one partition for each lane."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from stream.events.episode import AcceptedEpisode
from stream.events.outputs import SCHEMA_VERSION
from stream.kafka.catalog import Catalog
from stream.kafka.compacted import decode_stored
from stream.kafka.log import Log, Span

_DECODER = msgspec.json.Decoder(AcceptedEpisode)


class HistoryBatch(NamedTuple):
    span: Span
    episodes: list[AcceptedEpisode]


class History:
    def __init__(self, log: Log, catalog: Catalog, topic: str) -> None:
        self._log, self._catalog, self._topic = log, catalog, topic

    async def span(self, lane: int) -> Span:
        return await self._log.span(TopicPartition(self._topic, lane))

    async def read(self, lane: int, span: Span | None = None) -> AsyncGenerator[HistoryBatch, None]:
        """In order of scoring, without what has been erased."""
        async for records in self._log.read(TopicPartition(self._topic, lane), span):
            episodes = _decode_all(records)
            if self._catalog.erasures:
                episodes = [
                    episode
                    for episode, record in zip(episodes, records, strict=True)
                    if not self._catalog.is_erased(episode.tenant, episode.agent_id, record.timestamp)
                ]
            yield HistoryBatch(Span(records[0].offset, records[-1].offset + 1), episodes)


def _decode_all(records: list[ConsumerRecord]) -> list[AcceptedEpisode]:
    try:
        episodes = [_DECODER.decode(record.value) for record in records]
        if all(episode.schema_version <= SCHEMA_VERSION for episode in episodes):
            return episodes
    except (msgspec.DecodeError, TypeError):
        pass  # The slower reading below says which record it was.
    return [decode_stored(_DECODER, record) for record in records]
