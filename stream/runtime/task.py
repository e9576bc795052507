"""A task runs one processor on some partitions: it claims them, restores, and then processes and commits."""

import asyncio
import time
import uuid
from collections.abc import Iterable

import structlog
from aiokafka import TopicPartition

from stream.runtime.commit import Committer, PendingCommit
from stream.runtime.compat.fetch import Record
from stream.runtime.deployment import Deployment
from stream.runtime.inputs import FetchBuffer, open_inputs
from stream.runtime.kafka.checkpoints import Checkpoints
from stream.runtime.kafka.producer import RefusedError, Transactions, open_transactions
from stream.runtime.processor import Batch, Job
from stream.runtime.service import Service, alongside, together, wait_for
from stream.schema.internal import Checkpoint

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 4, 60
_MOST_RECORDS, _MOST_BYTES = 4_096, 12 * 1024 * 1024
_IDLE_SECONDS = 1

logger = structlog.get_logger()


class Refusals:
    """A record that Kafka will never take holds up its own partition, and no other.

    The partitions of a refused batch are tried one at a time, and one that is refused alone is paused.
    """

    def __init__(self) -> None:
        self._suspects: set[int] = set()
        self._pauses: dict[int, float] = {}
        self._paused_until: dict[int, float] = {}
        self.reason = ""

    @property
    def blocked(self) -> list[int]:
        """Return the partitions that were refused alone, and have not committed since."""
        return sorted(self._pauses)

    def refused(self, numbers: set[int], reason: str) -> None:
        self._suspects |= numbers
        self.reason = reason
        if len(numbers) == 1:
            (number,) = numbers
            pause = 2 * self._pauses[number] if number in self._pauses else _FIRST_PAUSE_SECONDS
            self._pauses[number] = min(pause, _LONGEST_PAUSE_SECONDS)
            self._paused_until[number] = time.monotonic() + self._pauses[number]

    def committed(self, numbers: set[int]) -> None:
        for number in self._suspects & numbers:
            self._suspects.remove(number)
            self._pauses.pop(number, None)

    def is_paused(self, number: int) -> bool:
        return number in self._pauses and time.monotonic() < self._paused_until[number]

    def choose(self, numbers: Iterable[int]) -> set[int]:
        """Return those of the partitions with input that may share the next batch."""
        ready = set(numbers)
        return {min(suspects)} if (suspects := ready & self._suspects) else ready


