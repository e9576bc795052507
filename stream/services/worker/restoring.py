"""Restoring a partition's state in Redis: from the last snapshot if need be, then from later history.

The compacted state topic has a record for each section, with its value compressed by Snappy. The record
`snapshot` says which history they reflect.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import structlog
from aiokafka import TopicPartition
from aiokafka.codec import snappy_decode, snappy_encode

from stream.errors import SurpriseError
from stream.memory import released
from stream.runtime.compat.outbox import NO_HEADERS, Outgoing
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.log import OffsetRange, decode_stored
from stream.runtime.kafka.partitioning import home_partition
from stream.runtime.redis.state_keys import INDEX_SECTION, StateKeys, key_of_id, section_id
from stream.runtime.redis.state_table import StateTable
from stream.runtime.redis.table import FORMAT_VERSION
from stream.schema.episode import normal_name
from stream.schema.outputs import SCHEMA_VERSION
from stream.schema.sections import (
    TRAITS_SECTION,
    WINDOW_SECTION,
    StateKey,
    States,
    decode_section,
    encode_section,
)
from stream.scoring.advance import further_keys, state_keys
from stream.scoring.score import replay_history
from stream.services.worker import metrics

_SNAPSHOT_KEY = b"snapshot"
_LOG_SECONDS = 5
_KEYS_AT_ONCE = 5_000

logger = structlog.get_logger()


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """The state topic's sections reflect the history up to `offset`, and the erasures up to that time."""

    schema_version: int = SCHEMA_VERSION
    offset: int
    erased_through: float


_DECODER = msgspec.json.Decoder(Snapshot)


def state_records(sections: States, snapshot: Snapshot | None) -> Iterator[Outgoing]:
    for key, value in sections.items():
        packed = snappy_encode(value, xerial_compatible=False) if value else None
        yield section_id(key), packed, NO_HEADERS
    if snapshot:
        yield _SNAPSHOT_KEY, msgspec.json.encode(snapshot), NO_HEADERS


def changed_sections(loaded: States, states: States) -> States:
    """Return the sections that changed. Windows and traits are always included, to renew their expiry."""
    return {
        key: value
        for key, value in states.items()
        if value != loaded.get(key, b"") or (value and key.section in (WINDOW_SECTION, TRAITS_SECTION))
    }


