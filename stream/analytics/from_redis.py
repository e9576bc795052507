"""Carries over what earlier releases kept of the analytics in Redis, in their formats 2 and 3.

Redis held sums, counts of incidents, and a few fields of top episodes, of incidents' examples and of recent
ticks. The sums are kept. The rest stands in for the whole records until Kafka gives those, if it still can.
"""

import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace
from redis.asyncio import Redis

from stream.analytics import episodes, totals, writer
from stream.analytics.entries import (
    EXAMPLE,
    LISTED,
    EpisodeRow,
    ScoredIn,
    SignalIn,
    TickIn,
    TickRow,
    label_id,
    time_of,
)
from stream.analytics.incidents import Tallies, TallyKey
from stream.analytics.tables import DAY, DONE, MILLION, SLOT, id_of, replace_rows, rows_with
from stream.runtime.kafka.checkpoints import by_partition
from stream.runtime.redis.connection import key_prefix
from stream.schema.episode import normal_name, normalise_names
from stream.schema.internal import Erasure, Position
from stream.schema.outputs import Depth, NoveltyBreakdown, Source
from stream.schema.versions import ForeignDataError, decode_versioned
from stream.settings import Settings

# A block is twelve hours. `ms` counts from its start, and `offset` is in the scored topic.
_BLOCK_SLOTS, _MS = 48, 10**6
_ROW = np.dtype([("ms", "<u4"), ("agent", "<u8"), ("offset", "<u8"), ("scores", "<u4", 6)])
_CELL = np.dtype([("slot", "u1"), ("hundredth", "u1"), ("count", "<u4"), ("sums", "<u8", 6)])
# A summary is this header, its top rows, and its cells.
_HEADER = np.dtype([("lengths", "<u4", 101), ("counts", "<u4", _BLOCK_SLOTS), ("leaders", "<u4")])


class RedisCursor(Struct):
    version: int
    positions: list[Position] = []
    # By partition of the scored topic, the offset up to which format 2 had made the sums.
    summarised: dict[int, int] = {}

    def going_on(self, starts: list[Position], scored_topic: str) -> tuple[list[Position], list[Position]]:
        """Return where to read from in place of `starts`, and before which positions Redis has counted."""
        own, positions, counted = by_partition(self.positions), by_partition(starts), []
        for partition in own.keys() & positions.keys():
            at = own[partition]
            summed = self.summarised.get(at.partition, 0) if at.topic == scored_topic else 0
            positions[partition] = replace(at, offset=min(at.offset, positions[partition].offset))
            counted.append(replace(at, offset=max(at.offset, summed)))
        return list(positions.values()), counted


class _Text(Struct, array_like=True):
    published_ms: int
    id: str
    agent_id: str
    content: str
    reason: str
    primary_source: Source
    user_id: str | None = None
    incident: str | None = None


class _Tick(Struct, array_like=True):
    published_ms: int
    created_at: datetime
    novelty_level: float
    reflection_depth: Depth
    signal_types: list[str]
    user_id: str | None = None


_Example = tuple[int, str, str]  # ms, agent and id
# A title; by slot a count, the highest surprise, the first example and the last ms; agents; the earliest.
_Tally = tuple[str, dict[int, tuple[int, float, _Example, int]], dict[str, int], list[_Example]]


class RedisBlock(NamedTuple):
    """What Redis held of one agent's twelve hours."""

    key: str
    tenant: str
    agent_id: str
    start: int  # its first key
    written_ms: int
    rows: bytes
    summaries: dict[str, bytes]
    texts: dict[bytes, bytes]
    incidents: bytes
    recent_ticks: list[bytes]  # given with one of the agent's blocks


