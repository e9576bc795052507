"""Each agent's ids and six-hour window, stepped through a batch."""

from bisect import insort
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_digest

from stream.scoring.agent_state import REMEMBERED_IDS, WINDOW, WINDOW_SIZE, AgentTable
from stream.scoring.arrays import Floats, Ints

_IDS_SIZE = 8 * REMEMBERED_IDS
_IDS_START = WINDOW.itemsize - _IDS_SIZE


class Entries(NamedTuple):
    """Episodes as a window keeps them. An empty place has the time -inf."""

    times: Floats
    valences: Floats
    types: Ints


def first_sightings(
    table: AgentTable, slots: Sequence[int], ids: Sequence[str], *, all_new: bool
) -> list[int]:
    """Remember the ids, and give the rows whose id their agent has not sent lately."""
    stored, next_place = table.window_bytes, table.windows["next_id"].tolist()
    rows = []
    for row, slot in enumerate(slots):
        digest = xxh3_64_digest(ids[row].encode())
        start = slot * WINDOW.itemsize + _IDS_START
        if all_new or stored.find(digest, start, start + _IDS_SIZE) < 0:
            place = next_place[slot]
            stored[start + 8 * place : start + 8 * place + 8] = digest
            next_place[slot] = (place + 1) % REMEMBERED_IDS
            rows.append(row)
    table.windows["next_id"] = next_place
    return rows


def advance_windows(table: AgentTable, slots: Sequence[int], arrivals: Entries) -> Entries:
    """Keep the arrivals. Gives, for each, the six entries that its agent held before it, oldest first."""
    pool = [
        np.concatenate([table.windows[name].ravel(), new])
        for name, new in zip(Entries._fields, arrivals, strict=True)
    ]
    times = pool[0].tolist()
    stored_count = len(table.windows) * WINDOW_SIZE
    kept_by_slot = np.arange(stored_count).reshape(-1, WINDOW_SIZE).tolist()
    held_before: list[int] = []
    for entry, slot in enumerate(slots, stored_count):
        kept = kept_by_slot[slot]
        held_before += kept
        if times[entry] >= times[kept[-1]]:
            kept.append(entry)
        else:
            insort(kept, entry, key=times.__getitem__)
        del kept[0]
    after = np.array(kept_by_slot)
    for name, column in zip(Entries._fields, pool, strict=True):
        table.windows[name] = column[after]
    before = np.array(held_before, dtype=np.intp).reshape(-1, WINDOW_SIZE)
    return Entries(*(column[before] for column in pool))
