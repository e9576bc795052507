"""A conversation's window: its six newest episodes, and a decayed mean of its vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream.arrays import Flags, Floats, Ints
from stream.compiled import compiled
from stream.scoring.features.agent_table import WINDOW_SECONDS, WINDOW_SIZE, AgentTable
from stream.scoring.spaces import Space

# What an episode found in its window. An unknown valence is NaN.
_BEFORE = np.dtype(
    [
        ("window_size", np.int64),
        ("window_valences", np.float64, WINDOW_SIZE),
        ("previous_types", np.uint64),
        ("previous_valences", np.float64),
        ("has_previous", np.bool_),
        ("answers", np.bool_),
    ],
    align=True,
)


@compiled
def advance_windows(
    windows: NDArray[Any],
    slots: Ints,
    times: Floats,
    valences: Floats,
    types: Ints,
    asks: Flags,
    horizons: Floats,
) -> NDArray[Any]:
    """Add new episodes to the windows, whose entries are in order of time. Return what each found there.

    An entry that is dated after an arrival's horizon came from a wrong clock. It is dropped, or it would
    stay among the newest until its time had come.
    """
    befores = np.empty(len(slots), _BEFORE)
    for row in range(len(slots)):
        window, before, time = windows[slots[row]], befores[row], times[row]
        while window.times[-1] > horizons[row]:
            for place in range(WINDOW_SIZE - 1, 0, -1):
                _move(window, place - 1, place)
            _put(window, 0, -np.inf, np.nan, np.uint64(0))
        previous, before.window_size = -1, 0
        for place in range(WINDOW_SIZE):
            previous += window.times[place] <= time
            is_within = time - WINDOW_SECONDS <= window.times[place] <= time
            before.window_size += is_within
            before.window_valences[place] = window.valences[place] if is_within else np.nan
        before.has_previous = previous >= 0 and np.isfinite(window.times[previous])
        before.previous_types = window.types[previous]
        before.previous_valences = window.valences[previous] if before.has_previous else np.nan
        before.answers, window.asked = window.asked > 0 and before.window_size > 0, asks[row]
        for place in range(previous):
            _move(window, place + 1, place)
        if previous >= 0:
            _put(window, previous, time, valences[row], types[row])
    return befores


@compiled
def _move(window: Any, source: int, place: int) -> None:
    _put(window, place, window.times[source], window.valences[source], window.types[source])


@compiled
def _put(window: Any, place: int, time: float, valence: float, type_code: Any) -> None:
    window.times[place], window.valences[place], window.types[place] = time, valence, type_code


def advance_means(
    table: AgentTable, slots: Ints, space: Space, vectors: Floats, times: Floats
) -> tuple[Ints, Flags]:
    """Add vectors to the means, halving older weights. Return each row's prior mean, and if it had one."""
    tag, blank = (
        xxh3_64_intdigest(f"{space.dimension}:{space.model or ''}".encode()),
        bytes(2 * space.dimension),
    )
    stored = [
        vector if own == tag else blank
        for vector, own in zip(table.vectors, table.windows["vector_space"].tolist(), strict=True)
    ]
    means = np.frombuffer(bytearray().join(stored), "<i2").reshape(len(stored), -1)
    found = _blend(table.windows, means, slots, np.uint64(tag), vectors, times)
    for slot in set(slots.tolist()):
        table.vectors[slot] = means[slot].data
    return found


# Integer arithmetic comes out the same on every machine.
@compiled
def _blend(
    windows: NDArray[Any], means: Ints, slots: Ints, tag: Any, vectors: Floats, times: Floats
) -> tuple[Ints, Flags]:
    before, continues = np.empty(vectors.shape, np.int16), np.empty(len(slots), np.bool_)
    for row, slot in enumerate(slots):
        window = windows[slot]
        newest = window.vector_time if window.vector_space == tag else -np.inf
        continues[row] = is_known = times[row] - newest <= WINDOW_SECONDS
        window.vector_space, window.vector_time = tag, max(newest, times[row])
        for part in range(vectors.shape[1]):
            arrival = np.int16(np.int32(vectors[row, part]))
            before[row, part] = mean = means[slot, part] if is_known else arrival
            means[slot, part] = np.int16(mean + arrival) >> 1
    return before, continues
