"""Scoring, training and rebuilding Redis all move agents' state forward through `advance`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from stream.memory.gate import decide, memory_keys
from stream.memory.policy import Policy
from stream.memory.store import page_keys
from stream.schema.episode import AcceptedEpisode
from stream.schema.sections import MEMORY_SECTION, StateKey, States, decode_section, encode_section
from stream.scoring.features.agent_table import AgentTable, Conversation, record_keys
from stream.scoring.features.fingerprints import remember_ids, session_rows
from stream.scoring.features.observations import Observations, Run, observe
from stream.scoring.signal import Tracker
from stream.scoring.signals import SIGNALS
from stream.scoring.spaces import Space, runs_of_one_space

_STATEFUL = [each for signal in SIGNALS for each in signal.trackers()]


def state_keys(episodes: Sequence[AcceptedEpisode]) -> list[StateKey]:
    """Return the sections that must be loaded before these episodes are scored or replayed.

    Some name further sections, which `further_keys` gives once these are loaded.
    """
    windows, traits = record_keys(
        dict.fromkeys([(each.tenant, each.agent_id, each.user_id) for each in episodes])
    )
    tracked = [(signal, key) for signal in _STATEFUL for key in _rows_by_key(signal, episodes)]
    released = dict.fromkeys([_inherited_key(key) for signal, key in tracked if signal.inherits])
    return [
        *windows,
        *traits,
        *session_rows(episodes),
        *memory_keys(episodes),
        *(key for _, key in tracked),
        *released,
    ]


def further_keys(states: States) -> list[StateKey]:
    """Return the sections that those in `states` name, and that must be loaded too."""
    return page_keys(states)


def advance(
    episodes: Sequence[AcceptedEpisode],
    states: States,
    default_space: Space | None = None,
    *,
    all_new: bool = False,
    policies: Mapping[str, Policy] | None = None,
) -> Iterator[Run]:
    """Step `states` through the episodes, whose vectors must be valid. Repeated ids are left out.

    A run's state is stored when the next run is asked for, so exhaust the iterator.
    `all_new` is for history, where repeats are already gone.
    """
    for space, run in runs_of_one_space(episodes):
        slot_of: dict[Conversation, int] = {}
        slots = [slot_of.setdefault((each.tenant, each.agent_id, each.user_id), len(slot_of)) for each in run]
        table = AgentTable(slot_of, states)
        if not (is_new := remember_ids(table, np.array(slots), run, states, all_new=all_new)).all():
            run, slots = list(compress(run, is_new)), list(compress(slots, is_new))
        if not run:
            continue
        # The gate comes first, since it may mask a secret that nothing else is to see.
        decisions = decide(run, states, policies)
        seen = observe(run, table, np.array(slots), space or default_space)
        seen.findings[MEMORY_SECTION] = np.fromiter(decisions, object, len(run))
        for signal in _STATEFUL:
            _update(signal, seen, states)
        yield Run(seen, table, [table.agent_rows[slot] for slot in slots])
        table.store(states)


def _update(signal: Tracker, seen: Observations, states: States) -> None:
    kind = signal.state_type
    assert kind
    blank = encode_section(signal.version, kind())
    findings = seen.findings[signal.name] = np.empty(len(seen), object)
    for key, rows in _rows_by_key(signal, seen.episodes).items():
        stored = states.get(key)
        state = decode_section(signal.name, signal.version, kind, stored) if stored else kind()
        if not stored and signal.inherits and (released := states.get(_inherited_key(key))):
            state = signal.inherited(released, seen.episodes[rows[0]])
        for row, finding in zip(rows, signal.update(seen, rows, state), strict=True):
            findings[row] = finding
        if (changed := encode_section(signal.version, state)) != (stored or blank):
            states[key] = changed


def _inherited_key(key: StateKey) -> StateKey:
    return StateKey(key.tenant, key.agent_id, key.section)


def _rows_by_key(signal: Tracker, episodes: Sequence[AcceptedEpisode]) -> dict[StateKey, list[int]]:
    rows: dict[tuple[str, str, str | None, str], list[int]] = {}
    for row, scope in signal.state_scopes(episodes).items():
        rows.setdefault((episodes[row].tenant, episodes[row].agent_id, *scope), []).append(row)
    return {
        StateKey(tenant, agent, signal.name, user, scope): own
        for (tenant, agent, user, scope), own in rows.items()
    }
