"""Spans from an ExportTraceServiceRequest in protobuf."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2 as otlp

from stream.formats.otlp.span import Attributes, BadSpan, Span

_LENGTH_DELIMITED = 2


def read_spans(raw: bytes) -> Iterator[Span | BadSpan]:
    """Raises ValueError. Spans are parsed one by one: protobuf fails a whole message for one bad string."""
    try:
        groups = _parts(raw, otlp.TracesData.RESOURCE_SPANS_FIELD_NUMBER)
        if raw and not groups:
            raise ValueError("it has no resource_spans")
        for group in groups:
            described = b"".join(_parts(group, otlp.ResourceSpans.RESOURCE_FIELD_NUMBER))
            resource = _attributes(Resource.FromString(described).attributes)
            for scope in _parts(group, otlp.ResourceSpans.SCOPE_SPANS_FIELD_NUMBER):
                for span in _parts(scope, otlp.ScopeSpans.SPANS_FIELD_NUMBER):
                    yield _span(span, resource)
    except DecodeError:
        raise ValueError("it is neither JSON nor well-formed protobuf") from None


def _parts(message: bytes, number: int) -> list[bytes]:
    """The values of one field, unparsed."""
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [
        each.data for each in fields if each.field_number == number and each.wire_type == _LENGTH_DELIMITED
    ]


def _span(raw: bytes, resource: Attributes) -> Span | BadSpan:
    try:
        span = otlp.Span.FromString(raw)
    except DecodeError:
        return BadSpan(raw, "its protobuf is damaged, or a string in it is not UTF-8")
    exceptions = [event for event in span.events if event.name == "exception"]
    return Span(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex(),
        name=span.name,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        failed=span.status.code == otlp.Status.STATUS_CODE_ERROR,
        status_message=span.status.message,
        attributes=_attributes(span.attributes),
        exception=_attributes(exceptions[-1].attributes) if exceptions else {},
        resource=resource,
    )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "string_value" | "bool_value" | "int_value" | "double_value" as kind:
            return getattr(value, kind)
    return None
