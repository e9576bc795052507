"""Records from a file."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from stream.errors import RejectedError


class FileRecord(NamedTuple):
    line: int
    raw: bytes  # JSON, unless there is an error
    error: RejectedError | None = None


def read_records(path: Path) -> Iterator[FileRecord]:
    """`-` is standard input."""
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
        for line, raw in enumerate(file, 1):
            if raw.strip():
                yield FileRecord(line, raw.strip())
