"""The `Scorer` and `train`."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stream.errors import RejectedError, SurpriseError
from stream.ingest.files import FileRecord
from stream.library.intake import BadRecord
from stream.library.labels import decode_labels
from stream.library.scoring import Learner, OfflineScoring
from stream.library.spool import Spool
from stream.library.training import train_records
from stream.recall.requests import Owner, correcting, correction_of
from stream.schema.decoding import EpisodeLike, encode_episode
from stream.schema.episode import Episode
from stream.schema.memories import Memory, MemoryChange, MemoryStatus
from stream.schema.outputs import Scored, Tick
from stream.schema.sections import States
from stream.scoring.baseline import Baseline
from stream.scoring.engine import Engine
from stream.settings import Settings

if TYPE_CHECKING:
    from stream.library.scorer_file import MemoryStore


@dataclass
class Results:
    """The results of one call. `scored` and `ticks` line up, in the order of the input."""

    scored: list[Scored] = field(default_factory=list)
    ticks: list[Tick] = field(default_factory=list)
    rejected: list[tuple[int, RejectedError]] = field(default_factory=list)  # with its index in the input
    repeats: int = 0


class Scorer:
    """A scorer of episodes in this process, which keeps agents' state and people's memories between calls.

    Without `baselines` it learns them as it reads. With `path`, all that it keeps lasts in that SQLite file.
    Threads may share a scorer, and processes a file. Their calls take turns.
    """

    def __init__(
        self,
        baselines: Iterable[Baseline] | None = None,
        *,
        settings: Settings | None = None,
        path: str | PathLike[str] | None = None,
    ) -> None:
        if isinstance(baselines, str | PathLike):
            raise TypeError("expected baselines, not a file; write Scorer(path=...), or use load_baselines")
        settings = settings or Settings()
        self._storage = storage = _open_storage(path)
        self._learner = Learner(settings, storage.history)
        self._scoring = OfflineScoring(
            Engine(settings),
            self._learner if baselines is None else {baseline.tenant: baseline for baseline in baselines},
            storage.states,
        )
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file, which then holds everything by itself. Nothing is lost without this."""
        with self._lock:
            self._storage.close()

    @property
    def baselines(self) -> list[Baseline]:
        """Return the baseline in use for each tenant."""
        with self._lock, self._storage.changing(self._learner):
            return list(self._scoring.baselines.values())

    def score(self, episodes: Iterable[EpisodeLike]) -> Results:
        """Score the episodes. A bad one is listed in `rejected`, and the others are still scored."""
        results, records = Results(), list(_numbered(episodes, 0))
        with self._lock, self._storage.changing(self._learner):
            # An episode without an id is named by its place among all that this scorer or file was given.
            first = self._storage.given + 1
            self._storage.given += len(records)
            for batch in self._scoring.score(each._replace(line=first + each.line) for each in records):
                results.scored += batch.scored
                results.ticks += batch.ticks
                results.rejected += [(record.line - first, error) for record, error in batch.bad]
                results.repeats += batch.repeats
                forgotten = self._storage.write_memories(batch.memories)
                by_owner = {
                    (each.tenant, each.agent_id, each.user_id, each.session_id): each for each in forgotten
                }
                for memory in by_owner.values():
                    self._learner.forget(memory)
        return results

    def score_one(self, episode: EpisodeLike) -> tuple[Scored, Tick]:
        """Score one episode. Raise RejectedError for a bad one, and SurpriseError for a repeated id."""
        # Once scored, a later message would count as known, though the caller never saw its statements.
        further = [each for each, _, _ in next(_numbered([episode], 0)).unpack()[1:]]
        if any(isinstance(each, Episode) and each.role != "tool" for each in further):
            raise SurpriseError("this holds several messages; give it to `score`, in a list")
        results = self.score([episode])
        if results.rejected:
            raise results.rejected[0][1]
        if results.repeats and not results.scored:
            raise SurpriseError("this agent sent an episode with the same id before; give each its own id")
        if not results.scored:
            raise SurpriseError("this holds nothing to score; `score` passes over such records")
        return results.scored[0], results.ticks[0]

    def recall(
        self,
        q: str | None = None,
        *,
        user_id: str | int | None = None,
        agent_id: str | int | None = None,
        tenant: str | int | None = None,
        session_id: str | int | None = None,
        limit: int = 10,
        history: bool = False,
    ) -> list[Memory]:
        """Return a person's current memories, the most relevant to `q` first, or those most worth knowing.

        Without `agent_id` they are those of all agents. Without `user_id` they are those of episodes that
        had none, in that session or in none. `history` adds the replaced and deleted ones.
        """
        if limit < 1:
            raise SurpriseError(f"limit: give 1 or more, not {limit}")
        owner = Owner.named(tenant, agent_id, user_id, session_id)
        with self._lock:
            return self._storage.memories().recall(owner, q, limit, history)

    def correct(
        self, memory: Memory, status: MemoryStatus | None = None, *, replaced_by: str | None = None
    ) -> None:
        """Delete, restore or replace a memory. With or without a `status`, its conflicts are settled."""
        if not isinstance(memory, Memory):
            raise TypeError("expected a Memory, as `recall` gives it")
        correction = correction_of(memory.id, status, replaced_by)
        with self._lock:
            memories = self._storage.memories()
            if not memories.status_of(memory, memory.id):
                raise SurpriseError("this memory is not there; it may have been forgotten or erased")
            if replaced_by and memories.status_of(memory, replaced_by) != "current":
                raise SurpriseError("replaced_by: give the id of a current memory of this person and agent")
        self.score_one(correcting(memory, correction))

    def erase(
        self, *, user_id: str | int, agent_id: str | int | None = None, tenant: str | int | None = None
    ) -> None:
        """Remove a person's memories, state and episodes for good. Without `agent_id`, for all agents."""
        owner = Owner.named(tenant, agent_id, user_id)
        if owner.user_id is None:
            raise SurpriseError("user_id: name the person to erase")
        with self._lock, self._storage.changing(self._learner):
            self._storage.erase(owner)
            self._learner.erase(owner.tenant, owner.agent_id, owner.user_id)