class Task:
    """A task owns some partition numbers, and runs a job's processor on their records.

    `inputs` maps each partition number to the input partitions that belong to it. The task sets `room`
    whenever its buffers can take more records.
    """

    def __init__(
        self,
        service: Service,
        deployment: Deployment,
        job: Job,
        inputs: dict[int, list[TopicPartition]],
        room: asyncio.Event,
    ) -> None:
        self._service, self._deployment, self._room = service, deployment, room
        self.job, self.inputs = job, inputs
        self.name = f"{job.name} partition {min(inputs)}" if job.slow else job.name
        self._numbers = {partition: number for number, own in inputs.items() for partition in own}
        self._processor = job.processor(list(inputs))
        self._writer = deployment.name("writer", uuid.uuid4().hex)
        self._store = Checkpoints(
            deployment.settings,
            deployment.log,
            job.transactional_name or job.name,
            job.checkpoint_topic,
            job.checkpoint_key,
        )
        self._committer, self._refusals = Committer(self._store), Refusals()
        self._checkpoints: dict[int, Checkpoint] = {}
        self._is_stopped = self._must_restart = False
        self._woken, self.idle = asyncio.Event(), asyncio.Event()
        # It is empty until the task has restored. The partition that was served longest ago is first.
        self.buffers: dict[TopicPartition, FetchBuffer] = {}

    def wanted(self) -> dict[TopicPartition, FetchBuffer]:
        """Return the buffers that may be filled."""
        if self._must_restart:
            return {}
        is_paused = self._refusals.is_paused
        return {each: buffer for each, buffer in self.buffers.items() if not is_paused(self._numbers[each])}

    def wake(self) -> None:
        self.idle.clear()
        self._woken.set()

    def restart(self) -> None:
        self._must_restart = True
        self.wake()

    def stop(self) -> None:
        """Make `run` return once the batches in progress are committed."""
        self._is_stopped = True
        self.wake()

    async def run(self) -> None:
        async with alongside() as group:
            background = group.create_task(self._processor.run_in_background())
            await self._service.supervise(self.name, self._run_until_stopped)
            if not self._service.stopping.is_set():
                background.cancel()

    async def _run_until_stopped(self) -> None:
        """Claim, restore and process until stopped. After an error, restore again from Kafka."""
        while not self._is_stopped or self._committer.in_doubt:
            try:
                async with open_transactions(self._deployment.settings, self._writer) as producer:
                    await self._committer.recover()
                    if not self._is_stopped:
                        await self._restore()
                        await self._process_batches(producer)
            except RefusedError as error:
                logger.error("Kafka refused a record", why=str(error))
                self._service.health.fail(self.name, str(error))
                await self._service.pause(0.5)
            finally:
                self.buffers = {}

    async def _restore(self) -> None:
        self._must_restart = False
        buffers: dict[TopicPartition, FetchBuffer] = {}

        async def claim(number: int) -> None:
            async with self._store.claim(number, self._writer) as checkpoint:
                log, partitions = self._deployment.log, self.inputs[number]
                buffers.update(await open_inputs(log, self.job, checkpoint, partitions))
            self._checkpoints[number] = checkpoint

        await together(map(claim, self.inputs))
        await self._deployment.catalog.catch_up()
        await self._processor.restore(self._checkpoints)
        self.buffers = {partition: buffers[partition] for partition in self._numbers}
        self._room.set()

    async def _process_batches(self, producer: Transactions) -> None:
        while self._may_go_on():
            self._report_health()
            if self._processor.has_upkeep():
                await self._processor.upkeep(batch := Batch({}, self._checkpoints, producer.outbox()))
                if upkeep := self._committer.prepare(batch, set(), self.buffers.values()):
                    await self._committer.commit(producer, upkeep)
                continue
            if not self._has_input():
                self._woken.clear()
                self.idle.set()
                if await wait_for(self._woken, _IDLE_SECONDS) or self._processor.has_upkeep():
                    continue
            pending, numbers = await self._process(producer)
            while pending:
                pending, numbers = await self._commit_and_process(producer, pending, numbers)
        last = Batch({}, self._checkpoints, producer.outbox())
        if pending := self._committer.prepare(last, set(), self.buffers.values(), is_last=True):
            await self._committer.commit(producer, pending)

    async def _commit_and_process(
        self, producer: Transactions, pending: PendingCommit, numbers: set[int]
    ) -> tuple[PendingCommit | None, set[int]]:
        """Commit a batch. Where the job allows, process the next meanwhile; a failed commit drops both."""
        async with alongside() as group:
            committing = group.create_task(self._commit(producer, pending, numbers))
            can_overlap = self.job.overlap and self._has_input() and self._may_go_on()
            if not can_overlap or self._processor.has_upkeep():
                return None, set()
            try:
                return await self._process(producer)
            except Exception:
                await committing  # If it were cut short, it could stay open and hold up readers.
                raise

    async def _commit(self, producer: Transactions, pending: PendingCommit, numbers: set[int]) -> None:
        try:
            await self._committer.commit(producer, pending)
        except RefusedError as error:
            self._refusals.refused(numbers, str(error))
            raise
        self._refusals.committed(numbers)
        self._report_health()

    async def _process(self, producer: Transactions) -> tuple[PendingCommit | None, set[int]]:
        """Process the next batch. Return its commit, and the numbers of the partitions that it moved."""
        # The outbox is timestamped before any erasure is looked up, so a later erasure covers its records.
        batch = Batch(self._peek(), self._checkpoints, producer.outbox())
        if self.job.slow and not self._refusals.blocked:
            self._service.health.wait(self.name)
        await self._processor.process(batch)
        moved = set()
        for partition, buffer in list(self.buffers.items()):
            before, count = buffer.position.offset, batch.consumed.get(partition, 0)
            buffer.advance(count)
            if buffer.position.offset != before:
                moved.add(self._numbers[partition])
            if count:
                self.buffers[partition] = self.buffers.pop(partition)
        self._room.set()
        served = {self._numbers[partition] for partition, count in batch.consumed.items() if count}
        return self._committer.prepare(batch, moved, self.buffers.values()), served

    def _peek(self) -> dict[TopicPartition, list[Record]]:
        waiting = {each: buffer for each, buffer in self.buffers.items() if buffer.size()}
        chosen = self._refusals.choose(map(self._numbers.__getitem__, waiting))
        records, count, size = {}, 0, 0
        for partition, buffer in waiting.items():
            if self._numbers[partition] in chosen and count < _MOST_RECORDS and size < _MOST_BYTES:
                own = records[partition] = buffer.peek(_MOST_RECORDS - count, _MOST_BYTES - size)
                count, size = count + len(own), size + buffer.size(len(own))
        return records

    def _has_input(self) -> bool:
        return any(buffer.has_input for buffer in self.buffers.values())

    def _may_go_on(self) -> bool:
        return not (self._is_stopped or self._must_restart)

    def _report_health(self) -> None:
        if blocked := self._refusals.blocked:
            self._service.health.fail(self.name, f"partitions {blocked} are paused: {self._refusals.reason}")
        else:
            self._service.health.beat(self.name)
