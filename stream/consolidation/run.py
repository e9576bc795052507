"""A run reads some days of one partition, and publishes the boosts that differ from the revision changelog.

A run that is cut short leaves its days due, and the next one finds in the changelog what it published. So
nothing is lost or repeated.
"""

import asyncio
import os
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import Literal

import msgspec
import numpy as np
from aiokafka import TopicPartition
from msgspec.structs import replace

from stream.arrays import Floats
from stream.consolidation.boosts import DayReport, boost_day
from stream.consolidation.chains import Moment, VectorRef, moment_of, with_neighbours
from stream.consolidation.plan import DayCheckpoint, Plan, TenantDay, checkpoint_record
from stream.consolidation.revisions import (
    CHANGES_AN_ENTRY,
    BoostChange,
    DayKey,
    Kind,
    RevisionChangelog,
    changelog_record,
    changes_of,
)
from stream.errors import SurpriseError
from stream.runtime.compat.outbox import NO_HEADERS, Outgoing
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.log import OffsetRange
from stream.runtime.kafka.producer import Transactions
from stream.runtime.probes import BatchHistogram, counter
from stream.schema.episode import AcceptedEpisode
from stream.scoring.spaces import Space, space_of
from stream.settings.services import NoveltyField

# This is far less than a transaction can write before it times out.
_BATCH_BYTES = 4_000_000
# Days without a change fill no batch, and a stop must not wait for them all.
_BATCH_SECONDS = 1
_VECTOR_BYTES_IN_MEMORY = 8 * 1024 * 1024

# It says which unchanged records are published again. "missing" are those that have left the output topic.
Repeat = Literal["none", "missing", "all"]

_ENCODER, _DECODER = msgspec.json.Encoder(), msgspec.json.Decoder(Moment)


_BOOSTS = BatchHistogram(
    "surprise_consolidation_boost", "boost of each published record.", [0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25]
)
_RECORDS = counter(
    "surprise_consolidated_records", "Records published.", kind=("new", "revised", "withdrawn")
)


class DayMoments:
    """The episodes of one run by agent and day, packed in memory, and their vectors in a file."""

    def __init__(self, novelty: NoveltyField) -> None:
        self._novelty = attrgetter(novelty)
        self._vectors = SpooledTemporaryFile(_VECTOR_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._vectors.close)
        self._vectors_end = 0
        self._lines: defaultdict[DayKey, bytearray] = defaultdict(bytearray)
        self._spaces: dict[Space, int] = {}
        self._count = 0

    def __contains__(self, key: DayKey) -> bool:
        return key in self._lines

    def add(self, key: DayKey, episode: AcceptedEpisode, erased_at: float = 0) -> None:
        moment = moment_of(
            episode, self._novelty(episode), self._count, self._store_vector(episode), erased_at
        )
        _ENCODER.encode_into(moment, lines := self._lines[key], -1)
        lines += b"\n"
        self._count += 1

    def around(self, key: DayKey) -> list[Moment]:
        """Return the moments of the day and of both its neighbours."""
        days = (self._lines.get(key._replace(date=day), b"") for day in with_neighbours(key.date))
        return [moment for lines in days for moment in _DECODER.decode_lines(lines)]

    def load_vectors(self, references: Sequence[VectorRef]) -> Floats:
        size = 4 * list(self._spaces)[references[0].space].dimension
        rows = []
        for _, position in references:
            self._vectors.seek(position)
            rows.append(self._vectors.read(size))
        self._vectors.seek(0, os.SEEK_END)
        return np.frombuffer(b"".join(rows), "<f4").reshape(len(rows), -1)

    def _store_vector(self, episode: AcceptedEpisode) -> VectorRef | None:
        if not (episode.embedding and (space := space_of(episode))):
            return None
        reference = VectorRef(self._spaces.setdefault(space, len(self._spaces)), self._vectors_end)
        try:
            self._vectors_end += self._vectors.write(episode.embedding)
        except OSError as error:
            raise SurpriseError(
                f"Cannot write a temporary file: {error.strerror}. Set TMPDIR to a writable folder with room."
            ) from None
        return reference


class ErasedMeanwhileError(Exception):
    """Data that the run holds may have been erased since it began, so it must begin again."""


@dataclass
class RunResult:
    """The results of one run, or the sum of several."""

    report: DayReport = field(default_factory=DayReport)
    published: Counter[Kind] = field(default_factory=Counter)
    episodes_read: int = 0
    # The days that had new episodes, each with whether it had been consolidated before.
    days: dict[TenantDay, bool] = field(default_factory=dict)
    days_left: int = 0  # They were due, and did not fit the run.


@dataclass
class _Batch:
    """The records of one transaction."""

    changes: list[BoostChange] = field(default_factory=list)
    outputs: list[Outgoing] = field(default_factory=list)
    changelog: list[Outgoing] = field(default_factory=list)
    size: int = 0
    began: float = field(default_factory=time.monotonic)

    def add(self, key: DayKey, changes: list[BoostChange], output_from: int) -> None:
        values = [_ENCODER.encode(change.record) for change in changes]
        self.changes += changes
        self.outputs += [(key.agent_id.encode(), value, NO_HEADERS) for value in values]
        self.changelog.append(changelog_record(key, changes, output_from))
        self.size += sum(map(len, values))

    @property
    def is_full(self) -> bool:
        return self.size >= _BATCH_BYTES or time.monotonic() - self.began > _BATCH_SECONDS


