"""The part of the worker that holds spans until their parents arrive.

It reads steps by trace, and forwards each episode to its agent's partition once that is known. What it holds
is written to the changelog `waiting` in the transaction that consumes it, so a crash or a rebalance loses
nothing. Redis is not used.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import prometheus_client
from aiokafka import TopicPartition
from msgspec.structs import replace

from stream.errors import RejectedError
from stream.ingest.otlp.buffer import TraceBuffer
from stream.ingest.otlp.steps import SpanStep
from stream.ingest.otlp.tree import SpanEpisode
from stream.runtime.compat.fetch import Record
from stream.runtime.compat.outbox import NO_HEADERS
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.checkpoints import DEFAULT_KEY, by_partition
from stream.runtime.kafka.log import Log, decode_or_skip, decode_stored
from stream.runtime.kafka.partitioning import forwarded_record, home_partition
from stream.runtime.kafka.traces import DECODER, encode
from stream.runtime.probes import counter
from stream.runtime.processor import Batch, Job, Processor, Written
from stream.runtime.service import Service
from stream.schema.episode import Episode, name_or_default, user_name
from stream.schema.internal import Checkpoint, Origin, Position
from stream.schema.outputs import SCHEMA_VERSION
from stream.services.worker.metrics import LOST_OFFSETS, PASSED_OVER

WAITING = prometheus_client.Gauge("surprise_waiting_traces", "Traces with spans that wait for their parents.")
CUT_SHORT = counter(
    "surprise_incomplete_traces",
    "Traces whose spans stopped waiting for their parents.",
    reason=("time", "memory"),
)


class Changelog:
    """One partition of the compacted topic `waiting`, which has a record for each held step.

    Steps live for minutes, and compaction may take a day to remove them.

    The checkpoint's `revision` is therefore an offset before which nothing is held, and reading starts there.
    """

    def __init__(self, partition: TopicPartition) -> None:
        self._partition, self._end = partition, 0
        # For each trace that is held, oldest first, an offset that is not past its first record.
        self._starts: dict[str, int] = {}

    async def read(self, log: Log, checkpoint: Checkpoint) -> dict[str, list[SpanStep]]:
        start, self._end = await log.span(self._partition)
        start = max(start, checkpoint.revision)
        held: dict[str, list[SpanStep]] = {}
        for key, record in (await log.latest(self._partition, lambda key: key != DEFAULT_KEY, start)).items():
            held.setdefault(key.decode().rpartition("/")[0], []).extend(decode_stored(DECODER, record).steps)
        self._starts = dict.fromkeys(held, start)
        return held

    def write(self, batch: Batch, changes: Mapping[tuple[str, str], SpanStep | None]) -> None:
        if not changes:
            return
        records = [
            (f"{trace}/{step_id}".encode(), encode([step]) if step else None, NO_HEADERS)
            for (trace, step_id), step in changes.items()
        ]
        held = {trace for (trace, _), step in changes.items() if step}
        for trace in {trace for trace, _ in changes} - held:
            self._starts.pop(trace, None)
        for trace in held:
            self._starts.setdefault(trace, self._end)
        batch.publish(self._partition.topic, self._partition.partition, records)
        batch.checkpoints[self._partition.partition].revision = next(iter(self._starts.values()), self._end)

    def note(self, written: Written) -> None:
        if self._partition in written:
            self._end = written[self._partition].end


class SpanProcessor(Processor):
    def __init__(self, deployment: Deployment, partitions: list[int]) -> None:
        self._deployment, self._partitions = deployment, partitions

    async def restore(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        settings, topic = self._deployment.settings, self._deployment.topics.waiting
        share = settings.span_wait_megabytes * 2**20 // len(self._partitions)
        self._buffers = {
            number: TraceBuffer(settings.span_wait_seconds, share) for number in self._partitions
        }
        self._changelogs = {number: Changelog(TopicPartition(topic, number)) for number in self._partitions}
        self._expired_at = 0.0
        for number, buffer in self._buffers.items():
            held = await self._changelogs[number].read(self._deployment.log, checkpoints[number])
            # Every wait starts again, because the parents may be in the input that built up meanwhile.
            buffer.restore(held, time.monotonic())

    async def process(self, batch: Batch) -> None:
        await asyncio.to_thread(self._process, batch, time.monotonic())

    def _process(self, batch: Batch, now: float) -> None:
        skipped: Counter[str] = Counter()
        cut_short: Counter[str] = Counter()
        found: list[SpanEpisode] = []
        for buffer in self._buffers.values():
            buffer.skipped, buffer.cut_short, buffer.changes = skipped, cut_short, {}
        for source, records in batch.records.items():
            number = source.partition % self._deployment.layout.partitions
            position = by_partition(batch.checkpoints[number].positions)[source]
            for trace, steps in _by_trace(source, records, position.recreated_at).items():
                found += self._buffers[number].add(trace, steps, now)
        if now - self._expired_at >= 0.5:
            self._expired_at = now
            found += [each for buffer in self._buffers.values() for each in buffer.expire(now)]
        for each in sorted(found, key=lambda each: each.time_ns):
            self._forward(batch, each, skipped)
        for number, buffer in self._buffers.items():
            self._changelogs[number].write(batch, buffer.changes or {})
        batch.write_table = self._note_offsets
        batch.on_commit = partial(_count, skipped, cut_short)
        WAITING.set(sum(buffer.waiting for buffer in self._buffers.values()))

    def _forward(self, batch: Batch, found: SpanEpisode, skipped: Counter[str]) -> None:
        """Forward an episode to its home partition. An invalid one goes too, for the worker to reject."""
        (episode, plain, fallback_id), origin = found.unpacked, found.step.origin
        assert origin is not None
        if not isinstance(episode, RejectedError) and self._is_erased(
            episode, origin, found.step.recreated_at
        ):
            skipped["erased"] += 1
            return
        agent_id = "" if isinstance(episode, RejectedError) else name_or_default(episode.agent_id)
        record = forwarded_record(agent_id, plain, replace(origin, fallback_id=fallback_id))
        home = home_partition(agent_id, self._deployment.layout.partitions)
        batch.publish(self._deployment.topics.forwarded, home, [record])

    def _is_erased(self, episode: Episode, origin: Origin, recreated_at: float) -> bool:
        """Say whether an erasure covers a released span. Its owner may be unknown until its release."""
        names = name_or_default(episode.tenant), name_or_default(episode.agent_id), user_name(episode.user_id)
        source = Position(origin.topic, origin.partition, origin.offset, recreated_at=recreated_at)
        erasures = self._deployment.catalog.erasures_of(*names)
        return any(each.covers_input(source, origin.offset, origin.timestamp) for each in erasures)

    async def _note_offsets(self, written: Written) -> None:
        for changelog in self._changelogs.values():
            changelog.note(written)


def spans_job(service: Service, deployment: Deployment) -> Job:
    return Job(
        name="spans",
        inputs=(deployment.topics.traces,),
        processor=partial(SpanProcessor, deployment),
        checkpoint_topic=deployment.topics.waiting,
        lost_offsets=LOST_OFFSETS.labels("input"),
    )


def _by_trace(
    source: TopicPartition, records: Sequence[Record], recreated_at: float
) -> dict[str, list[SpanStep]]:
    traces: dict[str, list[SpanStep]] = {}
    for record in records:
        if (given := decode_or_skip(DECODER, record, source)) is None:
            continue
        here = Origin(SCHEMA_VERSION, source.topic, source.partition, record.offset, record.timestamp, "")
        for step in given.steps:
            if step.origin is None:
                step.origin, step.recreated_at = here, recreated_at
        traces.setdefault((record.key or b"").decode(errors="replace"), []).extend(given.steps)
    return traces


def _count(skipped: Counter[str], cut_short: Counter[str]) -> None:
    for metric, counts in ((PASSED_OVER, skipped), (CUT_SHORT, cut_short)):
        for reason, count in counts.items():
            metric.labels(reason).inc(count)
