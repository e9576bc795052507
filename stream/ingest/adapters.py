"""What a format is, what it gives, and the registry that finds the formats in `sources/`."""

import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from stream.errors import RejectedError
from stream.ingest import sources
from stream.ingest.loose_json import plain_json, present
from stream.schema.decoding import decode_episode
from stream.schema.episode import Episode

# The episode or its rejection, its plain JSON, and its fallback id.
Unpacked = tuple[Episode | RejectedError, bytes | None, str]

_State = TypeVar("_State")


def adapted(fields: dict[str, Any], fallback_id: str) -> Unpacked:
    """Make an episode by way of JSON, so that it passes the same checks as any other."""
    raw = plain_json(present(fields))
    try:
        return decode_episode(raw), raw, fallback_id
    except RejectedError as error:
        return error, raw, fallback_id


def is_protobuf(start: bytes) -> bool:
    """Return whether bytes look like OTLP protobuf: a line feed, and soon a tag byte that no text has."""
    return start.startswith(b"\n") and b"\x12" in start[:512]


@dataclass
class Reading:
    """A reading holds the state of a run of records: counts to report, and what later records refer to.

    A file or a request has one author, so a line may inherit from the lines above it. A topic is `mixed`:
    its records are related only by the ids that they carry, and it has no end.
    """

    mixed: bool = False
    formats: Counter[str] = field(default_factory=Counter)
    # Kinds label a metric, so they are words from the code and never from the input.
    skipped: Counter[str] = field(default_factory=Counter)
    unpacked: int = 0  # the episodes and rejections that a file has given
    depth: int = 0  # how many lists of records it is inside
    _states: dict[Callable[[], Any], Any] = field(default_factory=dict)

    def state(self, make: Callable[[], _State]) -> _State:
        """Return this reading's one object from `make`, creating it if need be. A format keeps it bounded."""
        if make not in self._states:
            self._states[make] = make()
        found: _State = self._states[make]
        return found


@dataclass(frozen=True)
class Format:
    """A format recognises and reads one kind of record. A module in `sources/` defines one as `FORMAT`."""

    name: str
    # How it looks, for the message that rejects a record of no known format.
    shape: str
    # Whether a record is of this format, given as parsed JSON or, where it is not JSON, as bytes.
    recognises: Callable[[Any], bool]
    # The episodes of a record at a position. It raises RejectedError if the whole record is unfit.
    read: Callable[[Any, str, Reading], Iterable[Unpacked]]
    # A valid plain episode is offered to formats only if it has one of these keys, or `role=X` or `type=X`.
    # A common value is narrowed by a key that comes with it, as in `type=error timestamp`.
    marks: Collection[str] = ()
    # The episodes that it still holds back when a file or a request ends.
    finish: Callable[[Reading], Iterable[Unpacked]] = lambda _: ()
    # A general format is asked after the particular ones.
    general: bool = False


@cache
def formats() -> list[Format]:
    names = sorted(module.name for module in pkgutil.iter_modules(sources.__path__))
    found = [importlib.import_module(f"{sources.__name__}.{name}").FORMAT for name in names]
    return sorted(found, key=lambda each: each.general)


def format_of(document: Any) -> Format | None:
    return next((each for each in formats() if each.recognises(document)), None)
