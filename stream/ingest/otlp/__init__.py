"""Episodes from OpenTelemetry spans and log records, in either OTLP encoding.

`split` turns an export request into small steps, grouped by trace. A `TraceBuffer` collects a trace's steps
from any number of exports and gives its episodes. Files use one in memory, and the worker a durable one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from stream.errors import RejectedError
from stream.ingest.adapters import Unpacked
from stream.ingest.loose_json import MAX_BUNDLE_BYTES, MAX_BUNDLE_ITEMS, check_bundle, load_bundle
from stream.ingest.otlp.buffer import TraceBuffer
from stream.ingest.otlp.decoding import json_items, protobuf_items
from stream.ingest.otlp.span import Item, LogRecord, Span, Unreadable, log_spans
from stream.ingest.otlp.steps import SpanStep, step_of
from stream.ingest.otlp.tree import SpanEpisode


@dataclass
class Export:
    """An export holds the steps and episodes that were read from one OTLP request."""

    # The steps of each trace. The key starts with the tenant, because tenants must not share a trace.
    traces: dict[str, list[SpanStep]] = field(default_factory=dict)
    # Rejections, and the episodes of spans that depend on no others.
    episodes: list[Unpacked] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, steps: Iterable[SpanStep]) -> "Export":
        export = cls()
        for step in steps:
            export.traces.setdefault(_trace_key(step), []).append(step)
        return export

    def alone(self) -> list[SpanEpisode]:
        """Settle the traces as if nothing more will arrive, and return their episodes."""
        buffer = TraceBuffer()
        found = [each for key, steps in self.traces.items() for each in buffer.add(key, steps)]
        found += buffer.finish()
        self.passed_over += buffer.skipped
        return sorted(found, key=lambda each: each.time_ns)

    def take_independent(self) -> None:
        """Add to `episodes` those of spans without a trace, and of tool calls that are a whole trace."""
        independent = Export({key: steps for key, steps in self.traces.items() if _are_independent(steps)})
        self.episodes[:0] = [each.unpacked for each in independent.alone()]
        self.passed_over += independent.passed_over
        # The tool calls stay, settled, for any children that are waiting for them.
        self.traces = {key: steps for key, steps in self.traces.items() if steps[0].trace_id}


def read_export(request: Any, position: str) -> Export:
    """Read a request from bytes or parsed JSON. Raise RejectedError if all of it is unreadable."""
    try:
        return _export(request, position)
    except RecursionError:
        raise RejectedError(
            "too_large", "the spans are nested too deeply; flatten their attributes"
        ) from None
    except RejectedError:
        raise
    except ValueError as error:
        raise _not_otlp(f"the record is not an OTLP trace request: {error}") from None


def split(raw: bytes | None, position: str) -> Export:
    """Read a Kafka record. An unreadable one gives one rejection, with `raw` and `position` themselves."""
    try:
        export = read_export(raw or b"", position)
    except RejectedError as error:
        return Export(episodes=[(error, raw, position)])
    export.take_independent()
    return export


def unpack_spans(raw: bytes | None, position: str) -> tuple[Sequence[Unpacked], int]:
    """Return a self-contained request's episodes, oldest first, and the number of spans skipped."""
    try:
        export = read_export(raw or b"", position)
    except RejectedError as error:
        return [(error, raw, position)], 0
    return [*(each.unpacked for each in export.alone()), *export.episodes], export.passed_over.total()


def _export(request: Any, position: str) -> Export:
    items = list(enumerate(islice(_items(request), MAX_BUNDLE_ITEMS + 1)))
    check_bundle(len(items), MAX_BUNDLE_ITEMS, "spans")
    skipped: Counter[str] = Counter()
    spans = [(index, item) for index, item in items if isinstance(item, Span)]
    records = ((index, item) for index, item in items if isinstance(item, LogRecord))
    steps = [step_of(span, f"{position}.{index}") for index, span in (*spans, *log_spans(records, skipped))]
    export = Export.of(steps)
    export.passed_over = skipped + Counter("other_span" for step in steps if step.kind not in ("tool", "run"))
    export.episodes = [
        (_not_otlp(f"span {index + 1} cannot be read: {item.problem}"), item.raw, f"{position}.{index}")
        for index, item in items
        if isinstance(item, Unreadable)
    ]
    return export


def _trace_key(step: SpanStep) -> str:
    """Return the key that groups a step's trace. Without a trace id, it is local to the request."""
    related = step.trace_id or (step.position.rpartition(".")[0] if step.id else step.position)
    return f"{step.resource.tenant or ''}/{related}"


def _are_independent(steps: list[SpanStep]) -> bool:
    return not steps[0].trace_id or all(
        step.kind == "tool" and not step.parent_id and step.mcp_parent_id is None for step in steps
    )


def _items(request: Any) -> Iterator[Item]:
    if not isinstance(request, bytes):
        return json_items(request)
    check_bundle(len(request), MAX_BUNDLE_BYTES, "bytes")
    # Protobuf starts with a line feed, and its next byte, a length, may happen to be a brace.
    if request[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        try:
            return json_items(load_bundle(request))
        except ValueError:
            if not request.startswith(b"\n"):
                raise
    return protobuf_items(request)


def _not_otlp(problem: str) -> RejectedError:
    printable = problem[:300].encode(errors="replace").decode()
    return RejectedError("invalid_otlp", f"{printable}; send traces as otlp_proto or otlp_json")
