"""A batch's records become episodes to score, episodes to forward to their home partition, and rejections."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import msgspec
from aiokafka import TopicPartition
from msgspec.structs import replace

from stream.errors import RejectedError
from stream.ingest.otlp import split
from stream.ingest.records import Reading, Unpacked, unpack
from stream.runtime.compat.fetch import Record
from stream.runtime.compat.outbox import NO_HEADERS, Outgoing
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.checkpoints import by_partition
from stream.runtime.kafka.log import is_time
from stream.runtime.kafka.partitioning import forwarded_record, home_partition, origin_of
from stream.runtime.kafka.traces import trace_records
from stream.runtime.processor import Batch
from stream.schema.episode import AcceptedEpisode, Episode, name_or_default, user_name
from stream.schema.internal import Origin, Position
from stream.schema.outputs import SCHEMA_VERSION, Rejected
from stream.scoring.engine import Engine
from stream.scoring.score import Outcome

# A batch ends with the record that reaches one of these limits on what its records unpack to.
_MOST_EPISODES, _MOST_BYTES = 4_096, 12 * 1024 * 1024
# Each person has a memory to load, and each tenant a baseline.
_MOST_PEOPLE, _MOST_TENANTS = 2_048, 512

# In base64, this and a reason fit a broker's default limit.
_MOST_ORIGINAL_BYTES = 720 * 1024
_MOST_REASON_LENGTH = 2_000

_encode = msgspec.json.Encoder().encode
# Where an episode first arrived, and its plain JSON.
Arrival: TypeAlias = tuple[Origin, bytes | None]


class InputRouter:
    def __init__(
        self,
        deployment: Deployment,
        engine: Engine,
        known_tenants: Mapping[int, set[str]],
        readings: Mapping[int, Reading],
    ) -> None:
        """Prepare to unpack one batch.

        `known_tenants` holds each partition's tenants, and `readings` holds its format readers' state.
        Both last from batch to batch, and are updated in place.
        """
        self._deployment, self._engine = deployment, engine
        self._known_tenants, self._readings = known_tenants, readings
        self._partitions = deployment.layout.partitions
        self._most_texts = engine.embedders.texts_per_batch
        self._count = self._bytes = self._texts = 0
        self._people: set[tuple[str, str, str | int | None]] = set()
        self._arrivals: list[Arrival] = []
        self.episodes: list[AcceptedEpisode] = []
        self.episodes_by_partition: defaultdict[int, list[AcceptedEpisode]] = defaultdict(list)
        self.homes: dict[str, int] = {}  # by agent
        self.tenants: set[str] = set()
        self.received_times: list[float] = []
        self.forwards: defaultdict[int, list[Outgoing]] = defaultdict(list)
        self._traces: defaultdict[int, list[Outgoing]] = defaultdict(list)
        self.rejections: list[tuple[int, Rejected]] = []
        self.passed_over: Counter[str] = Counter()

    def take(self, batch: Batch) -> None:
        """Unpack the batch's records until a limit is reached, and leave the rest for the next batch."""
        for source, records in batch.records.items():
            batch.consumed[source] = 0 if self._is_full() else self._take(batch, source, records)

    def note_unscored(self, outcome: Outcome) -> None:
        """Account for the episodes that the engine refused, or dropped as repeats."""
        if repeats := len(self.episodes) - len(outcome.scored) - len(outcome.refused):
            self.passed_over["repeat"] += repeats
        if outcome.refused:
            arrival_of = dict(zip(map(id, self.episodes), self._arrivals, strict=True))
            for episode, error in outcome.refused:
                self._reject(self.homes[episode.agent_id], error, arrival_of[id(episode)], episode)

    def publish_unscored(self, batch: Batch) -> None:
        topics = self._deployment.topics
        for number, each in self.rejections:
            key = each.agent_id.encode() if each.agent_id else None
            batch.publish(topics.rejected, number, [(key, _encode(each), NO_HEADERS)])
        for home, forwards in self.forwards.items():
            batch.publish(topics.forwarded, home, forwards)
        for number, records in self._traces.items():
            batch.publish(topics.traces, number, records)

    def clear(self) -> None:
        """Free the episodes. That costs least on the thread that has them in its core's cache."""
        self.episodes, self._arrivals = [], []
        self.episodes_by_partition.clear()

    def _is_full(self) -> bool:
        return (
            self._count >= _MOST_EPISODES
            or self._bytes >= _MOST_BYTES
            or self._texts >= self._most_texts
            or len(self._people) >= _MOST_PEOPLE
            or len(self.tenants) >= _MOST_TENANTS
        )

    def _take(self, batch: Batch, source: TopicPartition, records: Sequence[Record]) -> int:
        topic, partition, topics = source.topic, source.partition, self._deployment.topics
        is_otlp, is_forwarded, name = topic == topics.otlp, topic == topics.forwarded, f"{topic}-{partition}"
        number, may_be_erased = partition % self._partitions, bool(self._deployment.catalog.erasures)
        position = by_partition(batch.checkpoints[number].positions)[source]
        reading = self._readings[number]
        reading.skipped = self.passed_over
        for count, record in enumerate(records, 1):
            origin = (is_forwarded and origin_of(source, record)) or Origin(
                SCHEMA_VERSION,
                topic,
                partition,
                record.offset,
                record.timestamp,
                f"{name}-{record.offset}",
                record.offset < position.reread_to,
            )
            found = (
                self._split(record, origin, position)
                if is_otlp
                else unpack(record.value, origin.fallback_id, reading)
            )
            for episode, plain, fallback_id in found:
                own = (
                    origin if fallback_id == origin.fallback_id else replace(origin, fallback_id=fallback_id)
                )
                self._count += 1
                self._bytes += len(plain or b"")
                if isinstance(episode, RejectedError):
                    self._reject(number, episode, (own, plain), None)
                elif may_be_erased and self._is_erased(episode, position, record):
                    self.passed_over["erased"] += 1
                else:
                    self._route(number, episode, (own, plain))
            if self._is_full():
                return count
        return len(records)

    def _split(self, record: Record, origin: Origin, position: Position) -> Sequence[Unpacked]:
        """Return the episodes of spans that stand alone. The others go to the partition of their trace."""
        export = split(record.value, origin.fallback_id)
        self.passed_over.update(export.passed_over)
        mask = self._engine.settings.mask_secrets
        traces = trace_records(export, origin, self._partitions, position.recreated_at, mask=mask)
        for number, records in traces.items():
            self._traces[number] += records
            self._count += len(records)
            self._bytes += sum(len(value or b"") for _, value, _ in records)
        return export.episodes

    def _is_erased(self, episode: Episode, position: Position, record: Record) -> bool:
        catalog, tenant = self._deployment.catalog, name_or_default(episode.tenant)
        if tenant not in catalog.tenants_with_erasures:
            return False
        erasures = catalog.erasures_of(tenant, name_or_default(episode.agent_id), _user_of(episode))
        return any(each.covers_input(position, record.offset, record.timestamp) for each in erasures)

    def _route(self, number: int, episode: Episode, arrival: Arrival) -> None:
        origin, plain = arrival
        agent_id = name_or_default(episode.agent_id)
        if (home := home_partition(agent_id, self._partitions)) != number:
            masked = _encode(episode) if self._engine.mask(episode) else plain
            self.forwards[home].append(forwarded_record(agent_id, masked, origin))
            return
        received_at = origin.timestamp / 1000 if is_time(origin.timestamp) else time.time()
        try:
            accepted = self._engine.accept(episode, origin.fallback_id, received_at)
            if (tenant := accepted.tenant) not in self._known_tenants[number]:
                self._admit(number, tenant)
        except RejectedError as error:
            self._reject(number, error, arrival, episode)
            return
        accepted.is_reread = origin.is_reread
        if accepted.content:
            self._texts += accepted.embedding is None
            user_id = accepted.user_id
            self._people.add((tenant, agent_id, accepted.session_id if user_id is None else user_id))
        self.episodes.append(accepted)
        self.episodes_by_partition[number].append(accepted)
        self.homes[agent_id] = number
        self.tenants.add(tenant)
        self.received_times.append(received_at)
        self._arrivals.append(arrival)

    def _admit(self, number: int, tenant: str) -> None:
        if len(self._known_tenants[number]) >= (most := self._deployment.settings.max_tenants):
            reason = f"tenant: this partition already has {most:,} tenants; raise the setting max_tenants"
            raise RejectedError("too_many_tenants", reason)
        self._known_tenants[number].add(tenant)

    def _reject(
        self, number: int, error: RejectedError, arrival: Arrival, episode: Episode | AcceptedEpisode | None
    ) -> None:
        origin, original = arrival
        rejected = Rejected(
            topic=origin.topic,
            partition=origin.partition,
            offset=origin.offset,
            cause=error.cause,
            reason=str(error)[:_MOST_REASON_LENGTH],
            original=original and original[:_MOST_ORIGINAL_BYTES],
            truncated=len(original or b"") > _MOST_ORIGINAL_BYTES,
            fallback_id=origin.fallback_id,
            timestamp=origin.timestamp,
            id=str(episode.id) if episode and episode.id is not None else None,
            tenant=name_or_default(episode.tenant) if episode else None,
            agent_id=name_or_default(episode.agent_id) if episode else None,
            user_id=_user_of(episode) if episode else None,
        )
        self.rejections.append((number, rejected))


def _user_of(episode: Episode | AcceptedEpisode) -> str | None:
    return None if episode.user_id is None else user_name(episode.user_id)
