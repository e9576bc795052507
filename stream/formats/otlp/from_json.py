"""Spans from OTLP/JSON. Protobuf's own JSON parser will not do: it reads the hex ids as base64."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from stream.formats.otlp.span import Attributes, BadSpan, Span

_Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_HEX = re.compile("[0-9a-fA-F]*")


class _Message(Struct, rename="camel"):
    pass


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None


class _Array(_Message):
    values: list[_Value] | None = None


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Pairs(_Message):
    values: list[_Pair] | None = None


class _Described(_Message):
    """An event or a resource."""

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
    status: _Status | None = None
    events: list[_Described] | None = None


class _ScopeSpans(_Message):
    spans: list[Any] | None = None


class _ResourceSpans(_Message):
    resource: _Described | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceSpans] | None


def read_spans(document: Any) -> Iterator[Span | BadSpan]:
    """Raises ValueError."""
    if document == {}:
        return
    for group in msgspec.convert(document, _Request, strict=False).resource_spans or ():
        resource = _attributes(group.resource.attributes if group.resource else None)
        for scope in group.scope_spans or ():
            for given in scope.spans or ():
                try:
                    yield _span(msgspec.convert(given, _Span, strict=False), resource)
                except ValueError as error:
                    yield BadSpan(json.dumps(given).encode(), str(error))


def _span(span: _Span, resource: Attributes) -> Span:
    status = span.status or _Status()
    exceptions = [event for event in span.events or () if event.name == "exception"]
    return Span(
        trace_id=_hex(span.trace_id or ""),
        span_id=_hex(span.span_id or ""),
        parent_id=_hex(span.parent_span_id or ""),
        name=span.name or "",
        start_ns=span.start_time_unix_nano or 0,
        end_ns=span.end_time_unix_nano or 0,
        failed=status.code in (2, "2", "STATUS_CODE_ERROR"),
        status_message=status.message or "",
        attributes=_attributes(span.attributes),
        exception=_attributes(exceptions[-1].attributes) if exceptions else {},
        resource=resource,
    )


def _hex(given: str) -> str:
    """Ids that protobuf's own JSON printer wrote are base64, and at their lengths always end in `=`."""
    if given.endswith("="):
        return base64.b64decode(given).hex()
    if not _HEX.fullmatch(given):
        raise ValueError(f"the id {given!r:.40} is not hex")
    return given.lower()


def _attributes(pairs: list[_Pair] | None) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs or () if pair.value}


def _value(value: _Value) -> Any:
    if value.array_value:
        return [_value(item) for item in value.array_value.values or ()]
    if value.kvlist_value:
        return _attributes(value.kvlist_value.values)
    scalars = (value.string_value, value.bool_value, value.int_value, value.double_value)
    return next((scalar for scalar in scalars if scalar is not None), None)
