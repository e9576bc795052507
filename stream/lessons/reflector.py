"""The reflector, a service that turns batches of ticks into lessons."""

import collections
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import filterfalse
from typing import NamedTuple, get_args

import msgspec
import structlog
from aiokafka import TopicPartition
from prometheus_client import Counter, Gauge

from stream.lessons.judge import judge_stream
from stream.lessons.lessons import AgentLessons, Insight, Subject, is_eventful, may_be_retry
from stream.lessons.llm import InterruptedAskError, Llm, NoAnswerError
from stream.lessons.prompts import reflection_question
from stream.lessons.store import CHECKPOINT_KEY, AgentKey, LessonStore, Updates, changelog_records
from stream.runtime.compat.outbox import NO_HEADERS
from stream.runtime.consumer import consume
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.log import decode_or_skip
from stream.runtime.probes import counter
from stream.runtime.processor import Batch, Job, Processor
from stream.runtime.service import Service, StoppingError
from stream.schema.episode import normalise_names
from stream.schema.internal import Checkpoint
from stream.schema.lessons import Author, Status
from stream.schema.outputs import Tick

_DECODER = msgspec.json.Decoder(Tick)
_MOST_AGENTS_REMEMBERED = 100_000

LAG = Gauge("surprise_reflector_lag_offsets", "Offsets of ticks that this reflector has yet to commit.")
SKIPPED = counter(
    "surprise_reflector_skipped",
    "Offsets of the ticks topic passed over.",
    reason=("erased", "unreadable", "expired"),
)
_REFLECTIONS = counter(
    "surprise_reflections", "Ticks reflected on.", depth=("shallow", "medium", "deep"), by=get_args(Author)
)
_AVOIDED = Counter("surprise_reflections_avoided", "Ticks of depth none: calls that were not needed.")
_CHANGES = counter(
    "surprise_lesson_changes", "Changes to lessons, by the status after.", status=get_args(Status)
)

# What one batch adds to each series. It reaches the metrics only once the batch is committed.
_Counts = collections.Counter[Counter]

logger = structlog.get_logger()


class _Received(NamedTuple):
    tick: Tick
    published_ms: int


