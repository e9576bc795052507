"""Labels: giving and withdrawing one, listing them, choosing what to label next, and what they did."""

import asyncio
from itertools import islice
from typing import Annotated, get_args

import msgspec
import sqlalchemy as sa
from fastapi import HTTPException, Query, Request

from stream.analytics.episodes import of_sender, with_id
from stream.analytics.rankings import Suggestion, suggest
from stream.analytics.tables import Scope
from stream.baselines.active import TenantStatus, tenant_status
from stream.library.labels import Label, Sender, fitting
from stream.runtime.kafka.connection import TIMEOUT_SECONDS
from stream.runtime.kafka.feedback import publish_feedback
from stream.runtime.probes import counter
from stream.schema.episode import normal_name
from stream.schema.feedback import Feedback
from stream.schema.limits import MAX_NAME_LENGTH
from stream.schema.outputs import MemoryAction, Scored
from stream.scoring.training.sample import MAX_LABELLED
from stream.services.api.access import NamedTenant, Tenant
from stream.services.api.backend import Backend, Connected
from stream.services.api.bodies import Router, json_body, read_json
from stream.services.api.parameters import AgentFilter, NamedDays, UserFilter

_FEEDBACK = counter(
    "surprise_feedback",
    "Labels received at /memory/feedback.",
    label=("surprising", "routine", *get_args(MemoryAction)),
)

router = Router(tags=["labels"])


class NewLabel(Label, forbid_unknown_fields=True):
    """A label gives `surprising`, the right `memory_action`, or both."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.id == "":
            raise ValueError("the id is empty")


class GivenLabel(Feedback, kw_only=True):
    """A label that a person gave."""

    episode: Scored | msgspec.UnsetType | None = msgspec.UNSET


class GivenLabels(msgspec.Struct):
    """The newest label comes first."""

    tenant: str
    labels: list[GivenLabel]


class Suggestions(msgspec.Struct):
    tenant: str
    suggestions: list[Suggestion]


class LabelCounts(msgspec.Struct):
    """People gave `surprising` and `routine`. The judge's are counted where no person gave one."""

    surprising: int
    routine: int
    from_judge: int


class BaselineReport(msgspec.Struct):
    tenant: str
    baseline: TenantStatus
    labels: LabelCounts


@router.post(
    "/memory/feedback",
    summary="Label an episode",
    openapi_extra=json_body(NewLabel, {"id": "e1", "surprising": True}),
)
async def feedback(request: Request, named_tenant: NamedTenant, backend: Connected) -> Feedback:
    """The body has the episode's `id`, and `surprising`, the right `memory_action`, or both. A later answer
    replaces an earlier one.

    It may add `tenant`, `agent_id` and `user_id`, and the api finds the missing ones among the stored
    episodes. An id that is not there is a 404, and one that fits several senders is a 409. With `tenant` and
    `agent_id`, the label is taken for an episode of any age.
    """
    label = await read_json(request, NewLabel, '{"id": "e1", "surprising": true}')
    if named_tenant and label.tenant not in (None, named_tenant):
        raise HTTPException(403, f"tenant: the query or this token is for {named_tenant!r}; leave it out")
    label.tenant = named_tenant or label.tenant
    tenant, agent_id, user_id = await _sender(backend, label)
    stored = Feedback(
        id=str(label.id),
        tenant=tenant,
        agent_id=agent_id,
        user_id=user_id,
        surprising=label.surprising,
        memory_action=label.memory_action,
    )
    async with asyncio.timeout(TIMEOUT_SECONDS):
        await publish_feedback(backend.deployment.settings, [stored])
    if label.surprising is not None:
        _FEEDBACK.labels("surprising" if label.surprising else "routine").inc()
    if label.memory_action:
        _FEEDBACK.labels(label.memory_action).inc()
    return stored


