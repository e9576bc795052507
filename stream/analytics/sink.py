"""The sink stores the scored, ticks and memories topics, with its positions in the same transaction."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
import structlog
from aiokafka import ConsumerRecord, TopicPartition
from msgspec.structs import replace
from prometheus_client import Counter

from stream.analytics import alerts, tables, writer
from stream.analytics.entries import SCORED, TICK, EpisodeRow, TickRow
from stream.analytics.from_redis import RedisAnalytics, RedisCursor, carry_over
from stream.analytics.marks import IncidentMarks
from stream.errors import DatabaseUnavailableError, SurpriseError
from stream.recall import table as memories
from stream.recall.requests import Owner
from stream.runtime.database import Database
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.checkpoints import Positions, by_partition, fingerprint_of
from stream.runtime.kafka.log import decode_or_skip
from stream.schema.episode import normalise_names
from stream.schema.internal import Erasure, Position
from stream.schema.memories import Memory, MemoryChange
from stream.settings import Settings

Records = dict[TopicPartition, list[ConsumerRecord]]

_Result = TypeVar("_Result")
# An empty database may have lost the alerts of this last stretch before they were delivered.
_RECENT_SECONDS = 3_600
_MEMORY = msgspec.json.Decoder(Memory)

_COUNTED = Counter("surprise_analytics_episodes", "Scored episodes that this replica added to the analytics.")
_UNREADABLE = Counter("surprise_analytics_unreadable", "Records in the output topics that are not ours.")
_REBUILDS = Counter("surprise_analytics_rebuilds", "Times that the analytics were started from nothing.")

logger = structlog.get_logger()


class OvertakenError(Exception):
    """The stored progress is not what this replica loaded. Another wrote first, or rows were lost."""


class SinkProgress(msgspec.Struct, frozen=True):
    """How far the database has come. It commits with the rows, and every write checks it first."""

    log_id: str
    # It is new whenever the database starts from nothing, and `revision` then counts its writes.
    epoch: str
    revision: int = 0
    # Empty until what Redis held has been carried over.
    positions: list[Position] = []
    # The catalog's erasures before this offset have been applied.
    catalog_offset: int = 0
    erased_through: float = 0
    # Redis had counted the records before these positions.
    carried: list[Position] = []
    is_in_redis: bool = False
    # Episodes that were published before this time are history, and call for no alert.
    alerts_since_ms: int = 0


def open_database(settings: Settings, log_id: str) -> Database:
    """Open the configured database, or else these topics' own file in the data folder."""
    own_file = settings.data_dir / f"analytics-{log_id}.sqlite"
    return Database(settings.database.get_secret_value() if settings.database else own_file, durable=False)


