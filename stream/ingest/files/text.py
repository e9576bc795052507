"""A file's lines, and its entries as they stand before translation."""

import gzip
import io
import json
import select
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from stream.errors import RejectedError, SurpriseError
from stream.ingest.loose_json import MAX_BUNDLE_BYTES, MAX_PUNCTUATION, punctuation

LONGEST_LINE = MAX_BUNDLE_BYTES

_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Overlong(str):
    """The start of a line too long to keep. `pieces` yields it all, until the next line is read."""

    pieces: Iterator[str]


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    with ExitStack() as stack:
        stream: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if stream.peek(4).startswith(_WORKBOOKS):
            raise SurpriseError(f"{source_name(path)} is a workbook or a zip; save it as CSV, or unzip it")
        if stream.peek(2).startswith(_GZIP):
            stream = stack.enter_context(gzip.open(stream))
        yield stream


@contextmanager
def open_lines(stream: io.BufferedReader, encoding: str | None) -> Iterator[Iterator[str]]:
    """Open a stream as lines with their endings. Bad bytes become surrogates, and spoil only their record."""
    encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
    try:
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")
    except LookupError:
        raise SurpriseError(f"{encoding!r} is not an encoding; name one such as cp1252") from None
    try:
        yield _lines(text)
    finally:
        text.detach()  # or it would close standard input


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) < LONGEST_LINE:
            # Files that were joined have a byte-order mark at each seam.
            yield line.removeprefix("\ufeff")
            continue
        start = Overlong(line[:1000] + "\n")
        start.pieces = _pieces(line, text)
        yield start
        deque(start.pieces, maxlen=0)


def _pieces(piece: str, text: io.TextIOWrapper) -> Iterator[str]:
    yield piece.removeprefix("\ufeff")
    while piece and not piece.endswith(("\n", "\r")):
        yield (piece := text.readline(1024 * 1024))


def first_lines(lines: Iterator[str], most: int) -> Iterator[str]:
    """Take lines to look ahead at, and fewer than `most` where they are very long."""
    length = 0
    for line in islice(lines, most):
        yield line
        if (length := length + len(line)) > 1024 * 1024 or isinstance(line, Overlong):
            return


def source_name(path: Path) -> str:
    return "<stdin>" if str(path) == "-" else str(path)


def waiting_test(path: Path) -> Callable[[], bool]:
    """Build the test of whether reading on would wait for the writer, as after `tail -f`."""
    if str(path) != "-" or sys.stdin.seekable():
        return lambda: False
    return lambda: not select.select([sys.stdin], [], [], 0)[0]


class FileEntry(NamedTuple):
    """An entry is a record as the file has it, before translation."""

    line: int
    text: str
    error: RejectedError | None = None
    item: int = 0
    cells: dict[str, str] | None = None  # by column, where it is a row of CSV

    def fields(self) -> dict[str, Any]:
        """Return the fields. Raise ValueError or RecursionError if they are no JSON object, or too large."""
        if self.cells is None and punctuation(self.text) > MAX_PUNCTUATION:
            raise ValueError("too many brackets and commas")
        return msgspec.json.decode(self.text, type=dict[str, Any]) if self.cells is None else self.cells


def unreadable(line: int, error: RejectedError, text: str = "") -> FileEntry:
    """Report a fault that ends the reading."""
    return FileEntry(line, text, RejectedError(error.cause, f"{error}. The rest of the file was not read"))
