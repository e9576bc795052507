"""A decoded episode becomes an accepted one: its defaults, its aliases and its type."""

import re
from array import array
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64_intdigest

from stream.calls.ids import id_hashes
from stream.errors import RejectedError
from stream.schema import limits
from stream.schema.decoding import field_error
from stream.schema.episode import AcceptedEpisode, Episode, Role, Trace, name_or_default, user_name
from stream.schema.outputs import SCHEMA_VERSION
from stream.schema.times import parse_time

OTHER = "other"


@lru_cache(maxsize=4096)
def type_code(name: str) -> int:
    """Return the hash under which agents' state stores an episode type."""
    return xxh3_64_intdigest(name.encode())


class TypeTable:
    """The first type with a keyword that starts a word, in any letter case.

    >>> table = TypeTable({"debugging": ["error"], "testing": ["test"]})
    >>> table.classify("a ValueError in the tests"), table.classify("the latest terror")
    ('debugging', 'other')
    """

    def __init__(self, keywords: Mapping[str, Sequence[str]]) -> None:
        self._keywords = [
            (word.lower(), re.compile(re.escape(word), re.IGNORECASE), name)
            for name, words in keywords.items()
            for word in words
            if word
        ]

    def classify(self, content: str) -> str:
        lowered = content.lower()
        for keyword, pattern, name in self._keywords:
            # The substring test is several times cheaper than the search.
            if keyword in lowered:
                if f" {keyword}" in lowered:
                    return name
                for match in pattern.finditer(content):
                    if _starts_word(content, match.start()):
                        return name
        return OTHER


def _starts_word(text: str, at: int) -> bool:
    if at == 0 or not text[at - 1].isalpha():
        return True
    return text[at].isupper() and text[at - 1].islower()


UNKNOWN_CONTEXT = "unknown"
DAY_SECONDS = 86_400.0
_ROLES: dict[str, Role] = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}


def accept(
    episode: Episode,
    fallback_id: str,
    received_at: float,
    types: TypeTable | None = None,
) -> AcceptedEpisode:
    """Fill in an episode's defaults. Raise RejectedError for faults that decoding cannot catch."""
    content, somatic = episode.content, episode.somatic_7d
    valence = arousal = None
    if somatic:
        valence, arousal = _somatic(somatic, "valence", -1), _somatic(somatic, "arousal", 0)
    if episode.trace is not None:
        _check_tools(episode.trace)
    embedding = None if episode.embedding is None else _float32_bytes(episode.embedding)
    accepted = AcceptedEpisode(
        schema_version=SCHEMA_VERSION,
        id=fallback_id if episode.id is None or episode.id == "" else str(episode.id),
        tenant=name_or_default(episode.tenant),
        agent_id=name_or_default(episode.agent_id),
        created_at=_created_at(episode.created_at, received_at),
        context=episode.context or _aliased_context(episode),
        type=episode.type or (types.classify(content) if content and types else OTHER),
        content=content,
        valence=valence,
        arousal=arousal,
        embedding=embedding,
        embedding_model=episode.embedding_model or None if embedding else None,
    )
    # Python builds a dict for a call with more than 15 keywords, which doubles its cost.
    accepted.trace, accepted.somatic_7d, accepted.emotional_8d = episode.trace, somatic, episode.emotional_8d
    accepted.session_id, accepted.tags, accepted.metadata = episode.session_id, episode.tags, episode.metadata
    accepted.received_at, accepted.corrections = int(received_at), episode.corrections
    if episode.salience_score is not None:
        accepted.salience_score = episode.salience_score
    if episode.importance_score is not None:
        accepted.importance_score = episode.importance_score
    if episode.backfill:
        accepted.backfill = True
    if episode.role:
        accepted.role = _ROLES.get(role := episode.role.strip().lower())
        accepted.is_instruction = role in ("system", "developer")
    if episode.user_id is not None:
        accepted.user_id = user_name(episode.user_id)
    if (instructions := episode.run_instructions) is not None:
        accepted.starts_run = True
        accepted.instruction_ids = sorted(id_hashes(instructions)) if instructions else None
    return accepted


def _created_at(given: str | float | None, received_at: float) -> datetime:
    if given is None or given == "":
        return datetime.fromtimestamp(received_at, UTC)
    moment = parse_time(given)
    if moment.timestamp() > received_at + DAY_SECONDS:
        raise RejectedError(
            "future_time",
            f"created_at: {moment.isoformat()} is over a day after the episode was received; "
            "check the producer's clock and the unit",
        )
    return moment


def _aliased_context(episode: Episode) -> str:
    in_metadata = episode.metadata.get("context") if episode.metadata else None
    for alias in (in_metadata, episode.context_state):
        if isinstance(alias, str) and alias:
            if len(alias) > limits.MAX_NAME_LENGTH:
                raise field_error("context", "metadata.context or context_state is too long", "too_large")
            return alias
    return UNKNOWN_CONTEXT


def _somatic(somatic: dict[str, Any], key: str, lowest: int) -> float | None:
    value = somatic.get(key)
    if value is None:
        return None
    if type(value) not in (float, int) or not lowest <= value <= 1:
        raise field_error(f"somatic_7d.{key}", f"{value!r:.40} is not a number from {lowest} to 1")
    return float(value)


def _check_tools(trace: Trace) -> None:
    if trace.steps and len(trace.failed_tools()) > limits.MAX_TOOLS:
        raise field_error("trace", "too many different tools failed", "too_large")


def _float32_bytes(embedding: bytes | list[float]) -> bytes:
    raw = embedding if isinstance(embedding, bytes) else array("f", embedding).tobytes()
    if not raw or len(raw) % 4:
        raise field_error("embedding", f"{len(raw)} bytes are not a vector of float32", "invalid_embedding")
    if len(raw) > 4 * limits.MAX_DIMENSION:
        raise field_error("embedding", f"it has {len(raw) // 4:,} dimensions", "too_large")
    return raw
