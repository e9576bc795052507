"""The episodes in one record, whether it came from Kafka, HTTP or a file."""

from collections.abc import Sequence

from stream.errors import RejectedError
from stream.events.decoding import decode_episode
from stream.events.episode import Episode

# The episode or why it is none; its plain JSON; its id if it has no other.
Unpacked = tuple[Episode | RejectedError, bytes | None, str]


def unpack(raw: bytes | None, position: str) -> Sequence[Unpacked]:
    """Never raises for bad input. `position` names the record, the same on every reading."""
    try:
        return ((decode_episode(raw), raw, position),)
    except RejectedError as error:
        return ((error, raw, position),)