class Progress:
    """How far some partitions' restoring has come, for the log, a metric and `report`."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._logged_at = report, 0.0
        self._offsets: dict[TopicPartition, tuple[int, int]] = {}  # those read, and those in all

    def note(self, partition: TopicPartition, span: OffsetRange, offset: int) -> None:
        if span.start >= span.end:
            return
        self._offsets[partition] = offset - span.start, span.end - span.start
        read, total = map(sum, zip(*self._offsets.values(), strict=True))
        metrics.RESTORING.set(total - read)
        self._report(f"restoring state: {read:,} of {total:,} offsets read ({read / total:.0%})")
        if time.monotonic() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = time.monotonic()
            logger.info("restoring state", offsets_read=read, offsets=total)


async def catch_up(
    deployment: Deployment, number: int, table: StateTable, progress: Progress
) -> Snapshot | None:
    """Fold into Redis what Kafka has committed and it lacks, publishing nothing. Return the last snapshot."""
    log_id, history = deployment.layout.log_id, TopicPartition(deployment.topics.history, number)
    saved = TopicPartition(deployment.topics.state, number)
    cursor = await table.open(log_id)
    if cursor.log_id != log_id or not await deployment.log.reaches(history, cursor.offset):
        raise SurpriseError(
            f"Redis holds state for partition {number} that {history.topic} does not: the topics were "
            "recreated, or another Kafka cluster uses this Redis. Give each cluster its own `namespace`, "
            "or discard that state with `surprise-stream rebuild`"
        )
    record = await deployment.log.last_record(saved, _SNAPSHOT_KEY)
    snapshot = record and decode_stored(_DECODER, record)
    held = await deployment.history.span(number)
    if snapshot and (
        cursor.offset < max(snapshot.offset, 1)
        or cursor.erased_through < snapshot.erased_through
        or cursor.version < FORMAT_VERSION
    ):
        progress.note(history, OffsetRange(snapshot.offset, held.end), snapshot.offset)
        await _load(deployment, saved, table, progress)
        # A history that ends before the snapshot is of a new topic.
        offset = snapshot.offset if snapshot.offset <= held.end else 0
        await table.move(offset=offset, erased_through=snapshot.erased_through)
    elif cursor.version < FORMAT_VERSION:
        await _upgrade(deployment, number, table)
    elif snapshot is None and cursor.offset == 0:
        await table.move(erased_through=deployment.catalog.erased_through)
    elif snapshot is None:
        await table.list_all_as_unsaved()  # The state topic is new, or its first snapshot was cut short.
    await _replay(deployment, history, held, table, progress)
    return snapshot


async def _load(deployment: Deployment, saved: TopicPartition, table: StateTable, progress: Progress) -> None:
    await table.clear(deployment.layout.log_id)
    progress.note(saved, span := await deployment.log.span(saved), span.start)
    async for records in deployment.log.read(saved, span):
        latest = {record.key: record for record in records if record.key != _SNAPSHOT_KEY}
        await table.load(
            {
                key_of_id(key): (each.value and snappy_decode(each.value), each.timestamp)
                for key, each in latest.items()
            }
        )
        progress.note(saved, span, records[-1].offset + 1)
    progress.note(saved, span, span.end)


async def _replay(
    deployment: Deployment, history: TopicPartition, held: OffsetRange, table: StateTable, progress: Progress
) -> None:
    cursor, number = table.cursor, history.partition
    # An idle partition's cursor rests on a transaction marker, which is no loss.
    if 0 < cursor.offset < held.start - 1:
        logger.error(
            "retention removed history that Redis lacks",
            partition=number,
            start=cursor.offset,
            end=held.start,
        )
        metrics.LOST_OFFSETS.labels("history").inc(held.start - cursor.offset)
    unread = OffsetRange(max(cursor.offset, held.start), held.end)
    # What a later erasure covers is replayed too, so that applying it finds every memory that was published.
    async for span, episodes in deployment.history.read(number, unread, cursor.erased_through):
        loaded = await table.read(state_keys(episodes))
        loaded.update(await table.read(further_keys(loaded)))
        replay_history(episodes, states := dict(loaded))
        await table.write(span, episodes, changed_sections(loaded, states))
        metrics.REPLAYED.inc(len(episodes))
        progress.note(history, unread, span.end)
    if table.cursor.offset < held.end - 1:
        await table.move(offset=held.end)
        progress.note(history, unread, held.end)


async def _upgrade(deployment: Deployment, number: int, table: StateTable) -> None:
    """Convert state of format 1, which lists no sections and has names in any spelling. It may be repeated.

    Two spellings' statements are joined. Of any other section the normal one stays.
    """
    client: Any = deployment.redis
    own, found = table.keys.pattern.removesuffix("*:*"), set[StateKey]()
    # A respelled agent may have another home, so all partitions' keys are looked at.
    async for raw in client.scan_iter(match=StateKeys(deployment.settings, "*").pattern, count=_KEYS_AT_ONCE):
        key, is_here = StateKeys.parse(name := raw.decode()), name.startswith(own)
        normal = _respelled(key)
        if key == normal or key.section == INDEX_SECTION:
            if not is_here:
                continue
            found.add(normal)
            if key != normal:
                await _merge_index(table, key, normal)
            elif key.section == released.SECTION:
                await client.persist(name)
        elif home_partition(normal.agent_id, deployment.layout.partitions) == number:
            value, held = await client.get(name), (await table.read([normal]))[normal]
            if value and held and key.section == released.SECTION:
                held = _joined(held, value)
            await table.load({normal: (held or value, int(time.time() * 1000))})
            await client.unlink(name)
            found.add(normal)
    keys = list(found)
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        await table.list_as_unsaved(keys[start : start + _KEYS_AT_ONCE])
    await table.move(version=FORMAT_VERSION)


def _respelled(key: StateKey) -> StateKey:
    user_id = key.user_id and normal_name(key.user_id)
    return StateKey(normal_name(key.tenant), normal_name(key.agent_id), key.section, user_id, key.scope)


def _joined(*sections: bytes) -> bytes:
    records = [record for each in sections for record in decode_section(released.SECTION, 1, Any, each)[0]]
    return encode_section(1, [list(dict.fromkeys(records))])


async def _merge_index(table: StateTable, key: StateKey, normal: StateKey) -> None:
    seen, flagged, newest, days = 0, 0, 0.0, dict[bytes, list[int]]()
    for value in filter(None, (await table.read_indexes([key, normal])).values()):
        totals, fields = msgspec.msgpack.decode(value)
        counts = totals.split()
        seen, flagged, newest = seen + int(counts[0]), flagged + int(counts[1]), max(newest, float(counts[2]))
        for day, held in zip(fields[::2], fields[1::2], strict=True):
            start, end, count = map(int, held.split())
            known = days.get(day, [start, end, 0])
            days[day] = [min(start, known[0]), max(end, known[1]), count + known[2]]
    fields = [word for day, held in days.items() for word in (day, b"%d %d %d" % tuple(held))]
    merged = msgspec.msgpack.encode((b"%d %d %.3f" % (seen, flagged, newest), fields))
    await table.load({key: (None, 0), normal: (merged, 0)})
