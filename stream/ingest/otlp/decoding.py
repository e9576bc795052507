"""Spans and log records from an OTLP export request, in JSON or protobuf.

Protobuf's own JSON parser is slow, and would take hex ids for base64. So JSON has types of its own here,
with the same fields as protobuf's messages, and the same functions read both.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from msgspec import Meta, Struct
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from stream.ingest.otlp.span import Attributes, Event, Item, LogRecord, Span, Unreadable

_Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_HEX = re.compile("[0-9a-fA-F]*")

_FIXED_64, _LENGTH_DELIMITED = 1, 2
# Requests for traces and for logs number these fields alike.
_GROUPS = trace_pb2.TracesData.RESOURCE_SPANS_FIELD_NUMBER
_RESOURCE = trace_pb2.ResourceSpans.RESOURCE_FIELD_NUMBER
_SCOPED = trace_pb2.ResourceSpans.SCOPE_SPANS_FIELD_NUMBER
_SCOPE = trace_pb2.ScopeSpans.SCOPE_FIELD_NUMBER
_ITEMS = trace_pb2.ScopeSpans.SPANS_FIELD_NUMBER
_LOG_TIMES = (
    logs_pb2.LogRecord.TIME_UNIX_NANO_FIELD_NUMBER,
    logs_pb2.LogRecord.OBSERVED_TIME_UNIX_NANO_FIELD_NUMBER,
)


class _Message(Struct, rename="camel"):
    pass


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None

    def WhichOneof(self, _: str) -> str | None:
        for kind in self.__struct_fields__:
            if getattr(self, kind) is not None:
                return kind
        return None


class _Array(_Message):
    values: list[_Value] | None = None


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Pairs(_Message):
    values: list[_Pair] | None = None


class _Described(_Message):
    """An event, a scope or a resource."""

    name: str | None = None
    attributes: list[_Pair] | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Span(_Described):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: _Nanoseconds | None = None
    end_time_unix_nano: _Nanoseconds | None = None
    flags: int | None = None
    status: _Status | None = None
    events: list[_Described] | None = None


class _LogRecord(_Described):
    trace_id: str | None = None
    span_id: str | None = None
    time_unix_nano: _Nanoseconds | None = None
    observed_time_unix_nano: _Nanoseconds | None = None
    event_name: str | None = None
    body: _Value | None = None


class _Scoped(_Message):
    scope: _Described | None = None
    spans: list[Any] | None = None
    log_records: list[Any] | None = None


class _Group(_Message):
    resource: _Described | None = None
    scope_spans: list[_Scoped] | None = None
    scope_logs: list[_Scoped] | None = None


class _Request(_Message):
    resource_spans: list[_Group] | None = None
    resource_logs: list[_Group] | None = None


def is_request(document: Any) -> bool:
    return isinstance(document, dict) and ("resourceSpans" in document or "resourceLogs" in document)


def json_items(document: Any) -> Iterator[Item]:
    """Yield a request's spans and log records. Raise ValueError if it is not OTLP."""
    request = msgspec.convert(document, _Request, strict=False)
    if document and not is_request(document):
        raise ValueError("it has no `resourceSpans` or `resourceLogs`")
    for group in (*(request.resource_spans or ()), *(request.resource_logs or ())):
        resource = _attributes(group.resource.attributes if group.resource else None)
        for scoped in group.scope_spans or group.scope_logs or ():
            scope = (scoped.scope and scoped.scope.name) or ""
            for given in scoped.spans or scoped.log_records or ():
                try:
                    if scoped.spans:
                        yield _span(msgspec.convert(given, _Span, strict=False), resource, scope)
                    else:
                        yield _log_record(msgspec.convert(given, _LogRecord, strict=False), resource)
                except ValueError as error:
                    yield Unreadable(json.dumps(given).encode(), str(error))


