"""One person's statements, stored in pages so that a change rewrites little.

A person is a `user_id` of one agent. Without one, it is a session, or else the agent itself.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from math import exp
from typing import get_args

from msgspec import Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from stream.memory.index import Index, Sentence, sentences_of
from stream.memory.weights import Weights
from stream.schema.episode import AcceptedEpisode, Role
from stream.schema.memories import Memory, MemoryChange, MemoryStatus
from stream.schema.sections import MEMORY_SECTION, StateKey, States, decode_section, encode_section, unpack

FORMAT_VERSION = 1
# Past this many, a twentieth of a person's statements leave, the least worthy first.
MOST_STATEMENTS = 20_000

_PAGE = 32
_ROLES: dict[str, Role] = {role: role for role in get_args(Role)}
_HEAD, _DROPPED = "head", "dropped"
# An indexed statement takes about 1 KB, and a person as much as four of them.
_CACHED_STATEMENTS, _PERSON_SIZE = 100_000, 4


class Stored(Struct, array_like=True, eq=False, gc=False):
    """A statement as it is stored."""

    number: int  # Statements are numbered in order of arrival.
    id: str
    text: str
    speaker: str
    episode_id: str
    session_id: str | None
    created_at: float
    odds: float
    is_foreign: bool
    is_of_whole: bool  # whether its episode has nothing worth keeping but its statements
    is_announced: bool  # whether it was published in a scored episode
    turn: int  # when it was last said
    time: float
    status: MemoryStatus = "current"
    replaced_by: str | None = None
    conflicts: list[str] = []


class _Page(Struct, array_like=True):
    """A page holds consecutive statements. The head is the newest page, and also describes the others."""

    statements: Raw
    turn: int = 0
    next_number: int = 0
    digests: dict[int, int] = {}  # by page, so that the head changes whenever a page does


class Person:
    def __init__(self, key: StateKey, weights: Weights, turn: int = 0, next_number: int = 0) -> None:
        self.key, self.turn, self.next_number = key, turn, next_number
        self.indexes = defaultdict[str, Index](partial(Index, weights.vocabulary.vectors))  # by speaker
        self.by_id: dict[str, tuple[Stored, Sentence]] = {}
        self._pages = defaultdict[int, dict[int, Stored]](dict)
        self._digests: dict[int, int] = {}
        self._changed: set[int] = set()
        self._saved = turn
        # The ids of statements that left the comparison, by turn. Only an erasure reads them again.
        self.dropped: dict[int, list[str]] = {}

    @classmethod
    def load(cls, key: StateKey, states: States, weights: Weights) -> "Person":
        if not (stored := states.get(key)):
            return cls(key, weights)
        if person := _cache.take(key, stored):
            return person
        head = _page(stored)
        person = cls(key, weights, head.turn, head.next_number)
        person._digests = head.digests
        # Training drops state past its limit, so there a page can be missing.
        pages = [_page(raw) for page in head.digests if (raw := states.get(_page_key(key, page)))]
        statements = [each for page in (*pages, head) for each in _statements(page)]
        texts = [each.text for each in statements]
        for each, read in zip(statements, sentences_of(texts, weights.vocabulary.read(texts)), strict=True):
            index = person.indexes[each.speaker]
            if (sentence := index.by_key.get(read.key, read)) is read:
                read.odds, read.is_foreign = each.odds, each.is_foreign
                index.add(read)
            sentence.turn, sentence.time = each.turn, each.time
            person.add(each, sentence)
        person._changed.clear()
        return person

    def save(self, states: States) -> None:
        """Write the pages that changed, and keep this object for the person's next batch."""
        while self.dropped:
            turn, ids = self.dropped.popitem()
            states[_page_key(self.key, f"{_DROPPED}{turn}")] = encode_section(FORMAT_VERSION, ids)
        if self._changed or self.turn != self._saved:
            newest = self.next_number // _PAGE
            for page in sorted(self._changed - {newest}):
                if self._pages[page]:
                    states[_page_key(self.key, page)] = raw = self._encoded(page)
                    self._digests[page] = xxh3_64_intdigest(raw)
                elif self._digests.pop(page, None) is not None:
                    states[_page_key(self.key, page)] = None
            digests = dict(sorted(self._digests.items()))
            states[self.key] = self._encoded(newest, self.turn, self.next_number, digests)
            self._changed, self._saved = set(), self.turn
        if head := states.get(self.key):
            _cache.put(self, head)

    def add(self, statement: Stored, sentence: Sentence) -> None:
        self.next_number = max(self.next_number, statement.number + 1)
        self._pages[statement.number // _PAGE][statement.number] = statement
        self.by_id[statement.id] = statement, sentence
        sentence.records += (statement,)
        self.touch(statement)

    def drop(self, statement: Stored) -> None:
        del self._pages[statement.number // _PAGE][statement.number], self.by_id[statement.id]
        self.touch(statement)

    def touch(self, statement: Stored) -> None:
        self._changed.add(statement.number // _PAGE)

    def of_same_episode(self, statement: Stored, reach: int) -> list[Stored]:
        """Return the statements of an episode that has at most `reach` of them."""
        pages = range(max(statement.number - reach, 0) // _PAGE, (statement.number + reach) // _PAGE + 1)
        near = (each for page in pages for each in self._pages.get(page, {}).values())
        return [each for each in near if each.episode_id == statement.episode_id]

    def _encoded(self, page: int, *rest: object) -> bytes:
        return encode_section(FORMAT_VERSION, (list(self._pages[page].values()), *rest))


class People:
    """The people of one batch, each loaded when a message first needs them."""

    def __init__(self, states: States, weights: Weights) -> None:
        self._states, self._weights, self._loaded = states, weights, dict[StateKey, Person]()

    def of(self, episode: AcceptedEpisode) -> Person:
        key = person_key(episode)
        if not episode.is_remembered:
            return Person(key, self._weights)
        if (person := self._loaded.get(key)) is None:
            person = self._loaded[key] = Person.load(key, self._states, self._weights)
        return person

    def save(self) -> None:
        for person in self._loaded.values():
            person.save(self._states)


def person_key(episode: AcceptedEpisode) -> StateKey:
    """Return the key of the head of the episode's person."""
    session = "" if episode.user_id is not None or episode.session_id is None else episode.session_id
    return StateKey(episode.tenant, episode.agent_id, MEMORY_SECTION, episode.user_id, f"{_HEAD}:{session}")


def page_keys(states: States) -> list[StateKey]:
    """Return the keys of the pages that the heads in `states` name."""
    return [
        _page_key(key, page)
        for key, stored in states.items()
        if stored and key.section == MEMORY_SECTION and key.scope.startswith(_HEAD)
        for page in _page(stored).digests
    ]


def tombstones_of(sections: Mapping[StateKey, bytes | None]) -> Iterator[MemoryChange]:
    """Yield the deletion of each memory that any of these sections holds."""
    for key, stored in sections.items():
        if stored and key.section == MEMORY_SECTION:
            if key.scope.startswith(_DROPPED):
                ids = decode_section(MEMORY_SECTION, FORMAT_VERSION, list[str], stored)
            else:
                ids = [each.id for each in _statements(_page(stored))]
            yield from (MemoryChange(key.tenant, key.agent_id, key.user_id, each, None) for each in ids)


def memory_of(key: StateKey, statement: Stored) -> Memory:
    return Memory(
        id=statement.id,
        tenant=key.tenant,
        agent_id=key.agent_id,
        user_id=key.user_id,
        session_id=statement.session_id,
        role=_ROLES.get(statement.speaker),
        text=statement.text,
        episode_id=statement.episode_id,
        created_at=datetime.fromtimestamp(statement.created_at, UTC),
        worth=round(1000 / (1 + exp(-statement.odds))) / 1000,
        status=statement.status,
        replaced_by=statement.replaced_by,
        conflicts=statement.conflicts,
    )


def _page_key(head: StateKey, page: int | str) -> StateKey:
    return replace(head, scope=f"{page}{head.scope.removeprefix(_HEAD)}")


def _page(stored: bytes) -> _Page:
    page: _Page = decode_section(MEMORY_SECTION, FORMAT_VERSION, _Page, stored)
    return page


def _statements(page: _Page) -> list[Stored]:
    statements: list[Stored] = unpack(memoryview(page.statements), list[Stored])
    return statements


class _Cache:
    """The people last seen, with their indexes. One counts only while its head is as it was saved."""

    def __init__(self) -> None:
        self._people: dict[StateKey, tuple[Person, bytes, int]] = {}
        self._size, self._lock = 0, threading.Lock()

    def take(self, key: StateKey, head: bytes) -> Person | None:
        with self._lock:
            person, saved, size = self._people.pop(key, (None, None, 0))
            self._size -= size
        return person if saved == head else None

    def put(self, person: Person, head: bytes) -> None:
        self.take(person.key, b"")
        with self._lock:
            self._people[person.key] = person, head, (size := len(person.by_id) + _PERSON_SIZE)
            self._size += size
            while self._size > _CACHED_STATEMENTS:
                self._size -= self._people.pop(next(iter(self._people)))[2]


_cache = _Cache()
