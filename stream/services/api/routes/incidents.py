"""Listing incidents, and setting the state of one."""

import asyncio
import time
from typing import Annotated, get_args

import msgspec
from fastapi import HTTPException, Query, Request

from stream.analytics.entries import label_id
from stream.analytics.incidents import Incident, IncidentFilter, incidents_in, latest_episode
from stream.analytics.marks import IncidentMark, IncidentState
from stream.analytics.tables import Scope
from stream.runtime.kafka.connection import TIMEOUT_SECONDS
from stream.services.api.access import Tenant
from stream.services.api.backend import Connected
from stream.services.api.bodies import AboutDays, Router, json_body, read_json
from stream.services.api.parameters import AgentFilter, NamedDays

router = Router(tags=["incidents"])


class IncidentList(AboutDays):
    """`states` counts the incidents in each state, whichever was asked for."""

    total_incidents: int
    states: dict[IncidentState, int]
    incidents: list[Incident]


class NewState(msgspec.Struct, forbid_unknown_fields=True):
    state: IncidentState


class IncidentInState(NewState):
    tenant: str
    incident: str


@router.get("/memory/incidents", summary="List incidents, the worst first")
async def incidents(
    tenant: Tenant,
    days: NamedDays,
    agent_id: AgentFilter,
    backend: Connected,
    limit: Annotated[int, Query(ge=0, le=1_000, description="The most to give.")] = 50,
    state: Annotated[IncidentState | None, Query(description="Only the incidents in this state.")] = None,
    incident: Annotated[str | None, Query(description="Only this incident.")] = None,
) -> IncidentList:
    """The worst touched the most sessions and people, less those where the agent then got past it."""
    await backend.marks.catch_up()
    wanted = IncidentFilter(
        Scope(tenant, agent_id), days.keys(), days.before().keys(), days.zone, state, incident or None
    )
    counts, found = await backend.read(incidents_in, wanted, limit, backend.marks.of(tenant))
    states = {each: counts[each] for each in get_args(IncidentState)}
    return IncidentList(*days.named(), tenant, counts[state] if state else counts.total(), states, found)


@router.put(
    "/memory/incidents/{incident:text}",
    summary="Resolve, ignore or reopen an incident",
    openapi_extra=json_body(NewState, {"state": "resolved"}, required=False),
)
async def set_state(
    request: Request,
    incident: str,
    tenant: Tenant,
    backend: Connected,
    state: Annotated[IncidentState | None, Query(description="In place of a body.")] = None,
) -> IncidentInState:
    """The body has `state`: `open`, `resolved` or `ignored`.

    A resolved incident is open again once it happens again. An episode that is older than its latest one,
    as in a backfill, does not count for that. An ignored incident stays ignored, and gives no alert. One that
    no stored episode has is a 404.
    """
    wanted = '{"state": "resolved"}, "ignored" or "open"'
    new: NewState = await read_json(request, NewState, wanted, state and NewState(state))
    latest = await backend.read(latest_episode, label_id("incident", tenant, incident))
    if latest is None:
        raise HTTPException(404, f"incident: no episode has the incident {incident!r:.80}")
    now = int(time.time() * 1000)
    mark = IncidentMark(
        tenant=tenant, incident=incident, state=new.state, at=now, last_seen=min(latest.key // 10**6, now)
    )
    async with asyncio.timeout(TIMEOUT_SECONDS):
        await backend.marks.put(mark)
    return IncidentInState(new.state, tenant, incident)
