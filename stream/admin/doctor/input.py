"""The checks of the input: whether it can be scored, and whether the workers' positions still fit it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import aclosing

from aiokafka import ConsumerRecord, TopicPartition

from stream.admin.doctor import Finding, fail, listed, ok, warn
from stream.admin.doctor.topics import Cluster
from stream.admin.rejected import DryRun
from stream.errors import RejectedError
from stream.ingest.otlp import unpack_spans
from stream.ingest.records import unpack
from stream.runtime.kafka.baselines import BaselineStore
from stream.runtime.kafka.checkpoints import Checkpoints, InputState, Positions, by_partition, check_input
from stream.runtime.kafka.log import Log, OffsetRange
from stream.runtime.kafka.partitioning import home_partition
from stream.runtime.kafka.topics import Topics
from stream.runtime.service import together
from stream.schema.episode import Episode, name_or_default
from stream.settings import Settings

_RECORDS_A_PARTITION = 100
_EPISODES_A_PARTITION = 500
_MOST_PARTITIONS = 24
# Each tenant's baseline has to be fetched.
_MOST_TENANTS = 20
# Below this share, bad records count as strays and not as a broken producer.
_FAILING_SHARE = 0.05


class InputSample:
    """The newest input, read as a worker would read it."""

    def __init__(self, settings: Settings, baselines: BaselineStore, partitions: int) -> None:
        self._topics, self._baselines, self._partitions = Topics.of(settings), baselines, partitions
        self._dry_run = DryRun(settings, baselines)
        self._tenants: set[str] = set()
        self._size = self._keyless = self._misplaced = 0
        self._causes: Counter[str] = Counter()
        self._examples: dict[str, tuple[str, RejectedError]] = {}

    async def check(self, log: Log, cluster: Cluster) -> list[Finding]:
        spans = await log.spans(cluster.of(self._topics.episodes, self._topics.otlp))
        filled = sorted(
            (each for each, held in spans.items() if held.start < held.end), key=lambda p: p[::-1]
        )
        for partition in filled[:_MOST_PARTITIONS]:
            start, end = spans[partition]
            enough = self._size + _EPISODES_A_PARTITION
            async with aclosing(
                log.read(partition, OffsetRange(max(start, end - _RECORDS_A_PARTITION), end))
            ) as tail:
                records = [record async for batch in tail for record in batch]
            while records and self._size < enough:
                await self._take(records.pop())
        return self._findings()

    async def _take(self, record: ConsumerRecord) -> None:
        position = f"{record.topic}-{record.partition}-{record.offset}"
        is_spans = record.topic == self._topics.otlp
        for found, _, _ in (
            unpack_spans(record.value, position)[0] if is_spans else unpack(record.value, position)
        ):
            if isinstance(found, Episode):
                if len(self._tenants) < _MOST_TENANTS:
                    self._tenants.add(name_or_default(found.tenant))
                if name_or_default(found.tenant) not in self._tenants:
                    continue
                # Spans come in batches of many agents, and are always forwarded.
                if not is_spans:
                    self._note_placement(record, name_or_default(found.agent_id))
            self._size += 1
            if error := await self._dry_run.objection(found, record.timestamp):
                self._causes[error.cause] += 1
                self._examples.setdefault(error.cause, (position, error))

    def _note_placement(self, record: ConsumerRecord, agent_id: str) -> None:
        if not record.key:
            self._keyless += 1
        elif record.partition % self._partitions != home_partition(agent_id, self._partitions):
            self._misplaced += 1

    def _findings(self) -> list[Finding]:
        findings, of_all = [], f"of the newest {self._size:,}"
        say = fail if self._causes.total() >= _FAILING_SHARE * self._size else warn
        for cause, count in self._causes.most_common():
            position, error = self._examples[cause]
            problem, _, fix = str(error).rpartition("; ")
            message = f"{count:,} {of_all} are rejected as {cause}, such as {position}: {problem or fix}"
            after = f"see `surprise-stream rejected list --cause {cause}`"
            findings.append(say(message, f"{fix}; {after}" if problem else after))
        if self._keyless:
            message = f"{self._keyless:,} {of_all} have no key, so an agent's episodes may lose their order"
            findings.append(warn(message, "have the producer use agent_id as the key"))
        if self._misplaced:
            message = (
                f"{self._misplaced:,} {of_all} are not in their agent's partition, and have to be forwarded"
            )
            fix = "key by agent_id; with librdkafka or confluent-kafka, set partitioner=murmur2_random"
            findings.append(warn(message, fix))
        if damaged := sorted({stored.tenant for stored in self._baselines.unreadable}):
            fix = "run `surprise-stream baseline refresh`"
            findings.append(fail(f"the active baseline of {listed(damaged)} is damaged", fix))
        return findings or [ok(f"the newest {self._size:,} can be scored" if self._size else "none yet")]


_READERS = 8
_INPUT_FAULTS: dict[InputState, tuple[Callable[[str, str], Finding], str, str]] = {
    "shortened": (
        fail,
        "Kafka has lost records that were read from {}",
        "choose where to go on with `surprise-stream reprocess`",
    ),
    "recreated": (warn, "the topic of {} was recreated", "start a worker, which reads it from its start"),
    "truncated": (
        fail,
        "retention removed unread input from {}",
        "start a worker, which goes on from the oldest record, and send the lost ones again",
    ),
}


async def check_progress(settings: Settings, log: Log, cluster: Cluster) -> list[Finding]:
    topics, readers = Topics.of(settings), asyncio.Semaphore(_READERS)
    positions: Positions = {}
    spans = await log.spans(cluster.of(*topics.inputs))
    by_state: defaultdict[InputState, list[TopicPartition]] = defaultdict(list)

    async def check(number: int) -> None:
        async with readers:
            own = by_partition((await Checkpoints.of_workers(settings, log).read(number)).positions)
            positions.update(own)
            for partition in own.keys() & spans.keys():
                # A running worker may have read on since the first look.
                spans[partition] = await log.span(partition)
                by_state[await check_input(log, own[partition], spans[partition])].append(partition)

    await together(map(check, range(cluster.count(topics.progress))))
    findings = [
        say(message.format(_named(by_state[state])), fix)
        for state, (say, message, fix) in _INPUT_FAULTS.items()
        if by_state[state]
    ]
    read_to = {each: position.offset for each, position in positions.items()}
    waiting = sum(max(held.end - max(read_to.get(each, 0), held.start), 0) for each, held in spans.items())
    return findings or [ok(f"{waiting:,} offsets of input are waiting")]


def _named(partitions: list[TopicPartition]) -> str:
    return listed(f"{each.topic}-{each.partition}" for each in sorted(partitions))
