"""POST /v1/traces and POST /v1/logs receive OTLP over HTTP."""

import asyncio
import uuid
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from typing import NamedTuple

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from stream.errors import RejectedError
from stream.ingest.loose_json import MAX_BUNDLE_BYTES
from stream.ingest.otlp import Export, read_export
from stream.runtime.compat.outbox import Outgoing
from stream.runtime.kafka.traces import trace_records
from stream.runtime.probes import counter
from stream.services.api.access import NamedTenant
from stream.services.api.backend import Backend, Connected
from stream.services.api.bodies import read_body
from stream.services.api.intake import Admission, Admitted

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_BODY = {"requestBody": {"content": {_PROTOBUF: {}, _JSON: {"schema": {"type": "object"}}}}}

_SPANS = counter(
    "surprise_http_spans", "Spans received at /v1/traces.", result=("published", "rejected", "other")
)

router = APIRouter(tags=["OpenTelemetry"])


class _Checked(NamedTuple):
    episodes: list[Admitted]
    traces: dict[int, list[Outgoing]]
    errors: list[str]
    published: int
    others: int


@router.post(
    "/v1/traces",
    summary="Receive spans (OTLP/HTTP)",
    description="A run's request, tool results and answer become episodes, and other spans are counted. The "
    "answer comes once Kafka has them. A span that is refused is reported in `partial_success`, and not in "
    "the rejected topic. An error is a `google.rpc.Status`.",
    openapi_extra=_BODY,
)
async def traces(request: Request, named_tenant: NamedTenant, backend: Connected) -> Response:
    return await _receive(request, named_tenant, backend, "rejectedSpans")


@router.post(
    "/v1/logs",
    summary="Receive log records (OTLP/HTTP)",
    description="GenAI events give the texts that their spans lack. Other records are counted.",
    openapi_extra=_BODY,
)
async def logs(request: Request, named_tenant: NamedTenant, backend: Connected) -> Response:
    return await _receive(request, named_tenant, backend, "rejectedLogRecords")


async def _receive(request: Request, named_tenant: str | None, backend: Backend, count_name: str) -> Response:
    if _media_type(request) not in (_JSON, _PROTOBUF):
        raise HTTPException(415, f"Content-Type: send {_PROTOBUF} or {_JSON}")
    body = await read_body(request, MAX_BUNDLE_BYTES)
    checked = await asyncio.to_thread(_check, body, named_tenant, backend)
    await backend.publisher.publish(checked.episodes, checked.traces)
    errors = checked.errors
    for result, count in (
        ("published", checked.published),
        ("rejected", len(errors)),
        ("other", checked.others),
    ):
        _SPANS.labels(result).inc(count)
    if _media_type(request) == _JSON:
        rejected = errors and {count_name: str(len(errors)), "errorMessage": errors[0]}
        return Response(msgspec.json.encode({"partialSuccess": rejected} if errors else {}), media_type=_JSON)
    # The response for logs has the same bytes as the one for traces.
    partial = (
        ExportTracePartialSuccess(rejected_spans=len(errors), error_message=errors[0]) if errors else None
    )
    return Response(
        ExportTraceServiceResponse(partial_success=partial).SerializeToString(), media_type=_PROTOBUF
    )


def failure(request: Request, status: int, message: str, headers: Mapping[str, str] | None) -> Response:
    """Return an error as a google.rpc.Status, in the request's encoding."""
    if _media_type(request) != _PROTOBUF:
        return Response(msgspec.json.encode({"message": message}), status, headers, _JSON)
    # Status has its message in field 2, as this type has, which saves a dependency.
    body = ExportTracePartialSuccess(error_message=message).SerializeToString()
    return Response(body, status, headers, _PROTOBUF)


def _check(body: bytes, named_tenant: str | None, backend: Backend) -> _Checked:
    deployment, admission = backend.deployment, backend.admission
    try:
        export = read_export(body, uuid.uuid4().hex)
    except RejectedError as error:
        raise HTTPException(413 if error.cause == "too_large" else 400, str(error)) from None
    errors = _rejections(admission, export, named_tenant)
    steps = [step for trace in export.traces.values() for step in trace]
    for step in steps:
        is_foreign = named_tenant and (step.own.tenant or step.resource.tenant) not in (None, named_tenant)
        if is_foreign or step.position in errors:
            step.settled, step.tool, step.request, step.answer, step.results = True, None, "", "", []
        if named_tenant is not None:
            step.own.tenant, step.resource.tenant = None, named_tenant
    published = sum(step.kind in ("tool", "run") and not step.settled for step in steps)
    accepted = Export.of(steps)
    accepted.take_independent()
    episodes = []
    for each in accepted.episodes:
        # Without a span that was refused, another of its run may give the same invalid episode.
        with suppress(RejectedError):
            episodes.append(admission.admit(each, named_tenant))
    records = trace_records(
        accepted, None, deployment.layout.partitions, mask=deployment.settings.mask_secrets
    )
    return _Checked(episodes, records, list(errors.values()), published, export.passed_over.total())


def _rejections(admission: Admission, export: Export, named_tenant: str | None) -> dict[str, str]:
    """Return why spans are refused, by position.

    The reply cannot wait for the rest of a trace, so a copy is read as if it stood alone.
    """
    trial = Export.of(copy(step) for trace in export.traces.values() for step in trace)
    candidates = [(each.unpacked, each.step.position) for each in trial.alone()]
    errors = {}
    for unpacked, position in (*candidates, *((each, each[2]) for each in export.episodes)):
        try:
            admission.admit(unpacked, named_tenant)
        except RejectedError as error:
            errors[position] = str(error)
    return errors


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