class AnalyticsSink:
    """Any change may raise OvertakenError. Call `load` first, and again after that."""

    def __init__(self, deployment: Deployment, database: Database) -> None:
        self._database = database
        self._log, self._catalog, self._topics = deployment.log, deployment.catalog, deployment.topics
        self._log_id, self._lifetime = deployment.layout.log_id, deployment.settings.analytics_days * 86_400
        self._in_redis = RedisAnalytics(deployment.settings, deployment.redis, self._log_id)
        topics = self._topics.scored, self._topics.ticks, self._topics.memories
        self.partitions = [each for topic in topics for each in deployment.partitions(topic)]
        self._has_alerts = deployment.settings.alert_url is not None
        self._progress: SinkProgress | None = None
        # They are called during long work, and once text has been removed.
        self.on_step: Callable[[], None] = lambda: None
        self.on_removal: Callable[[], None] = lambda: None

    @property
    def has_erased(self) -> bool:
        """Say whether every erasure that this replica knows of has been applied."""
        return self._progress is not None and self._progress.erased_through >= self._catalog.erased_through

    async def read(self, query: Callable[..., _Result], *arguments: Any) -> _Result:
        """Run a query in a thread, unless the database has lost what this replica knows it to have had."""
        known = self._progress

        def run(connection: sa.Connection) -> _Result:
            stored = _stored_progress(connection)
            if not (known and stored and stored.epoch == known.epoch and stored.revision >= known.revision):
                raise DatabaseUnavailableError("the database has lost rows, and will fill from Kafka")
            return query(connection, *arguments)

        return await self._database.read(run)

    async def open(self) -> None:
        for revisions in (tables.REVISIONS, memories.REVISIONS):
            await asyncio.to_thread(self._database.migrate, revisions)
        # The last run may have ended between removing text and this.
        await asyncio.to_thread(self._database.purge_log)

    async def load(self) -> Positions:
        """Return the stored positions."""
        stored = await self._database.read(_stored_progress)
        if stored and stored.log_id != self._log_id:
            raise SurpriseError(
                f"the database {self._database.name} was filled from other topics; give each deployment "
                "its own, or empty this one with `surprise-stream rebuild`"
            )
        # In this order, every erasure that the last writer knew is known here.
        await self._catalog.catch_up()
        if stored and stored.is_in_redis:
            # A checkpoint makes the copy outlast a power cut. No later erasure would reach the original.
            await asyncio.to_thread(self._database.purge_log)
            await self._in_redis.delete()
        self._progress = stored
        return by_partition(stored.positions if stored else [])

    async def reset(self) -> None:
        """Delete all rows, and store a starting position for every partition."""
        # Replicas that each began anew would keep undoing one another.
        if self._progress is None or self._progress.positions:
            await self._commit(_clear, SinkProgress(self._log_id, secrets.token_hex(8)))
        since, positions = time.time() - self._lifetime, []
        for each in self.partitions:
            offset = 0 if each.topic == self._topics.memories else await self._log.offset_at(each, since)
            positions.append(Position(each.topic, each.partition, offset))
        carried, applied = list[Position](), list(self._catalog.erasures.values())
        if cursor := await self._in_redis.cursor():
            applied = await self._carry_over(cursor)
            positions, carried = cursor.going_on(positions, self._topics.scored)
        else:
            _REBUILDS.inc()
        since_ms = int((time.time() - _RECENT_SECONDS) * 1000)
        progress = self._next(
            positions=positions, carried=carried, is_in_redis=bool(cursor), alerts_since_ms=since_ms
        )
        await self._commit(partial(writer.mark_applied, erasures=applied), progress)

    async def write(self, records: Records) -> None:
        """Apply erasures, and store the records that no replica has stored. When idle there are none."""
        await self.apply_erasures()
        assert self._progress is not None
        fresh, positions = _unstored(records, by_partition(self._progress.positions))
        if fresh:
            progress = self._next(positions=list(positions.values()))
            count, has_removed = await self._commit(partial(self._add, records=fresh), progress)
            _COUNTED.inc(count)
            if has_removed:
                await self._purge()
        before_ms = int((time.time() - self._lifetime) * 1000)
        if await self._database.read(self._has_expired, before_ms):
            await self._commit(partial(writer.expire_some, before_ms=before_ms))

    async def apply_erasures(self) -> None:
        while self._progress and self._progress.catalog_offset < self._catalog.offset:
            offset, erasures = self._catalog.offset, list(self._catalog.erasures.values())
            latest = self._catalog.erased_through
            due = await self._commit(partial(writer.unapplied, erasures=erasures))
            for erasure in due:
                while not await self._commit(partial(_erase_some, erasure=erasure)):
                    self.on_step()
            if due or latest > self._progress.erased_through:
                await self._purge()
            await self._commit(lambda _: None, self._next(catalog_offset=offset, erased_through=latest))

    async def _carry_over(self, cursor: RedisCursor) -> list[Erasure]:
        """Copy the analytics of an earlier release, and return the erasures that it had applied."""
        logger.info("carrying the analytics over from Redis")
        applied = await self._in_redis.applied_erasures()
        async for block in self._in_redis.blocks():
            await self._commit(partial(carry_over, block=block))
            self.on_step()
        if await self._in_redis.cursor() != cursor:
            logger.warning("the analytics in Redis changed meanwhile; stop every api of the earlier release")
            await self._commit(_clear, SinkProgress(self._log_id, secrets.token_hex(8)))
            raise OvertakenError
        return applied

    def _next(self, **changes: Any) -> SinkProgress:
        assert self._progress is not None
        return replace(
            self._progress, revision=self._progress.revision + 1, **{"is_in_redis": False} | changes
        )

    async def _commit(self, change: Callable[..., _Result], progress: SinkProgress | None = None) -> _Result:
        """Make a change and store the progress, or raise OvertakenError if another writer has moved that."""

        def run(connection: sa.Connection) -> _Result:
            self._check(connection)
            result = change(connection)
            if progress:
                tables.replace_rows(connection, tables.PROGRESS, [0], [(0, msgspec.json.encode(progress))])
            return result

        result = await self._database.write(run)
        self._progress = progress or self._progress
        return result

    def _check(self, connection: sa.Connection) -> None:
        if _stored_progress(connection) != self._progress:
            raise OvertakenError

    def _has_expired(self, connection: sa.Connection, before_ms: int) -> bool:
        self._check(connection)
        return writer.has_expired(connection, before_ms)

    async def _purge(self) -> None:
        self.on_removal()
        await asyncio.to_thread(self._database.purge_log)

    def _add(self, connection: sa.Connection, records: Records) -> tuple[int, bool]:
        """Store the records. Return the number of episodes, and whether any text was removed."""
        assert self._progress is not None
        new, changes, carried = writer.NewRows(), [], by_partition(self._progress.carried)
        for partition, own in records.items():
            counted = carried[partition].offset if partition in carried else 0
            if partition.topic == self._topics.scored:
                for record, scored in self._outputs(own, SCORED):
                    if scored.is_correction:
                        continue
                    new.episodes.append(EpisodeRow.of(scored, record.value, record.timestamp))
                    if record.offset < counted:
                        new.carried_episodes.append(new.episodes[-1])
            elif partition.topic == self._topics.ticks:
                for record, tick in self._outputs(own, TICK):
                    new.ticks.append(TickRow.of(tick, record.value, record.timestamp))
                    if record.offset < counted:
                        new.carried_ticks.append(new.ticks[-1])
            else:
                changes += [change for _, change in self._outputs(own, _MEMORY)]
        if self._has_alerts:
            alerts.watch(connection, new.episodes, self._progress.alerts_since_ms)
        removed = memories.write_memories(connection, changes)
        removed += memories.write_memories(connection, list(_asked_to_forget(connection, new.episodes)))
        return len(new.episodes), writer.add(connection, new, removed) or bool(removed)

    def _outputs(
        self, records: list[ConsumerRecord], decoder: msgspec.json.Decoder[Any]
    ) -> Iterator[tuple[ConsumerRecord, Any]]:
        """Yield the records that are ours and not erased, each with its value."""
        catalog = self._catalog
        for record in records:
            try:
                output = _memory_change(record) if decoder is _MEMORY else decoder.decode(record.value or b"")
            except (ValueError, RecursionError):
                # This says why, and stops the api at a newer format.
                decode_or_skip(decoder, record, TopicPartition(record.topic, record.partition))
                _UNREADABLE.inc()
                continue
            if not catalog.is_erased(output.tenant, output.agent_id, record.timestamp, output.user_id):
                yield record, output


