"""What is found in a file, before and after translation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from stream.errors import RejectedError

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class FileOptions:
    mapping: Mapping[str, str] = field(default_factory=dict)  # our field to the file's
    date_order: DateOrder | None = None
    encoding: str | None = None


class FileRecord(NamedTuple):
    line: int
    raw: bytes  # JSON, unless there is an error
    error: RejectedError | None = None
    item: int = 0  # from 1, in a JSON array, whose items may share a line
    then_pause: bool = False  # it came by a pipe that has no more for now, so do not hold it back

    @property
    def position(self) -> str:
        return f"item-{self.item}" if self.item else f"line-{self.line}"


class Entry(NamedTuple):
    """A record in the file's own words."""

    line: int
    text: str
    error: RejectedError | None = None
    item: int = 0
    cells: dict[str, str] | None = None  # by column, where it is a row of CSV

    def fields(self) -> dict[str, Any]:
        """Raises ValueError or RecursionError where it is no JSON object."""
        return msgspec.json.decode(self.text, type=dict[str, Any]) if self.cells is None else self.cells


def unreadable(line: int, error: RejectedError, text: str = "") -> Entry:
    """For a fault that ends the reading."""
    return Entry(line, text, RejectedError(error.cause, f"{error}. The rest of the file was not read"))
