"""The worker consumes episodes, keeps agents' windows in Redis, and emits scored episodes and ticks."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import repeat
from typing import TypeVar

import msgspec

from stream.ingest.records import Reading
from stream.runtime.compat.outbox import NO_HEADERS
from stream.runtime.consumer import consume
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.checkpoints import WORKER_ID
from stream.runtime.kafka.history import encode_history
from stream.runtime.processor import Batch, Job, Processor
from stream.runtime.service import Service
from stream.schema.internal import Checkpoint
from stream.schema.sections import States
from stream.scoring.baseline import Baseline
from stream.scoring.engine import Engine
from stream.scoring.score import Outcome
from stream.services.spans import spans_job
from stream.services.worker import metrics
from stream.services.worker.intake import InputRouter
from stream.services.worker.tuning import tune_for_batches
from stream.services.worker.windows import Windows, memory_record

_JOB = "scoring"

_encode = msgspec.json.Encoder().encode
_Result = TypeVar("_Result")


class ScoringProcessor(Processor):
    """The worker's processor unpacks, embeds and scores each batch of episodes.

    It computes on `thread`, so that fetching and committing go on meanwhile.
    """

    def __init__(
        self,
        service: Service,
        deployment: Deployment,
        engine: Engine,
        thread: Executor,
        partitions: list[int],
    ) -> None:
        self._deployment, self._engine, self._thread = deployment, engine, thread
        self._partitions, self._report = partitions, partial(service.health.fail, _JOB)

    async def restore(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        self._windows = await Windows.open(self._deployment, self._partitions, self._report)
        self._readings = {number: Reading(mixed=True) for number in self._partitions}

    def has_upkeep(self) -> bool:
        return self._windows.has_upkeep()

    async def upkeep(self, batch: Batch) -> None:
        await self._windows.upkeep(batch)

    async def process(self, batch: Batch) -> None:
        if not batch.records:
            await self._windows.check()
            return
        intake = InputRouter(self._deployment, self._engine, self._windows.tenants, self._readings)
        await self._compute(intake.take, batch)
        states = await self._windows.read(intake.episodes_by_partition)
        baselines = await self._deployment.baselines.active_for(intake.tenants)
        await self._compute(self._score, batch, intake, baselines, states)

    def _score(
        self, batch: Batch, intake: InputRouter, baselines: Mapping[str, Baseline], states: States
    ) -> None:
        episodes, loaded = intake.episodes, dict(states)
        self._engine.embed(episodes, baselines)
        outcome = self._engine.score(episodes, baselines, states)
        intake.note_unscored(outcome)
        intake.publish_unscored(batch)
        outcomes = _by_partition(outcome, intake.homes)
        for number, own in outcomes.items():
            self._publish(batch, number, own)
        histories = {number: own.history for number, own in outcomes.items()}
        self._windows.write_after_commit(batch, histories, loaded, states)
        batch.on_commit = metrics.BatchCounts(intake, outcome).count
        intake.clear()

    def _publish(self, batch: Batch, number: int, outcome: Outcome) -> None:
        topics = self._deployment.topics
        keys = [episode.agent_id.encode() for episode in outcome.history]
        for topic, values in (
            (topics.scored, map(_encode, outcome.scored)),
            (topics.ticks, map(_encode, outcome.ticks)),
            (topics.history, map(encode_history, outcome.history)),
        ):
            batch.publish(topic, number, zip(keys, values, repeat(NO_HEADERS)))
        batch.publish(topics.memories, number, map(memory_record, outcome.memories))

    async def _compute(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)


def _by_partition(whole: Outcome, homes: Mapping[str, int]) -> dict[int, Outcome]:
    outcomes = {number: Outcome() for number in set(homes.values())}
    for episode, scored, tick in zip(whole.history, whole.scored, whole.ticks, strict=True):
        outcome = outcomes[homes[episode.agent_id]]
        outcome.history.append(episode)
        outcome.scored.append(scored)
        outcome.ticks.append(tick)
    for change in whole.memories:
        outcomes[homes[change.agent_id]].memories.append(change)
    return {number: outcome for number, outcome in outcomes.items() if outcome.history}


async def run_worker(service: Service) -> None:
    service.health.fail("consumer group", "joining")
    async with service.connected() as deployment:
        engine = Engine(service.settings)
        thread = ThreadPoolExecutor(1, thread_name_prefix="score")
        topics = deployment.topics
        scoring = Job(
            name=_JOB,
            inputs=(topics.episodes, topics.otlp, topics.forwarded),
            processor=partial(ScoringProcessor, service, deployment, engine, thread),
            checkpoint_topic=topics.progress,
            transactional_name=WORKER_ID,
            overlap=True,
            fix_for_lost_input="Choose where to go on with `surprise-stream reprocess`",
            lag=metrics.LAG,
            owned_partitions=metrics.PARTITIONS,
            lost_offsets=metrics.LOST_OFFSETS.labels("input"),
            recreated_partitions=metrics.RECREATED,
        )
        metrics.UNUSABLE_BASELINES.set_function(lambda: len(deployment.baselines.unreadable))
        # Until it is in the group, other workers keep its partitions.
        await asyncio.get_running_loop().run_in_executor(thread, engine.warm_up)
        tune_for_batches()
        await consume(service, deployment, "worker", scoring, spans_job(service, deployment))
