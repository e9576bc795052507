"""A worker's state: read and written for each batch, and saved and erased between batches."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
from aiokafka import TopicPartition
from msgspec.structs import replace

from stream.memory.store import tombstones_of
from stream.runtime.compat.outbox import NO_HEADERS, Outgoing
from stream.runtime.deployment import Deployment
from stream.runtime.kafka.log import OffsetRange
from stream.runtime.processor import Batch, Written
from stream.runtime.redis.history_index import IndexRow, index_rows
from stream.runtime.redis.state_keys import INDEX_SECTION
from stream.runtime.redis.state_table import StateTable
from stream.runtime.redis.table import CursorMovedError, run_pipeline
from stream.runtime.service import together
from stream.schema.episode import AcceptedEpisode
from stream.schema.internal import Erasure
from stream.schema.memories import MemoryChange
from stream.schema.sections import MEMORY_SECTION, StateKey, States
from stream.scoring.advance import further_keys, state_keys
from stream.services.worker import metrics
from stream.services.worker.restoring import Progress, Snapshot, catch_up, changed_sections, state_records


class StateCache:
    """Two generations of sections, of which the older is dropped when the newer is full.

    The last batch's sections are always held, since the next batch is scored before Redis has them.
    """

    def __init__(self) -> None:
        self._newer: dict[StateKey, bytes | None] = {}
        self._older: dict[StateKey, bytes | None] = {}
        self._bytes = 0

    def fill(self, states: States, keys: Iterable[StateKey]) -> list[StateKey]:
        """Put the sections that are held in `states`, and return the keys of the others."""
        missing = []
        for key in keys:
            if key in self._newer:
                states[key] = self._newer[key]
            elif key in self._older:
                states[key] = self._older[key]
            else:
                missing.append(key)
        return missing

    def keep(self, states: States) -> None:
        replaced, count = list(map(self._newer.get, states)), len(self._newer)
        self._newer.update(states)
        self._bytes += _size(states.values()) - _size(replaced)
        self._bytes += _BYTES_FOR_A_KEY * (len(self._newer) - count)
        if self._bytes > _GENERATION_BYTES:
            self._older, self._newer, self._bytes = self._newer, {}, 0


def _size(sections: Iterable[bytes | None]) -> int:
    return sum(map(len, filter(None, sections)))


# A snapshot is one transaction, so its size is bounded. The time bounds what only the history holds.
_SNAPSHOT_BYTES, _SNAPSHOT_SECONDS = 24 * 2**20, 600
_SECTIONS_AT_ONCE, _BATCHES_BETWEEN_SNAPSHOTS = 2_000, 8
# At each timed snapshot, this share of the sections is checked for expiry.
_CHECKED_SHARE = 1 / 24
_GENERATION_BYTES, _BYTES_FOR_A_KEY = 64 * 2**20, 300

Episodes = Mapping[int, Sequence[AcceptedEpisode]]  # by partition
_Changes = dict[int, tuple[list[IndexRow], States]]

_encode = msgspec.json.Encoder().encode


def memory_record(change: MemoryChange) -> Outgoing:
    return change.key, _encode(change.memory) if change.memory else None, NO_HEADERS


@dataclass
class _Partition:
    table: StateTable
    snapshot: Snapshot | None
    unsaved_bytes: int = 0
    unsaved_episodes: int = 0


class Windows:
    """All the state of one task's partitions, not only the windows.

    A batch reads what the cache lacks from Redis, and writes what it changed there after its commit.
    """

    def __init__(
        self, deployment: Deployment, partitions: dict[int, _Partition], tenants: dict[int, set[str]]
    ) -> None:
        self._deployment, self._partitions, self.tenants = deployment, partitions, tenants
        self._cache = StateCache()
        # A read during a write could not know which cursor to expect, so they never overlap.
        self._lock = asyncio.Lock()
        # Nothing says how much the last owner left unsaved, so that is saved first.
        self._due, self._due_at = set(partitions), time.monotonic() + _SNAPSHOT_SECONDS
        self._last_batch = 0

    @classmethod
    async def open(
        cls, deployment: Deployment, numbers: Iterable[int], report: Callable[[str], None] = lambda _: None
    ) -> "Windows":
        """Restore the partitions, and tell `report` how far that has come."""
        tables = {each: StateTable(deployment.settings, deployment.redis, each) for each in numbers}
        progress = Progress(report)
        snapshots = await together(catch_up(deployment, *each, progress) for each in tables.items())
        metrics.RESTORING.set(0)
        partitions = dict(zip(tables, map(_Partition, tables.values(), snapshots), strict=True))
        return cls(
            deployment, partitions, {number: await table.tenants() for number, table in tables.items()}
        )

    async def check(self) -> None:
        """Raise CursorMovedError if Redis is not as it was left, so that an idle worker notices too."""
        await self._fetch({number: [] for number in self._partitions})

    async def read(self, episodes: Episodes) -> States:
        """Return the sections of state that these episodes need."""
        states = await self._read({number: state_keys(own) for number, own in episodes.items()})
        if further := further_keys(states):
            homes = {each.agent_id: number for number, own in episodes.items() for each in own}
            keys: dict[int, list[StateKey]] = {}
            for key in further:
                keys.setdefault(homes[key.agent_id], []).append(key)
            states.update(await self._read(keys))
        return states

    def write_after_commit(self, batch: Batch, histories: Episodes, loaded: States, states: States) -> None:
        """Have the batch's commit write the sections that its episodes changed from `loaded` to `states`."""
        self._cache.keep(states)
        if not histories:
            return
        self._last_batch = sum(map(len, histories.values()))
        for home, own in histories.items():
            self._partitions[home].unsaved_episodes += len(own)
        changes: _Changes = {number: (index_rows(own), {}) for number, own in histories.items()}
        homes = {each.agent_id: number for number, own in histories.items() for each in own}
        for key, value in changed_sections(loaded, states).items():
            if (number := homes.get(key.agent_id)) is not None:
                changes[number][1][key] = value
        batch.before_commit = partial(self._check_history, changes)
        batch.write_table = partial(self._write, changes)

    def has_upkeep(self) -> bool:
        """Say whether a snapshot or an erasure is due."""
        erased_through = self._deployment.catalog.erased_through
        return bool(
            self._due
            or self._room() <= 0
            or time.monotonic() >= self._due_at
            or any(each.table.cursor.erased_through < erased_through for each in self._partitions.values())
        )

    async def upkeep(self, batch: Batch) -> None:
        """Add to the batch as much of the snapshots and erasures that are due as fits one transaction."""
        await self._schedule()
        steps: dict[int, tuple[States, Snapshot | None]] = {}
        size = 0
        for number in self._partitions:
            if size >= _SNAPSHOT_BYTES // 2:
                break
            if step := await (self._save(number) if number in self._due else self._erase(batch, number)):
                steps[number] = step
                batch.publish(self._deployment.topics.state, number, state_records(*step))
                size += sum([100 + len(value or b"") for value in step[0].values()])

        async def note_saved(_: Written) -> None:
            for number, (sections, snapshot) in steps.items():
                partition = self._partitions[number]
                await partition.table.note_saved(
                    sections, (snapshot or partition.table.cursor).erased_through
                )
                partition.snapshot = snapshot or partition.snapshot
                if erased := [
                    key.tenant
                    for key, value in sections.items()
                    if key.section == INDEX_SECTION and not value
                ]:
                    self.tenants[number].difference_update(erased)

        batch.write_table = note_saved

    async def _schedule(self) -> None:
        if time.monotonic() >= self._due_at:
            self._due, self._due_at = set(self._partitions), time.monotonic() + _SNAPSHOT_SECONDS
            for partition in self._partitions.values():
                self._cache.keep(dict.fromkeys(await partition.table.find_expired(_CHECKED_SHARE)))
        if (room := self._room()) <= 0:
            # Scoring waits for a snapshot, so only enough partitions are saved to make room for a while.
            for number in sorted(self._partitions, key=lambda each: -self._partitions[each].unsaved_episodes):
                if room <= _BATCHES_BETWEEN_SNAPSHOTS * self._last_batch:
                    self._due.add(number)
                    room += self._partitions[number].unsaved_episodes

    def _room(self) -> int:
        """Return how many more episodes may be scored before a snapshot."""
        unsaved = sum([each.unsaved_episodes for each in self._partitions.values()])
        return self._deployment.settings.snapshot_episodes - unsaved

    async def _save(self, number: int) -> tuple[States, Snapshot | None] | None:
        """Return the sections that changed since the last snapshot, and the new snapshot."""
        partition = self._partitions[number]
        table, cursor = partition.table, partition.table.cursor
        # The first snapshot may be of any size. It takes several transactions, and counts once it is whole.
        keys = await table.unsaved(None if partition.snapshot else _SECTIONS_AT_ONCE)
        sections = await self._read({number: [key for key in keys if key.section != INDEX_SECTION]})
        sections.update(await table.read_indexes([key for key in keys if key.section == INDEX_SECTION]))
        if not partition.snapshot and len(keys) == _SECTIONS_AT_ONCE:
            return sections, None
        self._due.discard(number)
        partition.unsaved_bytes = partition.unsaved_episodes = 0
        snapshot = Snapshot(offset=cursor.offset, erased_through=cursor.erased_through)
        return (sections, snapshot) if sections or snapshot != partition.snapshot else None

    async def _erase(self, batch: Batch, number: int) -> tuple[States, Snapshot | None] | None:
        """Return the next sections to delete for erasures, and publish their memories' tombstones."""
        partition = self._partitions[number]
        assert partition.snapshot
        keys: list[StateKey] = []
        done: Erasure | None = None
        for erasure in self._deployment.catalog.erasures_after(partition.table.cursor.erased_through):
            if keys := await partition.table.covered_by(erasure, _SECTIONS_AT_ONCE):
                break
            done = erasure
        if not (keys or done):
            return None
        sections = await self._read({number: [key for key in keys if key.section == MEMORY_SECTION]})
        batch.publish(self._deployment.topics.memories, number, map(memory_record, tombstones_of(sections)))
        self._cache.keep(deleted := dict.fromkeys(keys))
        return deleted, replace(partition.snapshot, erased_through=done.at) if done else partition.snapshot

    async def _read(self, keys: Mapping[int, Sequence[StateKey]]) -> States:
        states: States = {}
        missing = {number: self._cache.fill(states, own) for number, own in keys.items()}
        if missing := {number: own for number, own in missing.items() if own}:
            for own, values in zip(missing.values(), await self._fetch(missing), strict=True):
                states.update(zip(own, values, strict=True))
        return states

    async def _fetch(self, keys: Mapping[int, Sequence[StateKey]]) -> list[list[bytes | None]]:
        calls = [self._partitions[number].table.read_call(own) for number, own in keys.items()]
        async with self._lock:
            return await run_pipeline(self._deployment.redis, calls)

    def _check_history(self, changes: _Changes, written: Written) -> None:
        if any(
            self._span(written, each).start < self._partitions[each].table.cursor.offset for each in changes
        ):
            raise CursorMovedError  # The history topic was recreated, which `catch_up` then reports.

    async def _write(self, changes: _Changes, written: Written) -> None:
        calls = [
            self._partitions[number].table.write_call(self._span(written, number), rows, sections)
            for number, (rows, sections) in changes.items()
        ]
        async with self._lock:
            sizes = await run_pipeline(self._deployment.redis, calls)
        for number, size in zip(changes, sizes, strict=True):
            self._partitions[number].unsaved_bytes += size
            if self._partitions[number].unsaved_bytes >= _SNAPSHOT_BYTES:
                self._due.add(number)

    def _span(self, written: Written, number: int) -> OffsetRange:
        return written[TopicPartition(self._deployment.topics.history, number)]
