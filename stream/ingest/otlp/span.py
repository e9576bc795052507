"""Spans and log records, whichever encoding they came in."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stream.ingest.loose_json import parsed, word

Attributes = dict[str, Any]

DETAILS = "gen_ai.client.inference.operation.details"
# The older conventions have one event for each message.
INPUT_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
MESSAGE_EVENTS = {*INPUT_EVENTS, "gen_ai.choice"}

# The bit of a span's flags that says that its parent is in another process.
REMOTE_PARENT = 0x200

# A record with one of these names is the last of its call.
_LAST = ("gen_ai.choice", DETAILS)


class Event(NamedTuple):
    name: str
    attributes: Attributes


class Span(NamedTuple):
    trace_id: str  # Ids are lower-case hex.
    span_id: str
    parent_id: str
    start_ns: int
    end_ns: int
    attributes: Attributes
    events: Sequence[Event]
    resource: Attributes
    name: str = ""
    scope: str = ""  # The name of the library that made it.
    flags: int = 0
    failed: bool = False
    status_message: str = ""
    is_ok: bool = False  # The status is OK, and not merely unset.


class LogRecord(NamedTuple):
    trace_id: str
    span_id: str
    time_ns: int
    event_name: str
    attributes: Attributes
    body: Any
    resource: Attributes


class Unreadable(NamedTuple):
    raw: bytes
    problem: str


Item = Span | LogRecord | Unreadable


def log_spans(records: Iterable[tuple[int, LogRecord]], skipped: Counter[str]) -> Iterator[tuple[int, Span]]:
    """Group numbered GenAI log records into spans, and yield each with the number of its first record.

    The records of one model call become the events of one span. It is a child of the span that they were
    written in, so nothing further on needs to know about logs.
    """
    calls: dict[tuple[str, str], list[tuple[int, LogRecord]]] = {}
    for number, record in records:
        if (name := _name(record)) not in MESSAGE_EVENTS and name != DETAILS:
            skipped["other_log"] += 1
            continue
        key = record.trace_id, record.span_id
        calls.setdefault(key, []).append((number, record))
        if name in _LAST:
            yield _span(calls.pop(key))
    yield from map(_span, calls.values())


def _span(call: list[tuple[int, LogRecord]]) -> tuple[int, Span]:
    (number, first), (_, last) = call[0], call[-1]
    events = [_event(record) for _, record in call]
    return number, Span(
        trace_id=first.trace_id,
        span_id=f"{first.span_id}.{first.time_ns:x}.{len(call)}" if first.span_id.strip("0") else "",
        parent_id=first.span_id,
        start_ns=first.time_ns,
        end_ns=last.time_ns,
        attributes={**first.attributes, "gen_ai.operation.name": "chat"},
        events=events,
        resource=first.resource,
    )


def _event(record: LogRecord) -> Event:
    body = parsed(record.body)
    return Event(_name(record), record.attributes | (body if isinstance(body, dict) else {"content": body}))


def _name(record: LogRecord) -> str:
    return record.event_name or word(record.attributes, "event.name")
