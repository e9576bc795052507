"""GET /agents/{agent_id}/lessons."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, HTTPException, Query, Response

from stream.events.lessons import Lesson, Status
from stream.services.api.access import Tenant
from stream.services.api.backend import RETRY_SOON, Connected
from stream.services.api.routes.agents import AgentId
from stream.services.api.schemas import json_of
from stream.services.reflector.listing import list_lessons

router = APIRouter(tags=["agents"])


class AgentLessons(msgspec.Struct):
    """The best first: active, then quarantined, then retired, and by score within each."""

    tenant: str
    agent_id: str
    lessons: list[Lesson]


@router.get(
    "/agents/{agent_id:path}/lessons",
    summary="An agent's lessons, the best first",
    responses={200: json_of(AgentLessons)},
)
async def lessons(
    agent_id: AgentId,
    tenant: Tenant,
    backend: Connected,
    status: Annotated[Status | None, Query(description="Only lessons with this status.")] = None,
) -> Response:
    found = await list_lessons(backend.deployment, tenant, agent_id)
    if found is None:
        raise HTTPException(
            503, "Redis has lost the lessons; a running `reflector` loads them again", RETRY_SOON
        )
    wanted = [lesson for lesson in found if status in (None, lesson.status)]
    return Response(
        msgspec.json.encode(AgentLessons(tenant, agent_id, wanted)), media_type="application/json"
    )
