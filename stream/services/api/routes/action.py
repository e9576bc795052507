"""POST /memory/action sends episodes through Kafka, and replies with their scores."""

import asyncio
import uuid

import msgspec
from fastapi import HTTPException, Request, Response

from stream.analytics.entries import as_stored
from stream.errors import RejectedError
from stream.ingest.loose_json import MAX_BUNDLE_BYTES
from stream.ingest.records import Reading, unpack
from stream.schema.episode import Episode
from stream.schema.outputs import Rejected, Scored, Tick
from stream.services.api.access import NamedTenant
from stream.services.api.backend import Backend, Connected
from stream.services.api.bodies import Router, json_body, json_of, json_reply, read_body
from stream.services.api.intake import FOREIGN_TENANT, Admitted, Answer, EpisodeKey

_SMALL_BODY_BYTES = 64 * 1024
_STATUS_OF_CAUSE = {FOREIGN_TENANT: 403, "too_large": 413}
_NOT_YET = (
    "Kafka has it, but no score came in time: the workers are busy or down, "
    "or this agent sent the same id before and it was scored then"
)

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

router = Router(tags=["scoring"])


class ScoredWithTick(Scored, kw_only=True):
    """An episode as in the scored topic, with its tick."""

    tick: Tick


class Pending(EpisodeKey, frozen=True):
    """An episode that Kafka has, but whose score did not come in time."""

    detail: str = _NOT_YET


class Refused(msgspec.Struct):
    """An episode that a worker rejected."""

    id: str | None
    detail: str


class Bundle(msgspec.Struct):
    """The reply to a transcript or to spans. `skipped` counts the parts that made no episode, by kind."""

    scored: list[Scored] = []
    ticks: list[Tick] = []
    pending: list[Pending] = []
    rejected: list[Refused] = []
    skipped: dict[str, int] = {}


@router.post(
    "/memory/action",
    summary="Score an episode",
    openapi_extra=json_body(Episode, {"content": "The deploy failed"}),
    responses={200: json_of(ScoredWithTick, Bundle), 202: json_of(Pending, Bundle)},
)
async def action(request: Request, named_tenant: NamedTenant, backend: Connected) -> Response:
    """The episode goes through Kafka, and its score comes back. The answer is 202 if that takes longer than
    `api_wait_seconds`, and for a repeated `id`. An episode without an `id` gets a random one, so send your
    own if you may retry.

    The body may also be a chat message, a transcript or OTLP JSON, of up to 32 MiB. The last two get a
    `Bundle`. If the api refuses one of their episodes, it publishes none.
    """
    body = await read_body(request, MAX_BUNDLE_BYTES)
    reading = backend.admission.reading(named_tenant)
    if len(body) <= _SMALL_BODY_BYTES:
        episodes, is_bundle = _admit_all(backend, body, named_tenant, reading)
    else:
        episodes, is_bundle = await asyncio.to_thread(_admit_all, backend, body, named_tenant, reading)
    bundle = _bundle(await backend.submit(episodes), reading)
    if is_bundle:
        return json_reply(bundle, 202 if bundle.pending else 200)
    if bundle.rejected:
        raise HTTPException(422, bundle.rejected[0].detail)
    if bundle.pending:
        return json_reply(bundle.pending[0], 202)
    return json_reply(_decode_fields(msgspec.json.encode(bundle.scored[0])) | {"tick": bundle.ticks[0]})


def _admit_all(
    backend: Backend, body: bytes, named_tenant: str | None, reading: Reading
) -> tuple[list[Admitted], bool]:
    """Admit all of the body's episodes or none, and say whether its form is one that holds many."""
    position = uuid.uuid4().hex
    found = unpack(body, position, reading)
    try:
        episodes = [backend.admission.admit(each, named_tenant) for each in found]
    except RejectedError as error:
        raise HTTPException(_STATUS_OF_CAUSE.get(error.cause, 422), str(error)) from None
    return episodes, [fallback_id for _, _, fallback_id in found] != [position]


def _bundle(answers: dict[EpisodeKey, Answer], reading: Reading) -> Bundle:
    bundle = Bundle(skipped=reading.skipped)
    for key, answer in answers.items():
        if answer.scored and answer.tick:
            bundle.scored.append(as_stored(answer.scored.value))
            bundle.ticks.append(as_stored(answer.tick.value))
        elif answer.rejected:
            reason = msgspec.json.decode(answer.rejected.value, type=Rejected).reason
            bundle.rejected.append(Refused(key.id, reason))
        else:
            bundle.pending.append(Pending(*msgspec.structs.astuple(key)))
    return bundle
