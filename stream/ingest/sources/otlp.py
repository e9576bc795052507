"""An OTLP request with spans or log records, in JSON or protobuf."""

from collections.abc import Iterator
from typing import Any

from stream.ingest.adapters import Format, Reading, Unpacked
from stream.ingest.otlp import read_export
from stream.ingest.otlp.buffer import TraceBuffer
from stream.ingest.otlp.decoding import is_request


def _recognises(document: Any) -> bool:
    if isinstance(document, bytes):
        return document.startswith(b"\n")
    return is_request(document) and not document.get("content")


def _read(document: Any, position: str, reading: Reading) -> Iterator[Unpacked]:
    export = read_export(document, position)
    if reading.mixed:
        found = export.alone()
    else:
        buffer = reading.state(TraceBuffer)
        buffer.skipped = reading.skipped
        found = [each for key, steps in export.traces.items() for each in buffer.add(key, steps)]
    reading.skipped.update(export.passed_over)
    yield from (each.unpacked for each in sorted(found, key=lambda each: each.time_ns))
    yield from export.episodes


def _finish(reading: Reading) -> Iterator[Unpacked]:
    return (each.unpacked for each in reading.state(TraceBuffer).finish())


FORMAT = Format("OTLP", "an OTLP request with `resourceSpans`", _recognises, _read, finish=_finish)