class RedisAnalytics:
    def __init__(self, settings: Settings, redis: Redis, log_id: str) -> None:
        self._redis: Any = redis
        self._prefix = f"{key_prefix(settings, 'analytics')}{log_id}:"
        self._lifetime_ms = int(settings.analytics_days * DAY / _MS)

    async def cursor(self) -> RedisCursor | None:
        """Return how far Redis had counted, or None if it has nothing that can be carried over."""
        raw, what = await self._redis.get(f"{self._prefix}cursor"), "the analytics' cursor in Redis"
        try:
            cursor = decode_versioned(msgspec.json.Decoder(RedisCursor), raw, what, 3, "version")
        except ForeignDataError:
            return None
        return cursor if cursor.version >= 2 and cursor.positions else None

    async def applied_erasures(self) -> list[Erasure]:
        found = []
        for name, at in (await self._redis.hgetall(f"{self._prefix}erased")).items():
            tenant, agent_id, *person = msgspec.json.decode(name)
            user_id = person[0] if person else None
            found.append(
                normalise_names(Erasure(tenant=tenant, agent_id=agent_id, user_id=user_id, at=float(at)))
            )
        return found

    async def blocks(self) -> AsyncIterator[RedisBlock]:
        redis, with_ticks = self._redis, set()
        for listing in await self._find("tenant:*:all:*:details"):
            of_tenant, _, number, _ = listing.rsplit(":", 3)
            tenant = normal_name(unquote(of_tenant.rpartition(":")[2]))
            for agent, agent_id in sorted((await redis.hgetall(listing)).items()):
                of_agent = f"{of_tenant}:{agent.decode()}"
                key = f"{of_agent}:{number}"
                names = "rows", "surprise", "novelty", "incidents"
                rows, surprise, novelty, incidents = await redis.mget([f"{key}:{name}" for name in names])
                left_ms = await redis.pttl(f"{key}:details")
                age_ms = max(self._lifetime_ms - left_ms, 0) if left_ms >= 0 else 0
                yield RedisBlock(
                    key,
                    tenant,
                    normal_name(agent_id.decode()),
                    int(number) * _BLOCK_SLOTS * SLOT,
                    int(time.time() * 1000) - age_ms,
                    rows or b"",
                    {"surprise": surprise, "novelty": novelty},
                    await redis.hgetall(f"{key}:details"),
                    incidents,
                    [] if of_agent in with_ticks else await redis.lrange(f"{of_agent}:ticks", 0, -1),
                )
                with_ticks.add(of_agent)

    async def delete(self) -> None:
        """Delete every key. The cursor goes first, so that nobody carries over a part."""
        await self._redis.unlink(f"{self._prefix}cursor")
        keys = await self._find("*")
        for start in range(0, len(keys), 1_000):
            await self._redis.unlink(*keys[start : start + 1_000])

    async def _find(self, pattern: str) -> list[str]:
        return sorted({key.decode() async for key in self._redis.scan_iter(self._prefix + pattern, 5_000)})


