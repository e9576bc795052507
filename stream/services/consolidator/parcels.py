"""A run's records, worked out agent by agent and packed into transactions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import msgspec

from stream.consolidation.revisions import Change, DayKey
from stream.kafka.receipts import MOST_IN_RECEIPT, receipt_record
from stream.kafka.writing import NO_HEADERS, Outgoing

# Far less than a transaction can write before it times out.
_MOST_BYTES = 4_000_000
# Days without a change fill no parcel, and a stop must not wait for them all.
_MOST_DAYS = 1_000

_encode = msgspec.json.Encoder().encode


class Piece(NamedTuple):
    """Some changes to one agent's day, with their receipt."""

    key: DayKey
    changes: list[Change]
    records: list[Outgoing]
    receipt: Outgoing


@dataclass
class _Parcel:
    pieces: list[Piece] = field(default_factory=list)
    size: int = 0


def parcels_of(
    keys: Iterable[DayKey], changes_of: Callable[[DayKey], Iterator[Change]], output_from: int
) -> Iterator[list[Piece]]:
    """A parcel may be empty."""
    parcel = _Parcel()
    for count, key in enumerate(keys, 1):
        changes, agent = changes_of(key), key.agent_id.encode()
        while some := list(islice(changes, MOST_IN_RECEIPT)):
            values = [_encode(change.record) for change in some]
            records: list[Outgoing] = [(agent, value, NO_HEADERS) for value in values]
            parcel.pieces.append(Piece(key, some, records, receipt_record(key, some, output_from)))
            parcel.size += sum(map(len, values))
            if parcel.size >= _MOST_BYTES:
                yield parcel.pieces
                parcel = _Parcel()
        if count % _MOST_DAYS == 0:
            yield parcel.pieces
            parcel = _Parcel()
    yield parcel.pieces
