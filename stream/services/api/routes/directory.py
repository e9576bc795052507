"""Where there are episodes: the tenants, days and agents, and an agent's level."""

import datetime
from collections import Counter, defaultdict
from typing import get_args

import msgspec

from stream.analytics.entries import local_time
from stream.analytics.episodes import recent_ticks
from stream.analytics.tables import DAY, KeyRange, Scope
from stream.analytics.totals import agent_counts, latest_names, slot_counts
from stream.schema.outputs import Depth
from stream.services.api.access import NamedTenant, Tenant, TokenTenant
from stream.services.api.backend import Connected
from stream.services.api.bodies import Router
from stream.services.api.parameters import MOST_NAMES, AgentFilter, AgentId, NamedDays, Zone

_SIGNAL_TYPES = (
    "prediction_error",
    "execution_error",
    "low_confidence",
    "tool_failure",
    "unexpected_success",
    "surprising_episode",
)

router = Router(tags=["tenants, days and agents"])


class Tenants(msgspec.Struct):
    """Up to 1,000 tenants, the one that sent last first."""

    tenants: list[str]
    truncated: bool


class EpisodeCounts(msgspec.Struct):
    """The surprising episodes are those with a surprise of 0.7 or more."""

    total_episodes: int
    surprising_episodes: int


class DayCounts(EpisodeCounts):
    date: datetime.date


class Days(msgspec.Struct):
    """The oldest day comes first."""

    tz: str
    tenant: str
    days: list[DayCounts]


class Agents(msgspec.Struct):
    """The first 1,000 agents by name, with their `counts` on the day itself.

    `other_agents` are up to 1,000 that have episodes only on other days.
    """

    tenant: str
    agents: list[str]
    truncated: bool
    counts: dict[str, EpisodeCounts]
    other_agents: list[str]


class AgentNovelty(msgspec.Struct):
    """The counts cover the agent's `recent_ticks`, which are its latest 100 at most."""

    tenant: str
    agent_id: str
    novelty_level: float
    last_episode_at: datetime.datetime | None
    recent_ticks: int
    signal_counts: dict[str, int]
    depth_counts: dict[str, int]


@router.get("/tenants", summary="List the tenants that have episodes")
async def tenants(token_tenant: TokenTenant, _: NamedTenant, backend: Connected) -> Tenants:
    """With a token, the list has only that token's tenant."""
    names = [token_tenant] if token_tenant else await backend.read(latest_names, None, MOST_NAMES + 1)
    return Tenants(names[:MOST_NAMES], len(names) > MOST_NAMES)


@router.get("/memory/days", summary="List the days that have episodes")
async def days(tenant: Tenant, zone: Zone, agent_id: AgentFilter, backend: Connected) -> Days:
    found: defaultdict[datetime.date, tuple[int, int]] = defaultdict(lambda: (0, 0))
    for slot, episodes, key_moments in await backend.read(slot_counts, Scope(tenant, agent_id)):
        date = local_time(slot, zone).date()
        found[date] = found[date][0] + episodes, found[date][1] + key_moments
    return Days(zone.key, tenant, [DayCounts(*counts, date) for date, counts in found.items()])


@router.get("/agents", summary="List a day's agents")
async def agents(tenant: Tenant, day: NamedDays, agent_id: AgentFilter, backend: Connected) -> Agents:
    """They are those with an episode on that day, or within twelve hours of it."""
    keys, half = day.keys(), DAY // 2
    around = KeyRange(keys.start // half * half, -(-keys.end // half) * half)
    active = await backend.read(agent_counts, Scope(tenant, agent_id), keys, around)
    others = [] if agent_id else await backend.read(latest_names, tenant, MOST_NAMES)
    names = sorted(active)[:MOST_NAMES]
    counts = {name: EpisodeCounts(*active[name]) for name in names}
    return Agents(tenant, names, len(active) > MOST_NAMES, counts, sorted(set(others) - set(active)))


@router.get("/agents/{agent_id:text}/novelty", summary="Get an agent's level and recent signals")
async def novelty(agent_id: AgentId, tenant: Tenant, backend: Connected) -> AgentNovelty:
    """An unknown agent has the level 0."""
    ticks = await backend.read(recent_ticks, Scope(tenant, agent_id))
    signals = Counter(signal.type for tick in ticks for signal in tick.signals)
    depths = Counter(tick.reflection_depth for tick in ticks)
    return AgentNovelty(
        tenant=tenant,
        agent_id=agent_id,
        novelty_level=ticks[0].novelty_level if ticks else 0.0,
        last_episode_at=ticks[0].created_at if ticks else None,
        recent_ticks=len(ticks),
        signal_counts=dict.fromkeys(_SIGNAL_TYPES, 0) | signals,
        depth_counts={depth: depths[depth] for depth in get_args(Depth)},
    )
