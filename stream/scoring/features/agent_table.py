"""The two binary records of a conversation: a short-lived window and long-lived traits.

A conversation is an agent's episodes with one person, or those with no `user_id`. The traits of the latter
also hold what is the whole agent's: its level, its reflection budget and its incidents.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream.errors import SurpriseError
from stream.schema.sections import TRAITS_SECTION, WINDOW_SECTION, StateKey, States

FORMAT_VERSION = 2
WINDOW_SIZE = 6
WINDOW_SECONDS = 6 * 3600.0
REMEMBERED_IDS = 256
REMEMBERED_FINGERPRINTS = 64
REMEMBERED_INCIDENTS = 16

# A window is of no use after six idle hours. The recent vector is stored after it, as int16.
WINDOW = np.dtype(
    [
        ("version", "<u4"),
        ("next_id", "<u2"),
        ("asked", "<u2"),
        ("times", "<f8", WINDOW_SIZE),
        ("valences", "<f8", WINDOW_SIZE),
        ("types", "<u8", WINDOW_SIZE),
        ("vector_space", "<u8"),
        ("vector_time", "<f8"),
        ("ids", "<u8", REMEMBERED_IDS),
    ]
)
# Its times are in epoch minutes.
_INCIDENT = np.dtype(
    [
        ("digest", "<u4"),
        ("hour_began", "<u4"),
        ("last_seen", "<u4"),
        ("this_hour", "<u2"),
        ("in_a_row", "<u2"),
    ]
)
# The traits outlive the window. In format 1 they end before the incidents, which then start as zeros.
TRAITS = np.dtype(
    [
        ("version", "<u4"),
        ("deep_ticks", "<u4"),
        ("deep_hour", "<i8"),
        ("level", "<f8"),
        ("fingerprint_count", "<u8"),
        ("fingerprints", "<u8", (2, REMEMBERED_FINGERPRINTS)),
        ("incidents", _INCIDENT, REMEMBERED_INCIDENTS),
    ]
)

Conversation = tuple[str, str, str | None]  # tenant, agent_id, user_id


def _blank(dtype: np.dtype[Any], **fields: float) -> bytes:
    record = np.zeros(1, dtype)
    for name, value in {"version": FORMAT_VERSION, **fields}.items():
        record[name] = value
    return record.tobytes()


_BLANK_WINDOW = _blank(WINDOW, times=-np.inf, valences=np.nan)
_BLANK_TRAITS = _blank(TRAITS, deep_hour=np.iinfo(np.int64).min)


def record_keys(conversations: Collection[Conversation]) -> tuple[list[StateKey], list[StateKey]]:
    """Return the keys of the conversations' windows, and those of their traits and then their agents'."""
    with_agents = dict.fromkeys(
        [*conversations, *[(tenant, agent, None) for tenant, agent, _ in conversations]]
    )
    return (
        [StateKey(tenant, agent, WINDOW_SECTION, user) for tenant, agent, user in conversations],
        [StateKey(tenant, agent, TRAITS_SECTION, user) for tenant, agent, user in with_agents],
    )


class AgentTable:
    """The records of a batch's conversations. Each has one row, called its slot."""

    def __init__(self, conversations: Collection[Conversation], states: States) -> None:
        self._window_keys, self._trait_keys = record_keys(conversations)
        windows = [memoryview(states.get(key) or _BLANK_WINDOW) for key in self._window_keys]
        self.vectors: list[bytes | memoryview] = [window[WINDOW.itemsize :] for window in windows]
        self.windows = _records(bytearray().join([window[: WINDOW.itemsize] for window in windows]), WINDOW)
        padded = [
            (states.get(key) or _BLANK_TRAITS).ljust(TRAITS.itemsize, b"\0") for key in self._trait_keys
        ]
        self.traits = _records(bytearray().join(padded), TRAITS)
        agents = {
            (key.tenant, key.agent_id): row for row, key in enumerate(self._trait_keys) if key.user_id is None
        }
        # For each slot, the row of `traits` that is its agent's.
        self.agent_rows = [agents[each[:2]] for each in conversations]

    def store(self, states: States) -> None:
        windows = zip(self.windows.view(f"V{WINDOW.itemsize}").tolist(), self.vectors, strict=True)
        states.update(zip(self._window_keys, map(b"".join, windows), strict=True))
        states.update(zip(self._trait_keys, self.traits.view(f"V{TRAITS.itemsize}").tolist(), strict=True))


def _records(raw: bytearray, dtype: np.dtype[Any]) -> NDArray[Any]:
    records = np.frombuffer(raw, dtype, count=len(raw) // dtype.itemsize)
    if len(raw) % dtype.itemsize or (records["version"] > FORMAT_VERSION).any():
        raise SurpriseError(
            f"an agent's stored state is not in format {FORMAT_VERSION}; upgrade surprise-stream, "
            "or run `surprise-stream rebuild`"
        )
    records["version"] = FORMAT_VERSION
    return records
