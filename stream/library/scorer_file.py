"""What a `Scorer` keeps between calls, in a SQLite file. Each call is one transaction."""

import weakref
from collections import UserDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from stream.library.scorer import Storage
from stream.library.scoring import Learner, LearningProgress
from stream.library.spool import Spool
from stream.recall.requests import Owner
from stream.recall.search import Recall
from stream.recall.table import REVISIONS, erase_memories, read_statuses, write_memories
from stream.runtime.database import Database
from stream.schema.memories import Memory, MemoryChange, MemoryStatus
from stream.schema.sections import StateKey, pack, unpack
from stream.scoring.baseline import decode_baselines, encode_baselines

_REVISIONS = Path(__file__).with_name("migrations") / "scorer"
_CACHED_SECTIONS = 5_000


def _table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(f"scorer_{name}", *map(sa.column, columns))


_STATES = _table("states", *StateKey.__struct_fields__, "value")
_PROGRESS = _table("progress", "tenant", "progress")
_BASELINES = _table("baselines", "tenant", "version", "baseline")
_COUNTS = _table("counts", "given", "commits")
_IS_KEY = [_STATES.c[name] == sa.bindparam(name) for name in StateKey.__struct_fields__]
_READ_STATE, _DELETE_STATE = sa.select(_STATES.c.value).where(*_IS_KEY), _STATES.delete().where(*_IS_KEY)


class MemoryStore:
    """Memories in SQLite, of which a removed one leaves no copy behind. It is not thread-safe."""

    def __init__(self, where: str | Path) -> None:
        self.database, self._recall = Database(where), Recall()
        self.database.migrate(REVISIONS)
        self._connection: sa.Connection | None = None
        self._has_removed = False

    @property
    def connection(self) -> sa.Connection:
        """Return the connection of the transaction in progress."""
        assert self._connection is not None
        return self._connection

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Begin a transaction, or join the one in progress."""
        if self._connection is not None:
            yield self._connection
            return
        try:
            with self.database.writing() as self._connection:
                yield self._connection
        finally:
            self._connection = None
        if self._has_removed:
            self._recall.clear()
            self.database.purge_log()
            self._has_removed = False

    def write(self, changes: Sequence[MemoryChange]) -> list[Memory]:
        """Apply the changes, and return the memories that they removed."""
        with self.transaction() as connection:
            removed = write_memories(connection, changes)
            self._has_removed |= bool(removed)
        return removed

    def erase(self, person: Owner) -> None:
        with self.transaction() as connection:
            erase_memories(connection, person.tenant, person.agent_id, person.user_id)
            self._has_removed = True

    def recall(self, owner: Owner, query: str | None, limit: int, history: bool) -> list[Memory]:
        with self.database.reading() as connection:
            return self._recall.search(connection, owner, query, limit, history)

    def status_of(self, beside: Memory, id: str) -> MemoryStatus | None:
        """Return the status of a memory of the same person and agent, or None if there is none."""
        with self.database.reading() as connection:
            return read_statuses(connection, beside.tenant, [(beside.agent_id, beside.user_id, id)])[0]


class ScorerFile(Storage):
    """The file is the truth. What is cached of it is dropped after a failed call or another process's."""

    states: "_StoredStates"

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._store = store = MemoryStore(path)
        store.database.migrate(_REVISIONS)
        weakref.finalize(self, store.database.close)
        self.states = _StoredStates(store)
        self.history = Spool(lambda statement, values: store.connection.exec_driver_sql(statement, values))
        self._commits: int | None = None  # the file's count of them, as of this cache

    def close(self) -> None:
        self._store.database.close()

    @contextmanager
    def changing(self, learner: Learner) -> Iterator[None]:
        known, self._commits = self._commits, None
        with self._store.transaction() as connection:
            self.given, commits = connection.execute(_COUNTS.select()).one()
            if commits != known or len(self.states) > _CACHED_SECTIONS:
                self.states.drop_cache()
            if commits != known:
                self._load(connection, learner)
            seen = {name: each.seen for name, each in learner.progress.items()}
            baselines = dict(learner.baselines)
            yield
            self.states.save()
            progress = [
                (name, pack(each)) for name, each in learner.progress.items() if each.seen != seen.get(name)
            ]
            _put(connection, _PROGRESS, progress)
            for name, baseline in learner.baselines.items():
                if baseline is not baselines.get(name):
                    _put(connection, _BASELINES, [(name, baseline.version, encode_baselines([baseline]))])
                    learner.drop_outdated(name)
            connection.execute(_COUNTS.update(), {"given": self.given, "commits": commits + 1})
        self._commits = commits + 1

    def write_memories(self, changes: Sequence[MemoryChange]) -> list[Memory]:
        return self._store.write(changes)

    def erase(self, person: Owner) -> None:
        self._store.erase(person)
        own = _STATES.delete().filter_by(tenant=person.tenant, user_id=person.user_id)
        self._store.connection.execute(own.filter_by(agent_id=person.agent_id) if person.agent_id else own)
        self.states.drop_cache()

    def _load(self, connection: sa.Connection, learner: Learner) -> None:
        rows = connection.execute(_PROGRESS.select())
        learner.progress = {tenant: unpack(progress, LearningProgress) for tenant, progress in rows}
        cached = {(tenant, each.version): each for tenant, each in learner.baselines.items()}
        learner.baselines.clear()
        for tenant, version in connection.execute(sa.select(_BASELINES.c.tenant, _BASELINES.c.version)).all():
            read = sa.select(_BASELINES.c.baseline).filter_by(tenant=tenant)
            learner.baselines[tenant] = (
                cached.get((tenant, version)) or decode_baselines(connection.execute(read).scalar_one())[0]
            )


class _StoredStates(UserDict[StateKey, bytes | None]):
    """Sections that are read from the file at their first use."""

    def __init__(self, store: MemoryStore) -> None:
        super().__init__()
        self._store, self._changed = store, set[StateKey]()

    def __contains__(self, key: object) -> bool:
        return True  # An absent section reads as None.

    def __missing__(self, key: StateKey) -> bytes | None:
        return self.data.setdefault(key, self._store.connection.scalar(_READ_STATE, _columns(key)))

    def __setitem__(self, key: StateKey, section: bytes | None) -> None:
        if key not in self.data or self.data[key] != section:
            self.data[key] = section
            self._changed.add(key)

    def drop_cache(self) -> None:
        self.data.clear()
        self._changed.clear()

    def save(self) -> None:
        kept = [(*_columns(key).values(), self[key]) for key in self._changed if self[key] is not None]
        _put(self._store.connection, _STATES, kept)
        if deleted := [_columns(key) for key in self._changed if self[key] is None]:
            self._store.connection.execute(_DELETE_STATE, deleted)
        self._changed.clear()


def _columns(key: StateKey) -> dict[str, str]:
    return {**msgspec.structs.asdict(key), "user_id": key.user_id or ""}


def _put(connection: sa.Connection, table: sa.TableClause, rows: Sequence[Sequence[Any]]) -> None:
    """Write whole rows, in place of those that have their keys."""
    if rows:
        named = [dict(zip(table.c.keys(), row, strict=True)) for row in rows]
        connection.execute(table.insert().prefix_with("OR REPLACE"), named)
