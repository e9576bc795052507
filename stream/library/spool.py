"""A spool keeps episodes in SQLite, so that history is trained on by time however it arrived."""

import sqlite3
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Any

import msgspec

from stream.errors import SurpriseError
from stream.library.intake import BATCH_BYTES, BATCH_SIZE
from stream.schema.episode import AcceptedEpisode
from stream.scoring.spaces import Space, space_of
from stream.scoring.training.schedule import DayCounts, day_number

# A scorer's file has the same table, from its migrations.
_TEMPORARY_TABLE = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -8192;
    CREATE TABLE scorer_history (number INTEGER PRIMARY KEY, tenant, time, model, dimension, record);
    CREATE INDEX scorer_history_by_time ON scorer_history (tenant, time);
"""

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(AcceptedEpisode).decode

# It runs a statement with its values, and returns the cursor.
Execute = Callable[[str, tuple[Any, ...]], Any]


class Spool:
    """The episodes of any number of tenants, in the database of `execute` or else in a temporary file."""

    def __init__(self, execute: Execute | None = None) -> None:
        self._execute = execute or _temporary_database()
        self._pinned: list[int] = []
        self.size = 0  # the bytes that were added

    def add(self, episode: AcceptedEpisode, *, pinned: bool = False, raw: bytes = b"") -> None:
        """Store an episode, or in its place `raw`, for `stored`. A pinned one is read however old it is.

        Episodes are numbered from 1, as they are added.
        """
        raw, space = raw or _encode(episode), space_of(episode) or (None, None)
        row = episode.tenant, episode.created_at.timestamp(), *space, raw
        number = self._execute("INSERT INTO scorer_history VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
        self.size += len(raw)
        if pinned:
            self._pinned.append(number)

    def remove(self, tenant: str, unwanted: Callable[[AcceptedEpisode], bool]) -> None:
        numbers = [number for _, number, raw in self.stored(tenant, -inf) if unwanted(_decode(raw))]
        self._execute(f"DELETE FROM scorer_history WHERE number IN ({_listed(numbers)})", ())

    def remove_before(self, tenant: str, time: float) -> None:
        self._execute("DELETE FROM scorer_history WHERE tenant = ? AND time < ?", (tenant, time))

    def counts(self) -> dict[str, int]:
        """Return how many episodes each tenant has, in the order in which the tenants came."""
        query = "SELECT tenant, count(*) FROM scorer_history GROUP BY tenant ORDER BY min(number)"
        return dict(self._execute(query, ()).fetchall())

    def days(self, tenant: str) -> DayCounts:
        return Counter(day_number(time) for (time,) in self._select("time", tenant))

    def start_of_newest(self, tenant: str, count: int) -> float:
        """Return the time from which the tenant has its `count` newest episodes."""
        return float(min(self._select("time", tenant, "ORDER BY time DESC LIMIT ?", count))[0])

    def commonest_space(self, tenant: str) -> Space | None:
        commonest = "AND dimension > 0 GROUP BY model, dimension ORDER BY count(*) DESC, min(number) LIMIT 1"
        found = [Space(*row) for row in self._select("model, dimension", tenant, commonest)]
        return found[0] if found else None

    def stored(self, tenant: str, since: float) -> Iterator[tuple[float, int, bytes]]:
        """Yield each episode's time, number and bytes in order of time, with ties in order of arrival."""
        # The + keeps SQLite from finding the pinned rows apart, after which it would sort whole records.
        wanted = f"AND (time >= ? OR +number IN ({_listed(self._pinned)})) ORDER BY time, number"
        yield from self._select("time, number, record", tenant, wanted, since)

    def read(self, tenant: str, since: float) -> Iterator[dict[int, AcceptedEpisode]]:
        """Yield batches of episodes in that order, each by its number."""
        batch, size = {}, 0
        for _, number, raw in self.stored(tenant, since):
            batch[number] = _decode(raw)
            size += len(raw)
            if len(batch) == BATCH_SIZE or size >= BATCH_BYTES:
                yield batch
                batch, size = {}, 0
        if batch:
            yield batch

    def _select(self, columns: str, tenant: str, rest: str = "", *values: Any) -> Any:
        query = f"SELECT {columns} FROM scorer_history WHERE tenant = ? {rest}"
        return self._execute(query, (tenant, *values))


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def _temporary_database() -> Execute:
    """Open a database without a name, which SQLite keeps in memory while it is small, and deletes itself."""
    connection = sqlite3.connect("", check_same_thread=False)
    connection.executescript(_TEMPORARY_TABLE)

    def execute(statement: str, values: tuple[Any, ...]) -> sqlite3.Cursor:
        try:
            return connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise SurpriseError(
                f"Cannot write a temporary file: {error}. Set TMPDIR to a writable folder with room."
            ) from None

    weakref.finalize(execute, connection.close)
    return execute