@router.delete("/memory/feedback", summary="Withdraw a label", status_code=204)
async def withdraw(
    tenant: Tenant,
    agent_id: Annotated[
        str, Query(min_length=1, max_length=MAX_NAME_LENGTH, description="The episode's agent.")
    ],
    user_id: UserFilter,
    episode_id: Annotated[str, Query(alias="id", min_length=1, description="The episode's id.")],
    backend: Connected,
) -> None:
    """The answer is 204 also where there was no label."""
    await backend.feedback.catch_up()
    given = backend.feedback.labels_from("person", tenant)
    senders = [(tenant, agent, user) for agent, user, id in given if id == episode_id]
    senders = fitting(senders, tenant, normal_name(agent_id), user_id)
    if len(senders) > 1:
        raise HTTPException(409, f"id: {episode_id!r:.80} fits several people's labels; add user_id")
    for _, agent, user in senders:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await backend.feedback.withdraw(tenant, (agent, user, episode_id))


@router.get("/memory/labels", summary="List the labels that people gave")
async def labels(
    tenant: Tenant,
    agent_id: AgentFilter,
    backend: Connected,
    limit: Annotated[int, Query(ge=0, le=MAX_LABELLED, description="The most to give.")] = MAX_LABELLED,
    with_episodes: Annotated[
        bool, Query(description="Adds each one's `episode`, or null if it is gone.")
    ] = False,
) -> GivenLabels:
    await backend.feedback.catch_up()
    given = (
        GivenLabel(tenant=tenant, agent_id=agent, user_id=user, id=id, **label._asdict())
        for (agent, user, id), label in reversed(backend.feedback.labels_from("person", tenant).items())
        if agent_id in (None, agent)
    )
    listed = list(islice(given, limit))
    if with_episodes:
        await backend.read(_add_episodes, listed)
    return GivenLabels(tenant, listed)


@router.get("/memory/suggestions", summary="Pick a day's episodes that are most worth a label")
async def suggestions(
    tenant: Tenant,
    day: NamedDays,
    agent_id: AgentFilter,
    backend: Connected,
    limit: Annotated[int, Query(ge=1, le=50, description="The most to give.")] = 8,
) -> Suggestions:
    """Half of them aim at a surprise of 0.7, a quarter at 0.2 and a quarter at 1. None has a label yet, and
    no incident or text comes twice.
    """
    await backend.feedback.catch_up()
    labelled = backend.feedback.labels_from("person", tenant)
    chosen = await backend.read(suggest, Scope(tenant, agent_id), day.keys(), labelled, limit)
    return Suggestions(tenant, chosen)


@router.get("/memory/baseline", summary="Get the active baseline, and what labels did to it")
async def baseline(tenant: Tenant, backend: Connected) -> BaselineReport:
    feedback = backend.feedback
    await feedback.catch_up()
    status = await tenant_status(backend.deployment, feedback, tenant)
    given = feedback.labels_from("person", tenant)
    answers = [each.surprising for each in given.values()]
    counts = LabelCounts(
        surprising=answers.count(True),
        routine=answers.count(False),
        from_judge=len(feedback.labels(tenant)) - len(given),
    )
    return BaselineReport(tenant, status, counts)


def _add_episodes(connection: sa.Connection, given: list[GivenLabel]) -> None:
    for label in given:
        found = of_sender(connection, label.tenant, label.agent_id, label.user_id, label.id)
        label.episode = found[-1].whole if found else None


async def _sender(backend: Backend, label: Label) -> Sender:
    """Return whose episode it is. A label that names the tenant and the agent may be for one of any age."""
    tenant, agent_id, user_id = (
        None if name is None else str(name) for name in (label.tenant, label.agent_id, label.user_id)
    )
    if tenant and agent_id and user_id:
        return tenant, agent_id, user_id
    found = await backend.read(with_id, str(label.id), tenant, agent_id, user_id)
    senders = fitting({row.scored.identity[:3] for row in found}, tenant, agent_id, user_id)
    if len(senders) > 1:
        raise HTTPException(409, f"id: {label.id!r} fits several episodes; add tenant, agent_id and user_id")
    if senders:
        return senders[0]
    if tenant and agent_id:
        return tenant, agent_id, None
    raise HTTPException(
        404, f"id: no recent episode is called {label.id!r}; for an older one add tenant and agent_id"
    )