async def erase_analytics(deployment: Deployment, erasure: Erasure) -> None:
    """Apply an erasure that the catalog has to the database, if that is within reach.

    An api applies it by itself to a database that is not, such as a file on another machine.
    """
    if erasure.covers(erasure.tenant, None):
        await IncidentMarks(deployment.settings, deployment.log).erase(erasure.tenant)
    with closing(open_database(deployment.settings, deployment.layout.log_id)) as database:
        if not database.is_missing:
            await (sink := AnalyticsSink(deployment, database)).open()
            while await sink.load():
                # A running api is doing the same, and either may finish it.
                with suppress(OvertakenError):
                    await sink.apply_erasures()
                    break


async def discard_analytics(deployment: Deployment) -> None:
    """Empty the database if it is within reach. The api then fills it again from Kafka."""
    with closing(open_database(deployment.settings, deployment.layout.log_id)) as database:
        if not database.is_missing:
            await AnalyticsSink(deployment, database).open()
            await database.write(_clear)


def _unstored(records: Records, stored: Positions) -> tuple[Records, Positions]:
    fresh, positions = {}, dict(stored)
    for partition, own in records.items():
        before = stored[partition]
        if rest := [record for record in own if record.offset >= before.offset]:
            fresh[partition] = rest
            positions[partition] = replace(
                before, offset=rest[-1].offset + 1, fingerprint=before.fingerprint or fingerprint_of(rest[0])
            )
    return fresh, positions


def _stored_progress(connection: sa.Connection) -> SinkProgress | None:
    record = connection.scalar(sa.select(tables.PROGRESS.c.record))
    return msgspec.json.decode(record, type=SinkProgress) if record else None


def _clear(connection: sa.Connection) -> None:
    writer.clear(connection)
    memories.erase_memories(connection)


def _erase_some(connection: sa.Connection, erasure: Erasure) -> bool:
    memories.erase_memories(connection, erasure.tenant, erasure.agent_id, erasure.user_id)
    return writer.erase_some(connection, erasure)


def _asked_to_forget(connection: sa.Connection, episodes: list[EpisodeRow]) -> Iterator[MemoryChange]:
    """Yield the removals that episodes ask for. Kafka keeps a tombstone for only a day, by default."""
    for scored in (row.scored for row in episodes if row.scored.forgets):
        owner = Owner.named(*scored.identity[:3], scored.session_id)
        for id in scored.forgets:
            found = memories.find_memories(connection, owner, id)
            # A later memory with this id was said again, in an episode whose id was used again.
            if found and found[0].created_at <= scored.created_at:
                yield MemoryChange(*scored.identity[:3], id, None)


def _memory_change(record: ConsumerRecord) -> MemoryChange:
    change = normalise_names(memories.read_change(record.key or b"", record.value))
    if change.memory and normalise_names(change.memory).schema_version > 1:
        raise ValueError("it is in a newer format")
    return change
