"""A span, whichever encoding it came in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Attributes = Mapping[str, Any]


class Span(NamedTuple):
    trace_id: str  # ids are lower-case hex
    span_id: str
    parent_id: str
    name: str
    start_ns: int
    end_ns: int
    failed: bool
    status_message: str
    attributes: Attributes
    exception: Attributes  # of the last event named `exception`
    resource: Attributes


class BadSpan(NamedTuple):
    raw: bytes
    problem: str