class Storage:
    """State in a dict, history in a temporary file, and memories in a database in this process's memory."""

    def __init__(self) -> None:
        self.given = 0  # records, good or bad
        self.states: States = {}
        self.history = Spool()
        self._unwritten: list[MemoryChange] = []

    def close(self) -> None:
        pass

    @contextmanager
    def changing(self, learner: Learner) -> Iterator[None]:
        """Enclose all that one call changes."""
        yield

    def write_memories(self, changes: Sequence[MemoryChange]) -> list[Memory]:
        """Apply the changes, and return the memories that were forgotten."""
        self._unwritten += changes
        return [] if all(change.memory for change in changes) else self._flush()

    def memories(self) -> "MemoryStore":
        self._flush()
        return self._store

    def erase(self, person: Owner) -> None:
        self.memories().erase(person)
        theirs = [key for key in self.states if (key.tenant, key.user_id) == (person.tenant, person.user_id)]
        for key in theirs:
            if person.agent_id in (None, key.agent_id):
                del self.states[key]

    @cached_property
    def _store(self) -> "MemoryStore":
        from stream.library.scorer_file import MemoryStore

        return MemoryStore(":memory:")

    def _flush(self) -> list[Memory]:
        changes, self._unwritten = self._unwritten, []
        return self._store.write(changes) if changes else []


def _open_storage(path: str | PathLike[str] | None) -> Storage:
    if path is None:
        return Storage()
    # A scorer that has no file and never recalls is spared the import of SQLAlchemy.
    from stream.library.scorer_file import ScorerFile

    return ScorerFile(Path(path))


def train(
    history: Iterable[EpisodeLike],
    *,
    labels: Iterable[Mapping[str, Any]] = (),
    settings: Settings | None = None,
) -> list[Baseline]:
    """Train one baseline for each tenant in `history`. Raise RejectedError at a bad episode."""
    settings = settings or Settings()
    known_labels = decode_labels(_numbered(labels, 0), "labels")
    return train_records(
        Engine(settings), _numbered(history, 1), known_labels, settings.training_days, _raise
    ).baselines


def _numbered(items: Iterable[EpisodeLike], first: int) -> Iterator[FileRecord]:
    if isinstance(items, Mapping | str):
        raise TypeError("expected a list of episodes or labels, not one; put it in a list")
    for number, item in enumerate(items, first):
        try:
            yield FileRecord(number, encode_episode(item))
        except RejectedError as error:
            yield FileRecord(number, b"", error)


def _raise(bad: BadRecord) -> None:
    raise RejectedError(bad.error.cause, f"history[{bad.record.line - 1}]: {bad.error}")
