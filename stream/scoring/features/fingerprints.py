"""Repeats: the fingerprints that show similar episodes, and the ids that have been scored.

A fingerprint is a 128-bit hash that is alike for similar episodes. A conversation keeps its last 64.

It also keeps the hashes of its latest ids in a ring. Input that `reprocess` reads again is not added there,
or its oldest ids would push out the ones still to come. A session's messages are often sent again as it
grows, so each session also keeps all of theirs.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import shake_128
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_128_digest

from stream.arrays import Flags, Floats, Ints
from stream.compiled import compiled
from stream.schema.episode import AcceptedEpisode
from stream.schema.sections import StateKey, States, decode_section, encode_section
from stream.scoring.features.agent_table import REMEMBERED_FINGERPRINTS, REMEMBERED_IDS, AgentTable
from stream.scoring.spaces import Space

FINGERPRINT_BITS = 128
NO_FINGERPRINT = 255

_FAILED = np.frombuffer(xxh3_128_digest(b"failed"), "<u8")
_SECTION, _VERSION = "ids", 1
# A session's section must fit one Kafka record.
_DIGEST_BYTES, _MOST_IN_A_SESSION = 6, 100_000


def fingerprints_of(episodes: Sequence[AcceptedEpisode], vectors: Floats, space: Space | None) -> Ints:
    """Return each episode's fingerprint as two 64-bit words: a SimHash of its vector, or a plain hash.

    `vectors` has rows only for the episodes that have a vector.
    """
    prints = np.empty((len(episodes), 2), np.uint64)
    plain = [row for row, episode in enumerate(episodes) if episode.embedding is None]
    if space and len(vectors):
        hashed = np.packbits(vectors @ _hyperplanes(space) > 0, axis=1).view("<u8")
        prints[np.delete(np.arange(len(prints)), plain) if plain else slice(None)] = hashed
    if plain:
        digests = b"".join([_digest(episodes[row]) for row in plain])
        prints[plain] = np.frombuffer(digests, "<u8").reshape(-1, 2)
    # A call that fails is no repeat of the same call succeeding.
    if failed := [row for row, each in enumerate(episodes) if each.trace and each.trace.success is False]:
        prints[failed] ^= _FAILED
    return prints


@compiled
def advance_fingerprints(traits: NDArray[Any], slots: Ints, prints: Ints) -> Ints:
    """Store the fingerprints. Return each one's Hamming distances to the ones before it, oldest first."""
    size = REMEMBERED_FINGERPRINTS
    distances = np.empty((len(slots), size), np.uint8)
    for row, slot in enumerate(slots):
        own = traits[slot]
        held, count = own.fingerprints, np.int64(own.fingerprint_count)
        for place in range(size):
            bits = _bit_count(held[0, place] ^ prints[row, 0]) + _bit_count(held[1, place] ^ prints[row, 1])
            distances[row, place] = bits if place >= size - count else NO_FINGERPRINT
        for word in range(2):
            for place in range(size - 1):
                held[word, place] = held[word, place + 1]
            held[word, size - 1] = prints[row, word]
        own.fingerprint_count = min(count + 1, size)
    return distances


@compiled
def _bit_count(bits: Any) -> int:
    count = 0
    while bits:  # The compiler makes one instruction of this loop.
        bits &= bits - np.uint64(1)
        count += 1
    return count


def _digest(episode: AcceptedEpisode) -> bytes:
    text, trace = episode.content, episode.trace
    if not text and trace:
        text = f"{episode.context} {trace.tools_called} {trace.failed_tools()} {trace.error_message}"
    return xxh3_128_digest((text or "").encode(errors="replace"))


@lru_cache(maxsize=16)
def _hyperplanes(space: Space) -> Floats:
    """Return a space's SimHash hyperplanes. They differ by model, so two models' fingerprints never match."""
    # Stored fingerprints depend on these, and numpy does not promise stable random streams.
    seed = f"surprise-stream fingerprints {space.model or ''}".encode()
    noise = shake_128(seed).digest(space.dimension * FINGERPRINT_BITS)
    # Odd weights from -15 to 15 keep the products exact in float32.
    weights = (np.frombuffer(noise, np.uint8) % 16).astype(np.float32) * 2 - 15
    return weights.reshape(space.dimension, FINGERPRINT_BITS)


def session_rows(episodes: Sequence[AcceptedEpisode]) -> dict[StateKey, list[int]]:
    """Return the rows of each session's messages, by the key of its section."""
    rows: dict[tuple[str, str, str | None, str], list[int]] = {}
    for row, each in enumerate(episodes):
        if each.role and each.session_id is not None:
            rows.setdefault((each.tenant, each.agent_id, each.user_id, str(each.session_id)), []).append(row)
    return {
        StateKey(tenant, agent, _SECTION, user, f"session:{session}"): own
        for (tenant, agent, user, session), own in rows.items()
    }


def remember_ids(
    table: AgentTable, slots: Ints, episodes: Sequence[AcceptedEpisode], states: States, *, all_new: bool
) -> Flags:
    """Mark the rows whose id is new to its session and to its conversation's ring, and store those ids."""
    hashes = [xxh3_64_digest(each.id.encode()) for each in episodes]
    is_new = np.ones(len(slots), np.bool_)
    sessions = [(key, rows, _known(key, states)) for key, rows in session_rows(episodes).items()]
    for _, rows, known in () if all_new else sessions:
        in_batch: dict[bytes, int] = {}
        for row in rows:
            if in_batch.setdefault(hashes[row], row) < row or known.find(hashes[row][:_DIGEST_BYTES]) >= 0:
                is_new[row] = False
    is_reread = np.array([each.is_reread for each in episodes])
    _pass_rings(table.windows, slots, np.frombuffer(b"".join(hashes), "<u8"), is_reread, is_new, all_new)
    for key, rows, known in sessions:
        if added := b"".join([hashes[row][:_DIGEST_BYTES] for row in rows if is_new[row]]):
            states[key] = encode_section(_VERSION, (known + added)[: _DIGEST_BYTES * _MOST_IN_A_SESSION])
    return is_new


@compiled
def _pass_rings(
    windows: NDArray[Any], slots: Ints, digests: Ints, is_reread: Flags, is_new: Flags, all_new: bool
) -> None:
    for row, slot in enumerate(slots):
        window, count = windows[slot], 0
        for held in window.ids:
            count += held == digests[row]
        is_new[row] &= all_new or not count
        if is_new[row] and not is_reread[row]:
            window.ids[window.next_id] = digests[row]
            window.next_id = (window.next_id + 1) % REMEMBERED_IDS


def _known(key: StateKey, states: States) -> bytes:
    stored = states.get(key)
    return decode_section(_SECTION, _VERSION, bytes, stored) if stored else b""
