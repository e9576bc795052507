"""One lane's input to a transaction, sorted into episodes to score, episodes to forward, and rejections."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeAlias

import msgspec
from aiokafka import ConsumerRecord

from stream.engine.core import Engine
from stream.errors import RejectedError, SurpriseError
from stream.events.episode import AcceptedEpisode, Episode, name_or_default
from stream.events.internal import Origin
from stream.events.outputs import SCHEMA_VERSION, Rejected
from stream.formats.otlp import unpack_spans
from stream.formats.records import Unpacked, unpack
from stream.kafka.partitioning import home_partition
from stream.kafka.writing import Outgoing
from stream.scoring.agent_state import AgentKey
from stream.scoring.batch import Outcome
from stream.services.deployment import Deployment

ORIGIN_HEADER = "origin"

# In base64, this and a reason fit a broker's default limit.
_MOST_ORIGINAL_BYTES = 720 * 1024
_MOST_REASON_LENGTH = 2_000
# A producer may give a record no time, or one in the wrong unit that no calendar holds.
_YEAR_10000_MS = 253e12

_decode_origin = msgspec.json.Decoder(Origin).decode
# Both have a topic, a partition, an offset and a timestamp.
Source: TypeAlias = ConsumerRecord | Origin
# An episode's record, its plain JSON, and its id if it has no other.
Arrival: TypeAlias = tuple[Source, bytes | None, str]


class Delivery:
    def __init__(self, deployment: Deployment, engine: Engine, lane: int, tenants: set[str]) -> None:
        """`tenants` are those that the lane knows. New ones are added."""
        self._deployment, self._engine, self._lane, self._tenants = deployment, engine, lane, tenants
        self._lanes = deployment.layout.lanes
        self._arrivals: list[Arrival] = []
        self.texts = 0
        self.episodes: list[AcceptedEpisode] = []
        self.received_times: list[float] = []
        self.forwards: dict[int, list[Outgoing]] = {}
        self.rejections: list[Rejected] = []
        self.passed_over: Counter[str] = Counter()
        self.outcome = Outcome()

    @cached_property
    def agents(self) -> list[AgentKey]:
        """Ask only once all has been taken."""
        return list({(episode.tenant, episode.agent_id) for episode in self.episodes})

    def take(self, records: Sequence[ConsumerRecord], most_texts: int) -> int:
        """Records of one partition, until it holds `most_texts` to embed. Gives how many, at least one."""
        topics = self._deployment.topics
        for count, record in enumerate(records, 1):
            source: Source = record
            position = f"{record.topic}-{record.partition}-{record.offset}"
            found: Sequence[Unpacked]
            if record.topic == topics.otlp:
                found, other_spans = unpack_spans(record.value, position)
                self.passed_over["other_span"] += other_spans
            else:
                if record.topic == topics.forwarded and (origin := _origin_of(record)):
                    source, position = origin, origin.fallback_id
                found = unpack(record.value, position)
            for episode, plain, fallback_id in found:
                self._sort(episode, (source, plain, fallback_id))
            if self.texts >= most_texts:
                return count
        return len(records)

    def conclude(self, outcome: Outcome) -> None:
        """Take the result of scoring `episodes`."""
        self.outcome = outcome
        if repeats := len(self.episodes) - len(outcome.scored) - len(outcome.refused):
            self.passed_over["repeat"] += repeats
        if outcome.refused:
            arrival_of = dict(zip(map(id, self.episodes), self._arrivals, strict=True))
            for episode, error in outcome.refused:
                self._reject(error, arrival_of[id(episode)], episode)

    def _sort(self, episode: Episode | RejectedError, arrival: Arrival) -> None:
        source, plain, fallback_id = arrival
        if isinstance(episode, RejectedError):
            self._reject(episode, arrival, None)
            return
        agent_id, catalog = name_or_default(episode.agent_id), self._deployment.catalog
        if catalog.erasures and catalog.is_erased(
            name_or_default(episode.tenant), agent_id, source.timestamp
        ):
            self.passed_over["erased"] += 1
        elif (home := home_partition(agent_id, self._lanes)) != self._lane:
            origin = (
                SCHEMA_VERSION,
                source.topic,
                source.partition,
                source.offset,
                source.timestamp,
                fallback_id,
            )
            headers = [(ORIGIN_HEADER, msgspec.json.encode(origin))]
            self.forwards.setdefault(home, []).append((agent_id.encode(), plain, headers))
        else:
            try:
                self._accept(episode, arrival)
            except RejectedError as error:
                self._reject(error, arrival, episode)

    def _accept(self, episode: Episode, arrival: Arrival) -> None:
        source, _, fallback_id = arrival
        received_at = source.timestamp / 1000 if 0 <= source.timestamp < _YEAR_10000_MS else time.time()
        accepted = self._engine.accept(episode, fallback_id, received_at)
        if accepted.tenant not in self._tenants:
            if len(self._tenants) >= (most := self._deployment.settings.max_tenants):
                reason = f"tenant: this partition already has {most:,} tenants; raise the setting max_tenants"
                raise RejectedError("too_many_tenants", reason)
            self._tenants.add(accepted.tenant)
        if accepted.embedding is None and accepted.content:
            self.texts += 1
        self.episodes.append(accepted)
        self.received_times.append(received_at)
        self._arrivals.append(arrival)

    def _reject(
        self, error: RejectedError, arrival: Arrival, episode: Episode | AcceptedEpisode | None
    ) -> None:
        source, original, fallback_id = arrival
        self.rejections.append(
            Rejected(
                topic=source.topic,
                partition=source.partition,
                offset=source.offset,
                cause=error.cause,
                reason=str(error)[:_MOST_REASON_LENGTH],
                original=original and original[:_MOST_ORIGINAL_BYTES],
                truncated=len(original or b"") > _MOST_ORIGINAL_BYTES,
                fallback_id=fallback_id,
                timestamp=source.timestamp,
                id=str(episode.id) if episode and episode.id is not None else None,
                tenant=name_or_default(episode.tenant) if episode else None,
                agent_id=name_or_default(episode.agent_id) if episode else None,
            )
        )


def _origin_of(record: ConsumerRecord) -> Origin | None:
    header = dict(record.headers).get(ORIGIN_HEADER)
    if not header:
        return None
    with suppress(msgspec.DecodeError):
        if (origin := _decode_origin(header)).schema_version <= SCHEMA_VERSION:
            return origin
    raise SurpriseError(
        f"offset {record.offset} of {record.topic}, partition {record.partition}, has an {ORIGIN_HEADER} "
        f"header that is not in format {SCHEMA_VERSION}; upgrade surprise-stream to read it"
    )