def carry_over(connection: sa.Connection, block: RedisBlock) -> None:
    """Store a block, unless that has been done."""
    step = id_of(block.key)
    if rows_with(connection, DONE, [step]):
        return
    replace_rows(connection, DONE, [], [(step, 0)])
    added, listed = _sums_and_top_rows(block)
    if not added["surprise"][0]:
        return
    totals.add_cells(connection, added)
    writer.note_activity(connection, [(block.tenant, block.agent_id, block.start // DAY, block.written_ms)])
    incidents = msgspec.msgpack.decode(block.incidents, type=dict[str, _Tally]) if block.incidents else {}
    rows = _stand_ins(block, listed, incidents)
    episodes.add_episodes(connection, rows)
    tallies = Tallies(connection)
    tallies.add(rows)
    _count_incidents(tallies, block, incidents)
    tallies.save()
    episodes.add_ticks(connection, [_tick(block, raw) for raw in block.recent_ticks])


def _sums_and_top_rows(block: RedisBlock) -> tuple[dict[str, tuple[list[totals.Place], totals.Numbers]], Any]:
    tenant, agent = id_of(block.tenant, None), id_of(block.tenant, block.agent_id)
    unfolded = np.frombuffer(block.rows, _ROW)
    added, listed = {}, [unfolded]
    for measure, cells in totals.cells_of(unfolded["scores"].astype(np.int64)).items():
        raw = block.summaries[measure] or bytes(_HEADER.itemsize)
        top = np.frombuffer(raw, _ROW, np.frombuffer(raw, _HEADER, 1)["leaders"][0], _HEADER.itemsize)
        folded = np.frombuffer(raw, _CELL, offset=_HEADER.itemsize + top.nbytes)
        slots = [*(unfolded["ms"] // (SLOT // _MS)).tolist(), *folded["slot"].tolist()]
        sums = np.column_stack([folded[name].astype(np.int64) for name in ("hundredth", "count", "sums")])
        places = [(tenant, agent, block.start // SLOT + slot) for slot in slots]
        added[measure] = places, np.concatenate([cells, sums])
        listed.append(top)
    return added, np.concatenate(listed)


def _count_incidents(tallies: Tallies, block: RedisBlock, incidents: dict[str, _Tally]) -> None:
    scopes = id_of(block.tenant, block.agent_id), id_of(block.tenant, None)
    counted: list[tuple[TallyKey, Any]] = []
    for incident, (_, by_slot, _, _) in incidents.items():
        number = label_id("incident", block.tenant, incident) or 0
        for slot, figures in by_slot.items():
            keys = TallyKey(*scopes, block.start // SLOT + slot, number).with_tenant()
            counted += [(key, figures) for key in keys]
    held = tallies.load([key for key, _ in counted])
    for key, (count, surprise, _, last_ms) in counted:
        held[key].carried += count
        held[key].peak = max(held[key].peak, round(surprise * MILLION))
        held[key].last = max(held[key].last, block.start + last_ms * _MS)


def _stand_ins(block: RedisBlock, listed: Any, incidents: dict[str, _Tally]) -> list[EpisodeRow]:
    def row(ms: int, text: _Text, scores: list[int], kind: int) -> EpisodeRow:
        surprise, novelty, *parts = (each / MILLION for each in scores)
        scored = ScoredIn(
            text.content,
            novelty,
            NoveltyBreakdown(*parts),
            text.primary_source,
            surprise,
            text.reason,
            incident=text.incident,
            incident_title=incidents[text.incident][0] if text.incident in incidents else None,
            schema_version=1,
            id=text.id,
            tenant=block.tenant,
            agent_id=block.agent_id,
            created_at=time_of(block.start + ms * _MS),
            user_id=text.user_id,
        )
        return EpisodeRow.of(scored, msgspec.json.encode(scored), text.published_ms, kind)

    rows, known = [], set()
    places = zip(listed["ms"].tolist(), listed["scores"].tolist(), strict=True)
    for offset, (ms, scores) in sorted(dict(zip(listed["offset"].tolist(), places, strict=True)).items()):
        if raw := block.texts.get(b"%d" % offset):
            text = msgspec.msgpack.decode(raw, type=_Text)
            rows.append(row(ms, text, scores, LISTED))
            known.add((ms, text.id))
    for incident, (_, by_slot, _, earliest) in incidents.items():
        for ms, _, id in sorted({*earliest, *(first for _, _, first, _ in by_slot.values())}):
            if (ms, id) not in known:
                rows.append(row(ms, _Text(0, id, "", "", "", "semantic", None, incident), [0] * 6, EXAMPLE))
                rows[-1].person = writer.unknown_person(block.tenant)
    return rows


def _tick(block: RedisBlock, raw: bytes) -> TickRow:
    held = msgspec.msgpack.decode(raw, type=_Tick)
    tick = TickIn(
        held.novelty_level,
        held.reflection_depth,
        list(map(SignalIn, held.signal_types)),
        schema_version=1,
        id="",
        tenant=block.tenant,
        agent_id=block.agent_id,
        created_at=held.created_at,
        user_id=held.user_id,
    )
    return replace(TickRow.of(tick, msgspec.json.encode(tick), held.published_ms), name=None)