def protobuf_items(raw: bytes) -> Iterator[Item]:
    """Parse items one by one, as one bad string fails a whole message. Raise ValueError if not OTLP."""
    try:
        groups = _parts(raw, _GROUPS)
        if raw and not groups:
            raise ValueError("it has no resource_spans")
        for group in groups:
            resource = _attributes(Resource.FromString(b"".join(_parts(group, _RESOURCE))).attributes)
            for scoped in _parts(group, _SCOPED):
                scope = InstrumentationScope.FromString(b"".join(_parts(scoped, _SCOPE))).name
                for item in _parts(scoped, _ITEMS):
                    yield _item(item, resource, scope)
    except DecodeError:
        raise ValueError("it is neither JSON nor well-formed protobuf") from None


def _fields(message: bytes) -> Any:
    return UnknownFieldSet(Empty.FromString(message))


def _parts(message: bytes, number: int) -> list[bytes]:
    """Return the values of one field, unparsed."""
    fields = _fields(message)
    return [
        each.data for each in fields if each.field_number == number and each.wire_type == _LENGTH_DELIMITED
    ]


def _item(raw: bytes, resource: Attributes, scope: str) -> Item:
    try:
        if _is_log_record(raw):
            return _log_record(logs_pb2.LogRecord.FromString(raw), resource)
        return _span(trace_pb2.Span.FromString(raw), resource, scope)
    except DecodeError:
        return Unreadable(raw, "its protobuf is damaged, or a string in it is not UTF-8")


def _is_log_record(raw: bytes) -> bool:
    """Tell a log record from a span by its time fields, since a topic or a file may hold either."""
    if raw.startswith(b"\n"):  # This is a span's trace id.
        return False
    return any(each.field_number in _LOG_TIMES and each.wire_type == _FIXED_64 for each in _fields(raw))


def _span(span: _Span | trace_pb2.Span, resource: Attributes, scope: str) -> Span:
    status = span.status or _Status()
    return Span(
        trace_id=_hex(span.trace_id),
        span_id=_hex(span.span_id),
        parent_id=_hex(span.parent_span_id),
        start_ns=span.start_time_unix_nano or 0,
        end_ns=span.end_time_unix_nano or 0,
        attributes=_attributes(span.attributes),
        events=[Event(event.name or "", _attributes(event.attributes)) for event in span.events or ()],
        resource=resource,
        name=span.name or "",
        scope=scope,
        flags=span.flags or 0,
        failed=status.code in (2, "2", "STATUS_CODE_ERROR"),
        status_message=status.message or "",
        is_ok=status.code in (1, "1", "STATUS_CODE_OK"),
    )


def _log_record(record: _LogRecord | logs_pb2.LogRecord, resource: Attributes) -> LogRecord:
    return LogRecord(
        trace_id=_hex(record.trace_id),
        span_id=_hex(record.span_id),
        time_ns=record.time_unix_nano or record.observed_time_unix_nano or 0,
        event_name=record.event_name or "",
        attributes=_attributes(record.attributes),
        body=record.body and _value(record.body),
        resource=resource,
    )


def _hex(given: bytes | str | None) -> str:
    """Return an id as hex. Protobuf's JSON printer writes ids in base64, where they always end in `=`."""
    if not isinstance(given, str):
        return given.hex() if given else ""
    if given.endswith("="):
        return base64.b64decode(given).hex()
    if not _HEX.fullmatch(given):
        raise ValueError(f"the id {given!r:.40} is not hex")
    return given.lower()


def _attributes(pairs: Iterable[_Pair | KeyValue] | None) -> Attributes:
    return {pair.key: _value(value) for pair in pairs or () if (value := pair.value) is not None}


def _value(value: _Value | AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind not in _Value.__struct_fields__:
        return None
    inner = getattr(value, kind)
    if kind == "array_value":
        return [_value(item) for item in inner.values or ()]
    return _attributes(inner.values) if kind == "kvlist_value" else inner
