"""An episode's way through the api: it is checked, published, and awaited on the output topics."""

import asyncio
import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from stream.errors import RejectedError
from stream.ingest.records import Reading, Unpacked
from stream.runtime.compat.outbox import Outgoing
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.connection import TIMEOUT_SECONDS
from stream.runtime.kafka.producer import EpisodeSender, open_sender
from stream.runtime.outages import OUTAGES
from stream.runtime.service import Service
from stream.schema.episode import name_or_default
from stream.schema.limits import MAX_RECORD_BYTES
from stream.scoring.engine import Engine
from stream.settings import Settings

FOREIGN_TENANT = "foreign_tenant"

_PUBLISHING, _ANSWERS = "publishing", "answers"


class EpisodeKey(msgspec.Struct, frozen=True):
    id: str | None
    tenant: str | None
    agent_id: str
    user_id: str | None = None


_decode_key = msgspec.json.Decoder(EpisodeKey).decode


class Admitted(NamedTuple):
    key: EpisodeKey
    plain_json: bytes


class Admission:
    """The workers' own checks and masking, applied before an episode reaches Kafka."""

    def __init__(self, settings: Settings) -> None:
        self._engine = Engine(settings)
        # Each tenant's latest tool calls, so that a result that is posted after its call gets its name.
        self._readings: dict[str | None, Reading] = {}

    def reading(self, named_tenant: str | None) -> Reading:
        """Start a reading for one request, which counts only what that request skips."""
        kept = self._readings.setdefault(named_tenant, Reading(mixed=True))
        return dataclasses.replace(kept, skipped=Counter(), formats=Counter())

    def admit(self, unpacked: Unpacked, named_tenant: str | None) -> Admitted:
        """Give an episode its id and its request's tenant. Raise RejectedError if it is invalid."""
        episode, _, fallback_id = unpacked
        if isinstance(episode, RejectedError):
            raise episode
        if named_tenant is not None:
            if episode.tenant not in (None, "") and name_or_default(episode.tenant) != named_tenant:
                raise RejectedError(
                    FOREIGN_TENANT, f"tenant: the query or this token is for {named_tenant!r}; leave it out"
                )
            episode.tenant = named_tenant
        accepted = self._engine.accept(episode, fallback_id, time.time())
        episode.id, episode.embedding = accepted.id, accepted.embedding
        # Written from what was checked, so that no field which we ignore can make a worker read it otherwise.
        plain_json = msgspec.json.encode(episode)
        if len(plain_json) > MAX_RECORD_BYTES:
            reason = f"with its id and tenant the episode has over {MAX_RECORD_BYTES:,} bytes; shorten it"
            raise RejectedError("too_large", reason)
        return Admitted(
            EpisodeKey(accepted.id, accepted.tenant, accepted.agent_id, accepted.user_id), plain_json
        )


class Publisher:
    """One producer for all requests, which is replaced after any failure."""

    def __init__(self, service: Service, deployment: Deployment) -> None:
        self._service, self._partitions = service, deployment.layout.partitions
        self._topics = deployment.topics
        self._sender: EpisodeSender | None = None

    async def run(self) -> None:
        await self._service.supervise(_PUBLISHING, self._hold)

    async def publish(
        self, episodes: Sequence[Admitted], traces: Mapping[int, Sequence[Outgoing]] | None = None
    ) -> None:
        """Return once the broker has the episodes and the spans by partition, or raise one of OUTAGES."""
        if (sender := self._sender) is None:
            raise ConnectionError("not connected")
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                receipts = [await sender.send(each.key.agent_id, each.plain_json) for each in episodes]
                receipts += [
                    await sender.send_to(self._topics.traces, partition, key, value)
                    for partition, records in (traces or {}).items()
                    for key, value, _ in records
                ]
                for receipt in receipts:
                    await asyncio.shield(receipt)
        except OUTAGES:
            if self._sender is sender:
                self._sender = None
            raise

    async def _hold(self) -> None:
        """Hold a producer until cancelled, because requests still publish while the service is stopping."""
        async with open_sender(self._service.settings, self._partitions) as self._sender:
            while self._sender:
                self._service.health.beat(_PUBLISHING)
                await asyncio.sleep(0.5)
            raise ConnectionError("an episode was not confirmed")


@dataclass
class Answer:
    """The outputs that have arrived for one episode."""

    scored: ConsumerRecord | None = None
    tick: ConsumerRecord | None = None
    rejected: ConsumerRecord | None = None
    complete: asyncio.Event = field(default_factory=asyncio.Event)


class Answers:
    """The outputs that requests wait for. It has its own consumer, so a filling database delays none."""

    def __init__(self, service: Service, deployment: Deployment) -> None:
        self._service, self._log, topics = service, deployment.log, deployment.topics
        self._kinds = {topics.scored: "scored", topics.ticks: "tick", topics.rejected: "rejected"}
        self._partitions = [each for topic in self._kinds for each in deployment.partitions(topic)]
        # By record key first, so that other agents' records need no decoding. Then by request.
        self._awaited: dict[bytes, dict[int, dict[EpisodeKey, Answer]]] = {}

    async def run(self) -> None:
        await self._service.supervise(_ANSWERS, self._watch)

    @contextmanager
    def awaiting(self, keys: Iterable[EpisodeKey]) -> Iterator[dict[EpisodeKey, Answer]]:
        """Collect the outputs of these episodes. Enter the context before publishing them."""
        answers = {key: Answer() for key in keys}
        agents = {key.agent_id.encode() for key in answers}
        for agent in agents:
            self._awaited.setdefault(agent, {})[id(answers)] = answers
        try:
            yield answers
        finally:
            for agent in agents:
                del self._awaited[agent][id(answers)]
                if not self._awaited[agent]:
                    del self._awaited[agent]

    async def _watch(self) -> None:
        ends = {partition: span.end for partition, span in (await self._log.spans(self._partitions)).items()}
        async with aclosing(self._log.follow(ends)) as polls:
            self._service.health.beat(_ANSWERS)
            async for poll in polls:
                self._service.health.beat(_ANSWERS)
                if self._awaited:
                    self._take(poll)

    def _take(self, poll: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        for records in poll.values():
            for record in records:
                if requests := self._awaited.get(record.key):
                    with suppress(ValueError, RecursionError):
                        self._hand_out(record, _decode_key(record.value or b""), requests.values())

    def _hand_out(
        self, record: ConsumerRecord, key: EpisodeKey, requests: Iterable[dict[EpisodeKey, Answer]]
    ) -> None:
        for answers in requests:
            if answer := answers.get(key):
                setattr(answer, self._kinds[record.topic], record)
                if answer.rejected or (answer.scored and answer.tick):
                    answer.complete.set()