class ConsolidationRun:
    def __init__(
        self,
        deployment: Deployment,
        producer: Transactions,
        plan: Plan,
        outcome: RunResult,
        repeat: Repeat,
        beat: Callable[[], None],
    ) -> None:
        self._deployment, self._producer, self._plan = deployment, producer, plan
        self._outcome, self._repeat, self._beat = outcome, repeat, beat
        self._output = TopicPartition(deployment.topics.consolidated, plan.partition)
        self._changelog = TopicPartition(deployment.topics.receipts, plan.partition)
        # The outputs get this time, from before any erasure is looked up, so that a later one covers them.
        self._began_at = time.time()
        self._erased_through = deployment.catalog.erased_through
        self._moments = DayMoments(deployment.settings.consolidation_novelty)
        self._with_new_episodes: set[DayKey] = set()

    async def execute(self) -> None:
        plan, spans = self._plan, await self._deployment.log.spans([self._output, self._changelog])
        checkpoints = plan.opened_checkpoints(spans[self._changelog].end)
        await self._read_history()
        keys = self._affected_days()
        changelog = await self._read_changelog(keys, checkpoints, spans[self._changelog])

        def changes(key: DayKey) -> Iterator[BoostChange]:
            checkpoint = checkpoints[key.tenant, key.date]
            # Where the changelog has expired, only the checkpoint knows how high revisions may be.
            has_expired = checkpoint.changelog_from < spans[self._changelog].start
            return self._changes(key, changelog, spans[self._output], checkpoint.runs if has_expired else 1)

        await self._write_checkpoints(checkpoints)
        batches = _batches(
            sorted(keys, key=lambda key: (*key[:3], key.user_id or "")), changes, spans[self._output].end
        )
        while batch := await asyncio.to_thread(next, batches, None):
            await self._publish(batch)
        done = {day: replace(checkpoints[day], done_to=plan.history_end) for day in plan.new_from}
        await self._write_checkpoints({**dict.fromkeys(plan.expired), **done})
        for tenant, _, day, _ in self._with_new_episodes:
            self._outcome.days[tenant, day] = plan.new_from[tenant, day] > 0

    async def _read_history(self) -> None:
        plan, catalog = self._plan, self._deployment.catalog
        for span in plan.spans:
            async for batch in self._deployment.history.read(plan.partition, span):
                self._beat()
                self._outcome.episodes_read += len(batch.episodes)
                for episode in batch.episodes:
                    if (day := (episode.tenant, episode.created_at.date())) in plan.read:
                        key = DayKey(episode.tenant, episode.agent_id, day[1], episode.user_id)
                        erased_at = catalog.erased_at(*key[:2], episode.user_id) if catalog.erasures else 0
                        self._moments.add(key, episode, erased_at)
                        if span.start >= plan.new_from.get(day, span.end):
                            self._with_new_episodes.add(key)

    def _affected_days(self) -> set[DayKey]:
        near = {
            key._replace(date=day) for key in self._with_new_episodes for day in with_neighbours(key.date)
        }
        return {
            key for key in near if key in self._moments and (key.tenant, key.date) in self._plan.rewritten
        }

    async def _read_changelog(
        self, keys: set[DayKey], checkpoints: Mapping[TenantDay, DayCheckpoint], held: OffsetRange
    ) -> RevisionChangelog:
        changelog = RevisionChangelog(keys)
        start = min((checkpoints[key.tenant, key.date].changelog_from for key in keys), default=held.end)
        async for records in self._deployment.log.read_from(self._changelog, start):
            self._beat()
            changelog.add(records)
        return changelog

    def _changes(
        self, key: DayKey, changelog: RevisionChangelog, output: OffsetRange, first_revision: int
    ) -> Iterator[BoostChange]:
        counted = [day for day in with_neighbours(key.date) if (key.tenant, day) in self._plan.counted]
        boosted = boost_day(key.date, self._moments.around(key), counted, self._moments.load_vectors)
        readable = None
        if key in self._with_new_episodes:
            self._outcome.report.add(key[:2], boosted)
            readable = {"none": None, "missing": range(*output), "all": range(0)}[self._repeat]
        return changes_of(key, boosted.episodes, changelog.published(key, readable), first_revision)

    async def _publish(self, batch: _Batch) -> None:
        self._beat()
        if not batch.changes:
            return
        await self._deployment.catalog.catch_up()
        owners = {(each.record.tenant, each.record.agent_id, each.record.user_id) for each in batch.changes}
        for erasure in self._deployment.catalog.erasures_after(self._erased_through):
            if any(erasure.covers(*each) for each in owners):
                raise ErasedMeanwhileError
        records = {self._output: batch.outputs, self._changelog: batch.changelog}
        await self._producer.transact(records, self._began_at)
        self._outcome.published.update(change.kind for change in batch.changes)
        _BOOSTS.observe([change.record.boost for change in batch.changes])
        for kind, count in Counter(change.kind for change in batch.changes).items():
            _RECORDS.labels(kind).inc(count)

    async def _write_checkpoints(self, checkpoints: Mapping[TenantDay, DayCheckpoint | None]) -> None:
        partition = TopicPartition(self._deployment.topics.ledger, self._plan.partition)
        records = [checkpoint_record(*each) for each in checkpoints.items()]
        await self._producer.transact({partition: records}, self._began_at)


def _batches(
    keys: list[DayKey], changes_for: Callable[[DayKey], Iterator[BoostChange]], output_from: int
) -> Iterator[_Batch]:
    batch = _Batch()
    for key in keys:
        changes, has_more = changes_for(key), True
        while has_more:
            if some := list(islice(changes, CHANGES_AN_ENTRY)):
                batch.add(key, some, output_from)
            has_more = len(some) == CHANGES_AN_ENTRY
            if batch.is_full:
                yield batch
                batch = _Batch()
    yield batch
