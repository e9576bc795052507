"""GET /agents/{agent_id}/lessons returns the lessons for a prompt, and GET /lessons all of a tenant's."""

from typing import Annotated

import msgspec
from fastapi import HTTPException, Query

from stream.lessons.entries import LessonQuery, standing
from stream.lessons.store import list_entries, list_lessons
from stream.schema.episode import user_name
from stream.schema.lessons import Lesson, Status
from stream.services.api.access import Tenant
from stream.services.api.backend import RETRY_SOON, Connected
from stream.services.api.bodies import Router
from stream.services.api.parameters import AgentFilter, AgentId

_LOST = "Redis has lost the lessons; a running `reflector` loads them again"

router = Router(tags=["agents"])


class LessonList(msgspec.Struct):
    """The most relevant lessons come first. Among equals, active ones lead, then the best scores."""

    tenant: str
    agent_id: str
    lessons: list[Lesson]


class ServedLesson(msgspec.Struct):
    """A lesson, with all the incidents that it serves."""

    lesson: Lesson
    incidents: tuple[str, ...]


class TenantLessons(msgspec.Struct):
    """Every person's own lessons are among them, so they are for operators and never for a prompt."""

    lessons: list[ServedLesson]
    total_lessons: int


@router.get(
    "/agents/{agent_id:text}/lessons",
    summary="An agent's lessons, the most relevant first",
)
async def lessons(
    agent_id: AgentId,
    tenant: Tenant,
    backend: Connected,
    q: Annotated[str | None, Query(description="The text of the task at hand.")] = None,
    context: Annotated[str | None, Query(description="Lessons of this context or tool come first.")] = None,
    user_id: Annotated[
        str | None, Query(description="The person being served, whose own lessons are added.")
    ] = None,
    all_users: Annotated[
        bool, Query(description="Adds every person's own lessons. It is for operators, never for a prompt.")
    ] = False,
    status: Annotated[Status | None, Query(description="Only lessons with this status.")] = None,
    incident: Annotated[str | None, Query(description="Only lessons of this incident.")] = None,
    limit: Annotated[int | None, Query(ge=1, description="The most to give. Unset is all.")] = None,
) -> LessonList:
    query = LessonQuery(q, context, user_name(user_id), all_users, status, incident or None, limit)
    found = await list_lessons(backend.deployment, tenant, agent_id, query)
    if found is None:
        raise HTTPException(503, _LOST, RETRY_SOON)
    return LessonList(tenant, agent_id, found)


@router.get("/lessons", summary="All agents' lessons, the best first")
async def tenant_lessons(
    tenant: Tenant,
    agent_id: AgentFilter,
    backend: Connected,
    incident: Annotated[
        list[str] | None, Query(description="Only lessons of any of these incidents.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 500,
) -> TenantLessons:
    if (entries := await list_entries(backend.deployment, tenant, agent_id)) is None:
        raise HTTPException(503, _LOST, RETRY_SOON)
    wanted = set(incident or ())
    found = [
        ServedLesson(each.in_full(), each.incidents)
        for each in entries
        if not wanted or wanted & {*each.incidents}
    ]
    found.sort(key=lambda each: standing(each.lesson), reverse=True)
    return TenantLessons(found[:limit], len(found))
