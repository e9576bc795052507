"""The routes that recall a person's memories, and that take corrections of them."""

from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Path, Query, Request, Response

from stream.errors import SurpriseError
from stream.recall.requests import Owner, correcting, correction_of
from stream.recall.table import find_memories, list_people, read_statuses
from stream.schema.episode import name_or_default, normal_name, user_name
from stream.schema.limits import MAX_NAME_LENGTH
from stream.schema.memories import Correction, Memory, MemoryStatus
from stream.services.api.access import Tenant
from stream.services.api.backend import Backend, Connected
from stream.services.api.bodies import Router, json_body, json_of, json_reply, read_json
from stream.services.api.parameters import MOST_NAMES, AgentFilter

_PATH = "/users/{user_id:text}/memories"
_MOST_MEMORIES = 100_000

router = Router(tags=["recall"])


class Memories(msgspec.Struct):
    """The most relevant come first, or without a query those most worth knowing."""

    memories: list[Memory]


class ListedUser(msgspec.Struct):
    """The count of `memories` includes the replaced and deleted ones."""

    user_id: str
    memories: int


class Users(msgspec.Struct):
    """The person whose memories changed last comes first."""

    users: list[ListedUser]
    truncated: bool


class Statuses(msgspec.Struct):
    """A status for each memory asked about, or null where there is no such memory."""

    statuses: list[MemoryStatus | None]


# Each is an agent_id, a user_id and a memory's id.
_MemoryKeys = Annotated[list[tuple[str, str | None, str]], msgspec.Meta(max_length=1_000)]


class Settlement(msgspec.Struct, forbid_unknown_fields=True):
    """A memory's new status. To name `replaced_by` is enough to replace it."""

    status: MemoryStatus | None = None
    replaced_by: str | None = None


class Unapplied(msgspec.Struct):
    """Kafka has the correction, and a worker will apply it."""

    id: str
    detail: str = "Kafka has the correction, but no worker applied it in time"


async def _owner(
    tenant: Tenant,
    agent_id: AgentFilter,
    user_id: Annotated[str, Path()],
    given: Annotated[
        str | None,
        Query(
            alias="user_id", description="With `-` in the path: the person, or empty for episodes of nobody."
        ),
    ] = None,
    session_id: Annotated[
        str | None, Query(max_length=MAX_NAME_LENGTH, description="The session, where `user_id` is empty.")
    ] = None,
) -> Owner:
    if given is not None and user_id != "-":
        raise HTTPException(422, "user_id: give it in the query only with `-` in the path")
    owner = Owner.named(tenant, agent_id, user_id if given is None else given, session_id)
    if owner.user_id is None and given is None:
        raise HTTPException(422, "user_id: it is blank")
    return owner


Whose = Annotated[Owner, Depends(_owner)]
_CORRECTED: dict[int | str, dict[str, Any]] = {200: json_of(Memory), 202: json_of(Unapplied)}


@router.get(_PATH, summary="Recall a person's memories")
async def recall_memories(
    owner: Whose,
    backend: Connected,
    q: Annotated[str | None, Query(description="What is asked. Unset gives a profile.")] = None,
    limit: Annotated[int, Query(ge=1, le=_MOST_MEMORIES, description="The most to give.")] = 10,
    history: Annotated[bool, Query(description="Adds the replaced and deleted ones.")] = False,
) -> Memories:
    """A recall that follows a 200 from `POST /memory/action` or from a correction sees its effect."""
    return Memories(await backend.read(backend.recall.search, owner, q, limit, history))


@router.delete(f"{_PATH}/{{id}}", summary="Delete a memory", responses=_CORRECTED)
async def delete_memory(owner: Whose, id: str, backend: Connected) -> Response:
    """It stays as history, and can be restored. The answer is the memory as it then is."""
    return await _correct(backend, owner, Correction(id, "deleted"))


@router.post(f"{_PATH}/{{id}}/restore", summary="Make a memory current again", responses=_CORRECTED)
async def restore_memory(owner: Whose, id: str, backend: Connected) -> Response:
    """The memory that replaced it stays current too."""
    return await _correct(backend, owner, Correction(id, "current"))


@router.patch(
    f"{_PATH}/{{id}}",
    summary="Settle a memory's conflicts",
    openapi_extra=json_body(Settlement),
    responses=_CORRECTED,
)
async def settle_memory(owner: Whose, id: str, request: Request, backend: Connected) -> Response:
    """The body may have a new `status`, or `replaced_by`, the id of a memory that replaces this one. That is
    a 409 unless that memory is current. The body `{}` says that this memory and its `conflicts` all hold.
    """
    given = await read_json(request, Settlement, "a JSON object with `status` and `replaced_by`, or neither")
    try:
        correction = correction_of(id, given.status, given.replaced_by)
    except SurpriseError as error:
        raise HTTPException(422, str(error)) from None
    return await _correct(backend, owner, correction)


@router.get("/users", summary="List the people who have had memories")
async def users(
    tenant: Tenant,
    agent_id: AgentFilter,
    backend: Connected,
    q: Annotated[
        str, Query(max_length=MAX_NAME_LENGTH, description="A part of the id, with ASCII in any case.")
    ] = "",
    limit: Annotated[int, Query(ge=1, le=MOST_NAMES, description="The most to give.")] = 50,
) -> Users:
    found = await backend.read(list_people, tenant, agent_id, normal_name(q), limit + 1)
    return Users([ListedUser(*each) for each in found[:limit]], len(found) > limit)


@router.post(
    "/memories/statuses", summary="Get some memories' statuses", openapi_extra=json_body(_MemoryKeys)
)
async def statuses(tenant: Tenant, request: Request, backend: Connected) -> Statuses:
    """The body is a list of up to 1,000 `[agent_id, user_id, id]`."""
    given = await read_json(request, _MemoryKeys, "a JSON list of [agent_id, user_id, id]")
    keys = [(name_or_default(agent_id), user_name(user_id), id) for agent_id, user_id, id in given]
    return Statuses(await backend.read(read_statuses, tenant, keys))


async def _correct(backend: Backend, owner: Owner, correction: Correction) -> Response:
    """Send the correction through the gate, and answer with the memory as it then is."""
    memory = await _find(backend, owner, correction.id)
    owner = owner._replace(agent_id=memory.agent_id)
    if correction.replaced_by and (await _find(backend, owner, correction.replaced_by)).status != "current":
        raise HTTPException(409, "replaced_by: that memory is not current; restore it first")
    admitted = backend.admission.admit((correcting(memory, correction), b"", ""), None)
    if not (await backend.submit([admitted]))[admitted.key].scored:
        return json_reply(Unapplied(memory.id), 202)
    return json_reply(await _find(backend, owner, memory.id))


async def _find(backend: Backend, owner: Owner, id: str) -> Memory:
    found = await backend.read(find_memories, owner, id)
    if not found:
        raise HTTPException(404, f"this person has no memory with the id {id!r:.80}")
    return found[0]
