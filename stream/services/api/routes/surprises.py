"""GET /memory/surprises returns one day's surprises."""

import datetime
from collections import defaultdict
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa
from fastapi import HTTPException, Query
from msgspec.structs import fields

from stream.analytics.entries import ACTIONS, EpisodeRow, Measure, ScoredIn, local_time
from stream.analytics.rankings import top_episodes
from stream.analytics.tables import MILLION, Scope
from stream.analytics.totals import SCORES, SlotTotals, slot_totals
from stream.schema.outputs import KEY_MOMENT, Scored
from stream.services.api.access import Tenant
from stream.services.api.backend import Connected
from stream.services.api.bodies import AboutDays, Router
from stream.services.api.parameters import AgentFilter, NamedDays

_CONTENT_LENGTH = 100
_NAMES = "id", "agent_id", "user_id", "created_at", "content"
_SHOWN = *_NAMES, "novelty_score", "surprise", "novelty_breakdown", "primary_source", "reason", "incident"

router = Router(tags=["surprises"])

TopSurprise: Any = msgspec.defstruct(
    "TopSurprise",
    [("time", str), *((each.name, each.type) for each in fields(Scored) if each.name in _SHOWN)],
    rename={"novelty_breakdown": "breakdown"},
    namespace={"__doc__": "A part of a scored episode. `time` is HH:MM, and `content` has 100 characters."},
)


class TimelineHour(msgspec.Struct):
    """An hour that has selected episodes. When clocks go back, the repeated hour counts as one."""

    hour: int
    count: int
    novelty_avg: float
    surprise_avg: float


class Surprises(AboutDays):
    """`total_episodes` and `memory_actions` count all episodes, and the rest those that are selected.

    `novelty_distribution` has their mean `semantic`, `emotional`, `pattern` and `contextual` part.
    """

    total_episodes: int
    memory_actions: dict[str, int]
    surprising_episodes: int
    surprise_rate: float
    top_surprises: list[TopSurprise]  # or Scored, with `whole`
    surprise_timeline: list[TimelineHour]
    novelty_distribution: dict[str, float]


@router.get("/memory/surprises", summary="Get a day's surprises")
async def surprises(
    tenant: Tenant,
    day: NamedDays,
    agent_id: AgentFilter,
    backend: Connected,
    limit: Annotated[int, Query(ge=0, le=100, description="The length of the top list.")] = 10,
    min_surprise: Annotated[
        float, Query(ge=0, le=1, description="Selects the episodes that reach it, in steps of 0.01.")
    ] = KEY_MOMENT,
    min_novelty: Annotated[
        float | None, Query(ge=0, le=1, description="Selects and ranks by `novelty_score` instead.")
    ] = None,
    each_incident_once: Annotated[
        bool, Query(description="The top list keeps only the highest episode of each incident.")
    ] = False,
    whole: Annotated[bool, Query(description="The top list has whole scored episodes.")] = False,
) -> Surprises:
    """Among equal scores the earliest comes first. An empty day gives zeros and empty lists."""
    measure: Measure = "surprise" if min_novelty is None else "novelty"
    least = _hundredths(f"min_{measure}", min_surprise if min_novelty is None else min_novelty)
    scope, keys = Scope(tenant, agent_id), day.keys()

    def read(connection: sa.Connection) -> tuple[list[EpisodeRow], list[SlotTotals]]:
        lowest = least * MILLION // 100
        top = top_episodes(connection, scope, keys, measure, lowest, limit, each_incident_once)
        return top, slot_totals(connection, scope, keys, measure, least)

    top, slots = await backend.read(read)
    total, selected = sum(each.episodes for each in slots), sum(each.selected for each in slots)
    return Surprises(
        *day.named(),
        tenant,
        total_episodes=total,
        memory_actions={action: sum(each.actions.get(action, 0) for each in slots) for action in ACTIONS},
        surprising_episodes=selected,
        surprise_rate=_ratio(selected, total),
        top_surprises=[row.whole if whole else _top_surprise(row.scored, day.zone) for row in top],
        surprise_timeline=_timeline(slots, day.zone),
        novelty_distribution={part: _mean(slots, part) for part in SCORES[2:]},
    )


def _hundredths(name: str, threshold: float) -> int:
    nearest = round(threshold * 100)
    if abs(threshold * 100 - nearest) > 1e-6:
        raise HTTPException(422, f"{name}: {threshold} is not in steps of 0.01; send {nearest / 100}")
    return nearest


def _timeline(slots: list[SlotTotals], zone: ZoneInfo) -> list[TimelineHour]:
    hours = defaultdict(list)
    for each in slots:
        if each.selected:
            hours[local_time(each.slot, zone).hour].append(each)
    return [
        TimelineHour(hour, sum(each.selected for each in own), _mean(own, "novelty"), _mean(own, "surprise"))
        for hour, own in sorted(hours.items())
    ]


def _top_surprise(scored: ScoredIn, zone: ZoneInfo) -> Any:
    shown = {name: getattr(scored, name) for name in _SHOWN}
    shown["created_at"] = scored.created_at.astimezone(datetime.UTC)
    shown["content"] = (scored.content or "")[:_CONTENT_LENGTH]
    return TopSurprise(time=f"{scored.created_at.astimezone(zone):%H:%M}", **shown)


def _mean(slots: list[SlotTotals], score: str) -> float:
    return _ratio(sum(each.sums[score] for each in slots) / MILLION, sum(each.selected for each in slots))


def _ratio(part: float, whole: float) -> float:
    return round(part / whole, 6) if whole else 0.0
