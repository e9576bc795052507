"""Listing, searching and opening episodes, and listing their sessions."""

import datetime
import re
from typing import Annotated

import msgspec
import sqlalchemy as sa
from fastapi import HTTPException, Query
from pydantic import AwareDatetime

from stream.analytics.entries import LISTED, EpisodeRow, as_stored, key_at
from stream.analytics.episodes import leading_to, of_sender, ticks_of, with_id
from stream.analytics.search import EpisodeFilter, list_episodes
from stream.analytics.sessions import ListedSession, troubled_sessions
from stream.analytics.tables import ALWAYS, KeyRange, Scope
from stream.library.labels import fitting
from stream.schema.feedback import LabelSource, label_key
from stream.schema.outputs import MemoryAction, Scored, Tick
from stream.services.api.access import Tenant
from stream.services.api.backend import Connected
from stream.services.api.bodies import AboutDays, Router
from stream.services.api.parameters import AgentFilter, AnyDays, EpisodeId, UserFilter, or_today

_MOST_EPISODES = 500
# A page ends early once it is this large.
_MOST_BYTES = 8 * 1024 * 1024

router = Router(tags=["episodes"])


class EpisodePage(AboutDays):
    """Scored episodes in time order. `next` is the next page's `cursor`, or null at the end."""

    episodes: list[Scored]
    next: str | None


class EpisodeInFull(msgspec.Struct):
    """An episode with its tick and its label.

    `before` has up to five episodes that led to it, oldest first. They are among the previous 200 of its
    session, or else of its person, or else of its agent, and none is another person's. `revised` is the
    episode that its `revises` names.
    """

    episode: Scored
    tick: Tick | None
    before: list[Scored]
    revised: Scored | None
    label: bool | None = None
    label_memory_action: MemoryAction | None = None
    label_source: LabelSource | None = None


class SessionList(AboutDays):
    """The most troubled session comes first, and among equals the latest."""

    sessions: list[ListedSession]
    truncated: bool


SessionFilter = Annotated[str | None, Query(description="Only this session.")]


@router.get("/memory/episodes", summary="List or search episodes, in time order")
async def episodes(
    tenant: Tenant,
    days: AnyDays,
    agent_id: AgentFilter,
    user_id: UserFilter,
    backend: Connected,
    q: Annotated[str, Query(max_length=1_000, description="Words that `content` must all have.")] = "",
    session_id: SessionFilter = None,
    memory_action: Annotated[MemoryAction | None, Query(description="Only those with this action.")] = None,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=_MOST_EPISODES, description="A page also ends at 8 MiB.")] = 50,
    from_hour: Annotated[int, Query(ge=0, le=23, description="Begin at this hour of the first day.")] = 0,
    incident: Annotated[str | None, Query(description="Only this incident's episodes.")] = None,
    min_surprise: Annotated[float, Query(ge=0, le=1, description="Only those that reach it.")] = 0,
    newest_first: Annotated[bool, Query(description="Reverses the order.")] = False,
) -> EpisodePage:
    """Without a day, `q`, `user_id` and `session_id` look at every day, and a plain list is of today. An
    episode that arrives late, with a time before the cursor, appears only when you start again.
    """
    words = q.strip() or None
    days = days if words or user_id or session_id else or_today(days)
    keys = _past(cursor, days.keys(from_hour), newest_first)
    labels = user_id, session_id or None, incident or None, memory_action
    wanted = EpisodeFilter(Scope(tenant, agent_id), keys, words, *labels, min_surprise, newest_first)
    return EpisodePage(*days.named(), tenant, *await backend.read(_page, wanted, limit))


