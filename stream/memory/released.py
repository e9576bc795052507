"""The statements that earlier releases stored, which join a person's memory when they next speak."""

from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from stream.memory.messages import Conversation, Utterance, speaker_of
from stream.schema.episode import AcceptedEpisode
from stream.schema.sections import StateKey, States, decode_section, unpack

SECTION, _VERSION = "revision", 1
# A section of this size may have dropped statements to make room.
_FULL_BYTES = 25_000
_MOST_SENTENCES = 8


def released_key(episode: AcceptedEpisode) -> StateKey | None:
    """Return the key of the speaker's old section. A session has none, as it may be anybody's."""
    if episode.user_id is None and episode.session_id is not None:
        return None
    return StateKey(episode.tenant, episode.agent_id, SECTION, episode.user_id, speaker_of(episode))


def take_released(row: int, episode: AcceptedEpisode, states: States) -> list[Utterance]:
    """Delete the speaker's old section, and return its statements as the messages that they came from."""
    if not (key := released_key(episode)) or not (stored := states.get(key)):
        return []
    states[key] = None
    records = [unpack(each, Any) for each in decode_section(SECTION, _VERSION, Any, stored)[0]]
    messages = []
    # A record is its parsed statement, which begins with the text, then its episode's id and time.
    for (time, episode_id), own in groupby(sorted(records, key=_origin), _origin):
        texts = [record[0][0] for record in own]
        is_cut = len(stored) > _FULL_BYTES or len(texts) >= _MOST_SENTENCES or "…" in "".join(texts)
        created_at = datetime.fromtimestamp(time, UTC)
        earlier = replace(
            episode, id=episode_id, created_at=created_at, content="\n".join(texts), session_id=None
        )
        messages.append(Utterance(row, earlier, Conversation(), is_announced=False, is_whole=not is_cut))
    return messages


def _origin(record: list[Any]) -> tuple[int, str]:
    return record[2], record[1]
