"""The topic `traces` brings the steps of each trace to one partition."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from stream.ingest.loose_json import plain_json
from stream.ingest.otlp import Export
from stream.ingest.otlp.steps import SpanStep
from stream.memory.secrets import mask_fields
from stream.runtime.compat.outbox import NO_HEADERS, Outgoing
from stream.runtime.kafka.partitioning import home_partition
from stream.schema.internal import Origin
from stream.schema.outputs import SCHEMA_VERSION

# Even if every character needs an escape of six bytes, a record fits a broker's default limit.
_MOST_CHARACTERS = 100_000


class Steps(Struct, kw_only=True):
    """A record holds steps of the trace that its key names. In the `waiting` topic, it has one step."""

    schema_version: int = SCHEMA_VERSION
    steps: list[SpanStep]


DECODER = msgspec.json.Decoder(Steps)


def encode(steps: list[SpanStep]) -> bytes:
    return plain_json(msgspec.to_builtins(Steps(steps=steps)))


def trace_records(
    export: Export, origin: Origin | None, partitions: int, recreated_at: float = 0, *, mask: bool = True
) -> dict[int, list[Outgoing]]:
    """Return the export's records by partition. `origin` is the Kafka record that it came in, if any."""
    records: defaultdict[int, list[Outgoing]] = defaultdict(list)
    for trace, steps in export.traces.items():
        for step in steps:
            step.origin, step.recreated_at = (None, 0) if step.settled else (origin, recreated_at)
            if mask:
                _mask(step)
        key = trace.encode(errors="replace")
        home = home_partition(key.decode(), partitions)
        records[home] += [(key, encode(part), NO_HEADERS) for part in _parts(steps)]
    return records


def _mask(step: SpanStep) -> None:
    mask_fields(step, ("request", "instructions", "answer", "error", "tool"))
    for result in filter(None, [step.open_call, *step.results]):
        mask_fields(result, ("arguments", "text"))


def _parts(steps: list[SpanStep]) -> Iterator[list[SpanStep]]:
    start = size = 0
    for end, step in enumerate(steps):
        if (size := size + step.size()) > _MOST_CHARACTERS and end > start:
            yield steps[start:end]
            start, size = end, step.size()
    yield steps[start:]