@router.get("/memory/episodes/{id:text}", summary="Open one episode")
async def episode(
    episode_id: EpisodeId,
    tenant: Tenant,
    agent_id: AgentFilter,
    user_id: UserFilter,
    backend: Connected,
    created_at: Annotated[AwareDatetime | None, Query(description="Chooses among repeats of an id.")] = None,
) -> EpisodeInFull:
    """The names may be left out where only one episode fits, and otherwise the answer is 409. Without
    `user_id`, an episode of no person is preferred. Where one sender used an id twice, the latest is given.
    """
    row, reply = await backend.read(_in_full, episode_id, tenant, agent_id, user_id, created_at)
    await backend.feedback.catch_up()
    key = label_key(row.scored)
    label, source = backend.feedback.label_of(tenant, key)
    # An earlier release's label names no person if it was given before its episode was counted.
    if source is None and len(await backend.read(_senders, episode_id, tenant, key[0])) == 1:
        label, source = backend.feedback.label_of(tenant, (key[0], None, episode_id))
    reply.label, reply.label_memory_action, reply.label_source = label.surprising, label.memory_action, source
    return reply


@router.get("/memory/sessions", summary="List sessions, the most troubled first")
async def sessions(
    tenant: Tenant,
    days: AnyDays,
    agent_id: AgentFilter,
    user_id: UserFilter,
    backend: Connected,
    session_id: SessionFilter = None,
    limit: Annotated[int, Query(ge=1, le=10_000, description="The most to give.")] = 500,
) -> SessionList:
    """They are those with an episode on these days. Without a day, `user_id` and `session_id` look at every
    day. Two people or two agents with the same `session_id` have two sessions.
    """
    days = days if user_id or session_id else or_today(days)
    wanted = Scope(tenant, agent_id), days.keys(), limit + 1, user_id, session_id or None
    found = await backend.read(troubled_sessions, *wanted)
    listed = [each.listed() for each in found[:limit]]
    return SessionList(*days.named(), tenant, listed, len(found) > limit)


def _page(connection: sa.Connection, wanted: EpisodeFilter, limit: int) -> tuple[list[Scored], str | None]:
    page: list[Scored] = []
    size, last = 0, 0
    for row in list_episodes(connection, wanted, limit + 1):
        if len(page) == limit or size > _MOST_BYTES:
            return page, str(last)
        page.append(row.whole)
        size, last = size + len(row.record), row.key
    return page, None


def _past(cursor: str | None, keys: KeyRange, newest_first: bool) -> KeyRange:
    """Return the keys that are left after a cursor."""
    if not cursor:
        return keys
    if not re.fullmatch(r"-?[0-9]{1,19}", cursor) or abs(int(cursor)) > ALWAYS.end:
        raise HTTPException(
            422, f"cursor: {cursor!r:.60} is not a cursor; send the `next` of the page before"
        )
    if newest_first:
        return KeyRange(keys.start, min(keys.end, int(cursor)))
    return KeyRange(max(keys.start, int(cursor) + 1), keys.end)


def _senders(connection: sa.Connection, episode_id: str, tenant: str, agent_id: str) -> set[str | None]:
    return {row.scored.user_id for row in with_id(connection, episode_id, tenant, agent_id, None)}


def _in_full(
    connection: sa.Connection,
    episode_id: str,
    tenant: str,
    agent_id: str | None,
    user_id: str | None,
    created_at: datetime.datetime | None,
) -> tuple[EpisodeRow, EpisodeInFull]:
    at = key_at(created_at) if created_at else None
    found = [
        row for row in with_id(connection, episode_id, tenant, agent_id, user_id, at) if row.kind < LISTED
    ]
    senders = fitting({row.scored.identity[:3] for row in found}, tenant, agent_id, user_id)
    if not senders:
        raise HTTPException(
            404, f"id: found no episode {episode_id!r:.80}; it may have expired or been erased"
        )
    if len(senders) > 1:
        raise HTTPException(409, f"id: {episode_id!r:.80} fits several episodes; add agent_id and user_id")
    row = max((each for each in found if each.scored.identity[:3] == senders[0]), key=lambda each: each.key)
    revises = row.scored.revises
    earlier = of_sender(connection, *senders[0], revises) if revises else []
    earlier = [each for each in earlier if each.key != row.key]
    # Of several with that id, the latest before it. A late arrival may revise a later one.
    revised = max(earlier, key=lambda each: (each.key < row.key, each.key), default=None)
    record = ticks_of(connection, [row]).get(row.pair)
    tick, before = as_stored(record) if record else None, [each.whole for each in leading_to(connection, row)]
    return row, EpisodeInFull(row.whole, tick, before, revised.whole if revised else None)