class Reflector(Processor):
    """Turns one partition's ticks into lessons. The owner of partition 0 also runs the judge."""

    def __init__(
        self, service: Service, deployment: Deployment, llm: Llm | None, partitions: list[int]
    ) -> None:
        self._service, self._deployment, self._llm = service, deployment, llm
        (self._number,) = partitions
        self._ticks = TopicPartition(deployment.topics.ticks, self._number)
        self._store = LessonStore(deployment, self._number)
        # Having been paid for, the last reply outlives a failed commit.
        self._last_reply: tuple[Subject, list[Insight]] | None = None

    async def restore(self, checkpoints: Mapping[int, Checkpoint]) -> None:
        self._cursor = await self._store.restore(checkpoints[self._number].revision)
        # Until when each agent's lessons wait for a retry. It spares most successes a read of Redis.
        self._waiting_until: dict[AgentKey, float] = {}

    def has_upkeep(self) -> bool:
        return self._cursor.erased_through < self._deployment.catalog.erased_through

    async def upkeep(self, batch: Batch) -> None:
        """Delete erased lessons, which a batch in progress may have stored after `erase` deleted them."""
        erasures = self._deployment.catalog.erasures_after(self._cursor.erased_through)
        erased = await self._store.covered_by(erasures)
        self._cursor = msgspec.structs.replace(self._cursor, erased_through=erasures[-1].at)
        if erased:
            self._write(batch, dict.fromkeys(erased))
        else:
            await self._store.table.write({}, self._cursor)

    async def process(self, batch: Batch) -> None:
        tally = _Counts()
        wanted = self._worth_taking(self._decode(batch, tally))
        stored = await self._store.table.read(list({(tick.tenant, tick.agent_id) for tick, _ in wanted}))
        agents = {
            agent: AgentLessons(filterfalse(self._store.is_erased, entries), self._deployment.settings)
            for agent, entries in stored.items()
        }
        for tick, published_ms in wanted:
            lessons, insights = agents[tick.tenant, tick.agent_id], []
            if self._llm and (subject := lessons.subject(tick)):
                insights, batch.commit_now = await self._ask(self._llm, subject), True
            if not self._is_erased(tick, published_ms):  # The reply may have taken minutes.
                lessons.take(tick, published_ms, insights)
                if tick.reflection_depth != "none":
                    tally[_REFLECTIONS.labels(tick.reflection_depth, "llm" if insights else "evidence")] += 1
        self._publish(batch, agents, tally)

    async def run_in_background(self) -> None:
        if self._number == 0 and self._llm and self._deployment.settings.judge_per_hour:
            await self._service.supervise(
                "judge", partial(judge_stream, self._service, self._deployment, self._llm)
            )

    def _decode(self, batch: Batch, tally: _Counts) -> list[_Received]:
        """End the batch at the first tick for the LLM, so that each reply is committed before the next."""
        received = []
        for count, record in enumerate(batch.records.get(self._ticks, ()), 1):
            tick = decode_or_skip(_DECODER, record, self._ticks)
            tick = tick and normalise_names(tick)
            if tick is None or self._is_erased(tick, record.timestamp):
                tally[SKIPPED.labels("erased" if tick else "unreadable")] += 1
                continue
            received.append(_Received(tick, record.timestamp))
            tally[_AVOIDED] += tick.reflection_depth == "none"
            if self._llm and tick.reflection_depth != "none":
                batch.consumed[self._ticks] = count
                break
        return received

    def _worth_taking(self, received: Sequence[_Received]) -> list[_Received]:
        """Leave out the routine ticks that can change no lesson."""
        wanted = []
        for each in received:
            tick = each.tick
            agent = tick.tenant, tick.agent_id
            if is_eventful(tick):
                self._waiting_until.pop(agent, None)
            elif not may_be_retry(tick, self._waiting_until.get(agent)):
                continue
            wanted.append(each)
        return wanted

    async def _ask(self, llm: Llm, subject: Subject) -> list[Insight]:
        """Ask the LLM for insights. Without an answer return none, so the lesson comes from the evidence."""
        if self._last_reply is None or self._last_reply[0] != subject:
            try:
                self._last_reply = subject, await llm.ask(reflection_question(subject))
            except InterruptedAskError:
                raise StoppingError from None
            except NoAnswerError as error:
                if error.failure == "unavailable":
                    return []
                self._last_reply = subject, []
        return self._last_reply[1]

    def _publish(self, batch: Batch, agents: Mapping[AgentKey, AgentLessons], tally: _Counts) -> None:
        if len(self._waiting_until) > _MOST_AGENTS_REMEMBERED:
            self._waiting_until.clear()
        self._waiting_until |= {agent: lessons.waiting_until() for agent, lessons in agents.items()}
        changes = [lesson for lessons in agents.values() for lesson in lessons.changes]
        updates = {
            (*agent, lesson_id): None if entry.is_evicted else entry
            for agent, lessons in agents.items()
            for lesson_id, entry in lessons.updated.items()
        }
        tally.update(_CHANGES.labels(lesson.status) for lesson in changes)
        batch.on_commit = partial(self._committed, tally)
        if not updates:
            return
        records = [(each.agent_id.encode(), msgspec.json.encode(each), NO_HEADERS) for each in changes]
        batch.publish(self._deployment.topics.lessons, self._number, records)
        self._write(batch, updates)

    def _write(self, batch: Batch, updates: Updates) -> None:
        batch.publish(self._store.changelog.topic, self._number, changelog_records(updates))
        checkpoint = batch.checkpoints[self._number]
        checkpoint.revision += 1
        cursor = self._cursor = msgspec.structs.replace(self._cursor, revision=checkpoint.revision)
        batch.write_table = lambda _: self._store.table.write(updates, cursor)

    def _committed(self, tally: _Counts) -> None:
        self._last_reply = None
        for series, count in tally.items():
            series.inc(count)

    def _is_erased(self, tick: Tick, published_ms: int) -> bool:
        catalog = self._deployment.catalog
        return bool(catalog.erasures) and catalog.is_erased(
            tick.tenant, tick.agent_id, published_ms, tick.user_id
        )


async def run_reflector(service: Service) -> None:
    """With SURPRISE_LLM_URL it asks that LLM, and also runs the judge."""
    async with AsyncExitStack() as stack:
        settings, llm = service.settings, None
        if settings.llm_url:
            llm = await stack.enter_async_context(Llm(settings, _log_failure, service.stopping))
        logger.info("reflecting", by=settings.llm_model if llm else "evidence alone")
        deployment = await stack.enter_async_context(service.connected())
        job = Job(
            name="reflector",
            inputs=(deployment.topics.ticks,),
            checkpoint_topic=deployment.topics.lessonbook,
            checkpoint_key=CHECKPOINT_KEY,
            processor=partial(Reflector, service, deployment, llm),
            slow=True,
            lag=LAG,
            lost_offsets=SKIPPED.labels("expired"),
        )
        await consume(service, deployment, "reflector", job)


def _log_failure(purpose: str, why: str) -> None:
    logger.warning("no answer from the LLM", purpose=purpose, why=why)
